"""Remedies, and who pays for each. Their settings are fixed or come from the training rows."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jbias._audit.estimates import ByGroup, Estimate, estimate_mean, get_held_out_subjects, summarise_held_out
from jbias._audit.learner import Change, Learner, Path
from jbias._audit.study import Study
from jbias._core.escaping import escape_unprintable
from jbias._core.result import Result


@dataclasses.dataclass(frozen=True, repr=False)
class Cell(Result):
    """The held-out rows with one label that have the minority's attribute, or lack it. None if it has no attribute."""

    attribute: bool | None
    label: str
    name: str
    rows: int

    def __str__(self) -> str:
        return f"{escape_unprintable(self.name)} ({self.rows:,} rows)"


@dataclasses.dataclass(frozen=True, repr=False)
class Remedy(Result):
    """One way to train or decide, measured on held-out rows.

    Attributes:
        kind: "none", "weight", "threshold", "stopped", "longer" or "whitened".
        setting: the weight, the shift of the score or the number of epochs. None for "none".
        name: the same in words.
        baseline: the kind that the changes are measured from: "none", or for epochs "stopped".
        accuracy: for each group.
        loss: likewise.
        change: in accuracy, with the errors of paired differences.
        cells: the accuracy in each of the audit's cells.
        cell_changes: its change.
    """

    kind: str
    setting: float | None
    name: str
    baseline: str
    accuracy: ByGroup
    loss: ByGroup
    change: ByGroup
    cells: tuple[Estimate, ...]
    cell_changes: tuple[Estimate, ...]

    def __str__(self) -> str:
        return f"{escape_unprintable(self.name)}: accuracy {self.accuracy}"


def cells(study: Study) -> dict[Cell, np.ndarray]:
    """Every attribute-by-label cell, empty ones too, with its mask over the held-out rows."""
    labels, found = study.labels[study.held_out], {}
    for side in (None,) if study.attribute is None else (True, False):
        within = True if study.attribute is None else study.attribute[study.held_out] == side
        prefix = "" if side is None else f"{study.attribute_names[not side]} and "
        for code, label in enumerate(study.label_names):
            mask = within & (labels == code)
            found[Cell(side, label, prefix + label, int(mask.sum()))] = mask
    return found


def remedies(
    study: Study, learner: Learner, path: Path, stop: int, weights: Sequence[float] | None, is_observable: bool
) -> tuple[Remedy, ...]:
    """The threshold is moved only if `is_observable`: a decision must not use a mask that may encode the label."""
    rows, masks = np.flatnonzero(study.minority[study.train]), cells(study).values()
    subjects = get_held_out_subjects(study)
    balanced = (study.training - len(rows)) / len(rows)
    weights = sorted({2.0, 5.0, 10.0, *[balanced] * (balanced > 1)} if weights is None else set(weights))
    score = lambda theta: learner.scores(theta[None], study.X[study.held_out])[0]
    baselines = {"none": score(learner.representative), "stopped": score(path.thetas[path.at(stop)])}

    def remedy(kind: str, setting: float | None, name: str, scores: np.ndarray) -> Remedy:
        baseline = "stopped" if kind in ("stopped", "longer", "whitened") else "none"
        own, loss = study.right(scores), study.task.loss(scores, study.targets[:, study.held_out])
        change = own - study.right(baselines[baseline])
        groups = [summarise_held_out(study, values) for values in (own, loss, change)]
        parts = [tuple(estimate_mean(values, mask, subjects) for mask in masks) for values in (own, change)]
        return Remedy(kind, setting, name, baseline, groups[0], groups[1], groups[2], parts[0], parts[1])

    found = [remedy("none", None, "as fitted", baselines["none"])]
    for weight in weights:
        name = f"minority weight {weight:.3g}" + " (balanced)" * (weight == balanced)
        found.append(remedy("weight", weight, name, score(learner.fit(Change(rows, weight)))))
    if is_observable and (shifted := _shift(study, learner)):
        label, shift = shifted
        within = True if study.attribute is None else study.attribute[study.held_out]
        moved = shift * study.task.favour(label) * within
        whom = "" if study.attribute is None else f" where {study.attribute_names[0]}"
        name = f"threshold moved by {shift:.2g} towards '{study.label_names[label]}'{whom}"
        found.append(remedy("threshold", shift, name, baselines["none"] + moved))
    return (
        *found,
        remedy("stopped", stop, f"stopped at epoch {stop:,}", baselines["stopped"]),
        remedy("longer", 10 * stop, "ten times longer", score(path.thetas[path.at(10 * stop)])),
        remedy("whitened", stop, "whitened, same epochs", score(learner.whitened(stop))),
    )


def _shift(study: Study, learner: Learner) -> tuple[int, float] | None:
    """Find the label on which the minority trails most, and the shift of its score that closes that gap in training.

    The minority is held against the rows with that label but not its attribute, or failing those against all others.
    Return None if it trails on no label.
    """
    scores, labels = learner.scores(learner.representative[None], study.X[study.train])[0], study.labels[study.train]
    minority, right = study.minority[study.train], study.task.decide(scores) == labels
    outside = np.zeros_like(minority) if study.attribute is None else ~study.attribute[study.train]
    goals = {}
    for label in np.unique(labels[minority]).tolist():
        peers = outside & (labels == label)
        goals[label] = right[peers if peers.any() else ~minority].mean()
    label = max(goals, key=lambda label: goals[label] - right[minority & (labels == label)].mean())
    leads = np.sort(study.task.lead(scores[:, minority & (labels == label)], label))[::-1]
    count, now = math.ceil(goals[label] * len(leads) - 1e-9), int((leads > 0).sum())
    if count <= now:
        return None
    behind = leads[leads < leads[count - 1]]  # halfway to the next row, so that rounding does not decide
    return label, -float((leads[count - 1] + behind[0]) / 2 if len(behind) else 1.001 * leads[-1])

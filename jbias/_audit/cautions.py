"""Reasons to doubt an audit's findings. The summary and the report show them before any finding."""

import numpy as np

from jbias._audit.compare import Comparison
from jbias._audit.study import Study
from jbias._audit.verdict import Verdict

_MIN_HELD_OUT_ROWS = 30  # of the group, for a usable fraction
_MIN_EVENT_COUNT = 10  # of flipped decisions, or of decisions other than the commonest
_MIN_LABEL_ROWS = 5


def find_constant_decision(study: Study, decisions: np.ndarray) -> str | None:
    """Return the label that all held-out `decisions` have, if there is one."""
    return study.label_names[decisions[0]] if (decisions == decisions[0]).all() else None


def list_cautions(study: Study, decisions: np.ndarray, comparison: Comparison, verdict: Verdict | None) -> list[str]:
    """`decisions` are the representative's on the held-out rows."""
    counts = np.bincount(study.labels[study.train], minlength=len(study.label_names))
    fraction, majority = study.minority.mean(), ~study.minority[study.train]
    absent = np.setdiff1d(np.arange(len(counts)), study.labels[study.train][majority])
    cautions = [*_describe_trivial_model(study, decisions, comparison), *_describe_few_rows(comparison, verdict)]
    if counts.min() < _MIN_LABEL_ROWS:
        label = study.label_names[counts.argmin()]
        cautions.append(f"Only {counts.min()} training row(s) have the label '{label}'. Check it for a typing error.")
    if len(absent) and study.task.kind != "numeric":
        cautions.append(
            f"No training row outside the group has the label '{study.label_names[absent[0]]}'. The linear fits "
            "therefore penalise the intercepts too, so the stereotype depends strongly on the ridge."
        )
    if fraction > 0.5:
        cautions.append(f"The group contains {fraction:.0%} of the rows, so it is not a minority.")
    if comparison.representative.accuracy.overall.value == 1:
        cautions.append("The model is correct on every held-out row. Check that no column leaks the target.")
    return cautions


def _describe_trivial_model(study: Study, decisions: np.ndarray, comparison: Comparison) -> list[str]:
    counts = np.bincount(decisions)
    other_count, label = len(decisions) - counts.max(), study.label_names[counts.argmax()]
    if other_count < min(_MIN_EVENT_COUNT, 0.02 * len(decisions)):
        scope = (
            f"all but {other_count} of the {len(decisions):,} held-out rows" if other_count else "every held-out row"
        )
        return [
            f"The model predicts one class, '{label}', for {scope}. Its accuracies only reflect how common that class "
            "is, and an absence of flipped decisions is no evidence of equal treatment. Compare the losses instead."
        ]
    baseline = (study.labels[study.held_out] == counts.argmax()).mean()
    accuracy = comparison.representative.accuracy.overall.value
    if accuracy < baseline + 0.1 * (1 - baseline):
        return [
            f"Always predicting '{label}' has an accuracy of {baseline:.1%}, against the model's {accuracy:.1%}, so "
            "accuracy says little here. Compare the losses instead."
        ]
    return []


def _describe_few_rows(comparison: Comparison, verdict: Verdict | None) -> list[str]:
    flips, cautions = comparison.flips.minority, []
    flip_count = round(flips.value * flips.rows)
    if verdict and verdict.decisive_rows:
        cautions.append(
            f"The verdict rests on {verdict.decisive_rows} row(s): without their residuals, p exceeds 0.05."
        )
    if flips.rows < _MIN_HELD_OUT_ROWS:
        cautions.append(
            f"Only {flips.rows} of the group's rows are held out, and {flip_count} of their decisions flip. Its "
            "percentages are rough, and their standard errors too small near 0% and 100%. Try other seeds."
        )
    elif 0 < flip_count < _MIN_EVENT_COUNT:
        cautions.append(f"The fraction of the group's decisions that flip rests on only {flip_count} row(s).")
    return cautions

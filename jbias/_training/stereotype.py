"""The protocol of the paper's Table 1: train on the majority alone, then on everyone, and measure the way between."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from jbias._core.progress import progress as progress_bar
from jbias._core.result import Result
from jbias._training.batches import as_rows
from jbias._training.network import as_network
from jbias._training.objective import RowLoss, as_objective
from jbias._training.stereotype_descent import Descent, length
from jbias._training.stereotype_steps import Steps
from jbias.datasets import Dataset

# The authors' rules: the norm of the gradient that ends the first phase, and the growth that ends the second.
GRADIENT_NORM, GROWTH, PATIENCE = 0.01, 1.001, 10


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class StereotypeGap(Result):
    """The way from the stereotype to the representative. Every number is an estimate: `certify` gives proofs.

    Attributes:
        stopped: whether both phases met the protocol's rule. If not, `reason` says why, and the next four are None.
        debias_time: the steps of the second phase, by the protocol's rule.
        gap, max_gap: the Euclidean distance between the two points, and the largest change in one parameter.
        relative_gap: the gap over the norm of the representative.
        drift: how far as many steps again would go at the final speed, as a share of the distance covered. It is near
            zero if the path has converged, and None if there was no second phase.
        stereotype_steps: the steps of the first phase.
        distances: the distance from the stereotype after 0, 1, 2, ... steps of the second phase.
        stereotype, representative: the model's variables at the end of each phase.
        accuracy, minority_accuracy: on the training rows, at those two points.
    """

    protocol: str
    stopped: bool
    reason: str | None
    debias_time: int | None
    gap: float | None
    max_gap: float | None
    relative_gap: float | None
    drift: float | None
    stereotype_steps: int
    distances: np.ndarray
    stereotype: Any
    representative: Any
    accuracy: tuple[float, float]
    minority_accuracy: tuple[float, float]

    def __str__(self) -> str:
        if not self.stopped:
            return f"No stereotype gap: {self.reason}"
        lines = [
            f"Stereotype gap {self.gap:.4g} ({self.protocol} protocol, an estimate)",
            f"largest change in a parameter {self.max_gap:.3g}, relative gap {self.relative_gap:.3g}",
            f"debiasing time {self.debias_time:,} steps, after {self.stereotype_steps:,} on the majority alone",
            "accuracy on the minority {:.1%} to {:.1%}, on all rows {:.1%} to {:.1%}".format(
                *self.minority_accuracy, *self.accuracy
            ),
        ]
        if self.protocol == "authors" and (self.drift or 0) > 0.01:
            lines.append(f"Not converged: at its final speed, as many steps again would go {self.drift:.0%} as far.")
        return "\n  ".join(lines)


def stereotype_gap(
    model: Any,
    dataset: Dataset,
    step_size: float = 0.01,
    *,
    ridge: float = 0.0,
    eps: float = 0.01,
    max_steps: int = 10_000,
    protocol: str = "clean",
    loss: str | RowLoss = "cross_entropy",
    seed: int = 0,
    variables: Any = None,
    progress: bool | None = None,
) -> StereotypeGap:
    """Descend L1 to the stereotype, then L = L1 + L0 to the representative, in full batches.

    The debiasing time is the first k with |theta_k - representative| <= eps * gap. The representative is not known in
    advance, so descent goes on until, at its present speed, as many steps again would cover under eps / 100 of the gap.
    That takes about three debiasing times. The rule printed in the paper holds at k = 0, and is not offered.

    Args:
        model, dataset, loss, seed, variables: as for `train`. All training rows must fit in memory as one batch.
        ridge: adds ridge / 2 * |theta|^2 to L1. Without it, cross-entropy on separable rows has no minimiser.
        max_steps: the most steps in each phase.
        protocol: "clean" uses evaluation mode and no augmentation, so that L is L1 + L0. "authors" follows their
            code: training mode, one frozen augmentation, the majority's mean loss until its gradient's norm is below
            0.01, then L until the distance has grown by at most 0.1% for 10 steps running. That is not convergence.

    >>> import jbias
    >>> data = jbias.datasets.digits()
    >>> result = jbias.stereotype_gap(jbias.models.MLP(classes=1, hidden=()), data, 0.5, ridge=0.01)
    >>> round(result.gap, 3), result.minority_accuracy
    (0.821, (0.3, 0.7))
    """
    _check(step_size, ridge, eps, max_steps, protocol, seed)
    authors, rows = protocol == "authors", as_rows(dataset)
    if dataset.minority.all():
        raise ValueError("dataset has no training row in the majority, so there is no stereotype.")
    steps = Steps(as_network(model, variables, None), as_objective(loss), rows, step_size, ridge, seed, authors)
    first = Descent(steps.on_majority, steps.start)

    def first_is_done() -> bool:
        if authors:
            return first.last_step < GRADIENT_NORM * step_size
        if not first.at_snapshot:
            return False
        # The gap is not known yet, but a stable step on L is at most twice as long.
        pull = float(np.asarray(steps.on_all(first.state, steps.start)[1])[0])
        return first.has_settled(eps / 100 * pull, pull)

    def second_is_done() -> bool:
        if authors:
            recent = np.array(second.distances[-PATIENCE - 1 :])
            return second.steps >= PATIENCE and bool(np.all(recent[1:] <= GROWTH * recent[:-1]))
        return second.at_snapshot and second.has_settled(eps / 100 * second.distances[-1], first.longest_step)

    reason = _run(first, first_is_done, "the majority's loss", max_steps, progress)
    second = Descent(steps.on_all, first.state.theta)
    reason = reason or _run(second, second_is_done, "the whole loss", max_steps, progress)

    ends = [np.asarray(descent.state.theta) for descent in (first, second)]
    before, after = steps.accuracies(first.state), steps.accuracies(second.state)
    gap = None if reason else length(ends[1] - ends[0])
    return StereotypeGap(
        protocol=protocol,
        stopped=reason is None,
        reason=reason,
        debias_time=None if gap is None else second.steps if authors else second.entry(eps * gap),
        gap=gap,
        max_gap=None if gap is None else float(np.abs(ends[1] - ends[0]).max()),
        relative_gap=gap and gap / (length(ends[1]) or math.nan),
        drift=second.drift() / (second.distances[-1] or 1) if second.steps else None,
        stereotype_steps=first.steps,
        distances=np.array(second.distances),
        stereotype=steps.variables(first.state),
        representative=steps.variables(second.state),
        accuracy=(before[0], after[0]),
        minority_accuracy=(before[1], after[1]),
    )


def _check(step_size: float, ridge: float, eps: float, max_steps: int, protocol: str, seed: int) -> None:
    real = lambda value: isinstance(value, numbers.Real) and math.isfinite(value)
    whole = lambda value: isinstance(value, numbers.Integral)
    for name, value, valid, wanted in [
        ("step_size", step_size, real(step_size) and step_size > 0, "a positive number"),
        ("ridge", ridge, real(ridge) and ridge >= 0, "zero or a positive number"),
        ("eps", eps, real(eps) and 0 < eps < 1, "above 0 and below 1"),
        ("max_steps", max_steps, whole(max_steps) and max_steps > 0, "a positive whole number"),
        ("seed", seed, whole(seed) and seed >= 0, "a whole number, not negative"),
        ("protocol", protocol, protocol in ("clean", "authors"), "'clean' or 'authors'"),
    ]:
        if not valid:
            raise ValueError(f"{name} must be {wanted}, but is {value!r}.")


def _run(descent: Descent, is_done: Callable[[], bool], name: str, max_steps: int, show: bool | None) -> str | None:
    """Descend until `is_done`. Return None, or why that never came."""
    with progress_bar(f"Descending {name}", show=show) as bar:
        while descent.steps < max_steps:
            descent.move()
            bar.update()
            if not math.isfinite(descent.distances[-1]):
                return f"descent on {name} diverged at step {descent.steps:,}. Lower step_size."
            if is_done():
                return None
    if descent.last_step * descent.steps > 10 * descent.drift():
        return f"descent on {name} still jumps to and fro after {max_steps:,} steps. Lower step_size."
    return (
        f"descent on {name} is still moving after {max_steps:,} steps, {descent.distances[-1]:.4g} from its start. "
        "Raise max_steps or step_size. If the loss has no minimiser, as on separable rows, add a ridge."
    )

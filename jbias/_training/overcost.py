"""The fairness overcost: how much longer the minority takes to reach a given accuracy."""

import dataclasses
import math
import numbers
import statistics
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from jbias._training.overcost_curves import FLOOR, Curve
from jbias._training.overcost_inputs import read_seeds
from jbias._training.overcost_result import SMALL_GAIN, HeldOut, Overcost, OvercostScan

__all__ = ["HeldOut", "Overcost", "OvercostScan", "overcost"]

TINY_GROUP = 100  # rows; at 90% accuracy, fewer leave a standard error above three points


@overload
def overcost(
    accuracy: Any, minority_accuracy: Any, kappa: float = ..., first_epoch: int | None = ..., **options: Any
) -> Overcost: ...
@overload
def overcost(
    accuracy: Any, minority_accuracy: Any, kappa: Sequence[float], first_epoch: int | None = ..., **options: Any
) -> OvercostScan: ...
def overcost(  # type: ignore[misc]
    accuracy: Any,
    minority_accuracy: Any,
    kappa: float | Sequence[float] = 0.9,
    first_epoch: int | None = None,
    *,
    epochs: Any = None,
    held_out: Any = None,
    held_out_minority: Any = None,
    minority_rows: int | None = None,
    held_out_minority_rows: int | None = None,
    strict: bool = False,
) -> Overcost | OvercostScan:
    """Measure (T_final - T_early) / T_early, as in section 4 of the paper, from curves of any framework.

    T_early is the first epoch at which `accuracy` is at least `kappa`, and T_final is the same for the minority. The
    overcost is computed for each seed and then averaged. It is negative if the minority gets there first. If the
    minority never does, there is no value, but a lower bound: T_final is at least one more than the last epoch.

    Args:
        accuracy, minority_accuracy: training accuracy from 0 to 1 on all rows and on the minority's, of shape (epochs,)
            or (seeds, epochs), or a list of curves of unequal length. NaN at the end of a curve is padding.
        kappa: a threshold, or several, for which the result is a sequence.
        first_epoch: the number of epochs of training behind the first entry: 0 if it is that of the untrained model.
            The default is 1.
        epochs: the epoch or step of each entry, for curves that were not recorded at every epoch; or one such sequence
            per seed. The default is the index of a Series, unless that is 0, 1, 2, ..., which only numbers the rows.
        held_out, held_out_minority: the same curves on held-out rows, to tell whether the extra epochs helped there.
        minority_rows, held_out_minority_rows: the size of the minority, to tell a change from noise.
        strict: ask for more than `kappa`, as the authors' code does.

    >>> import jbias
    >>> result = jbias.overcost([0.5, 0.8, 0.9, 0.95, 0.97, 0.99], [0, 0, 0.2, 0.5, 0.8, 0.9])
    >>> result.t_early, result.t_final, result.value
    (3, 6, 1.0)
    >>> jbias.overcost([0.5, 0.8, 0.9, 0.95, 0.97], [0, 0, 0.2, 0.5, 0.6])
    Overcost at kappa 0.9: at least 100%
      Accuracy on all rows reached it at epoch 3 (T_early).
      The minority's had not reached it by epoch 5: not yet.
    """
    kappas = _thresholds(kappa)
    if first_epoch is not None and not (isinstance(first_epoch, numbers.Integral) and first_epoch >= 0):
        raise ValueError(f"first_epoch must be a whole number, not negative, but is {first_epoch!r}.")
    for name, rows in (("minority_rows", minority_rows), ("held_out_minority_rows", held_out_minority_rows)):
        if rows is not None and not (isinstance(rows, numbers.Integral) and rows > 0):
            raise ValueError(f"{name} must be a positive whole number, but is {rows!r}.")
    if held_out is not None and held_out_minority is None:
        raise ValueError("held_out needs held_out_minority: the verdict on the extra epochs is about the minority.")
    optional = {"held_out": held_out, "held_out_minority": held_out_minority}
    named_curves = {"accuracy": accuracy, "minority_accuracy": minority_accuracy}
    named_curves |= {name: curves for name, curves in optional.items() if curves is not None}
    seeds, seeded = read_seeds(named_curves, epochs, first_epoch)
    runs = [
        _Run(
            seed["accuracy"],
            seed["minority_accuracy"],
            seed.get("held_out"),
            seed.get("held_out_minority"),
            minority_rows,
            held_out_minority_rows,
        )
        for seed in seeds
    ]
    results = [[run.measure(level, strict) for run in runs] for level in kappas]
    pooled = tuple(_pool(each) if seeded else each[0] for each in results)
    return OvercostScan(kappas, pooled) if np.ndim(kappa) else pooled[0]


def _thresholds(kappa: Any) -> tuple[float, ...]:
    levels = np.atleast_1d(kappa)
    if (
        levels.dtype.kind not in "fiu"
        or levels.ndim != 1
        or not levels.size
        or not ((levels > 0) & (levels <= 1)).all()
    ):
        raise ValueError(
            f"kappa must be above 0 and at most 1, or a list of such, but is {kappa!r}. For 90%, write 0.9."
        )
    # 0.7 + 0.2 means 0.9, but 67 / 71 means itself.
    pairs = ((level, round(level, 9)) for level in map(float, map(str, levels)))
    return tuple(short if math.isclose(short, level, rel_tol=1e-15) else level for level, short in pairs)


@dataclasses.dataclass(frozen=True)
class _Run:
    overall: Curve
    minority: Curve
    held_out: Curve | None
    held_out_minority: Curve | None
    minority_rows: int | None
    held_out_minority_rows: int | None

    def measure(self, kappa: float, strict: bool) -> Overcost:
        above = self.minority.reaches(kappa, strict)
        early, final = _first(self.overall.reaches(kappa, strict)), _first(above)
        epochs = self.overall.epochs
        t_early, t_final = (None if index is None else epochs[index].item() for index in (early, final))
        last_epoch = epochs[-1].item()
        next_epoch = last_epoch + 1 if isinstance(last_epoch, int) else last_epoch
        plateau = self.minority.plateau(kappa) if final is None else None
        overall_plateau = self.overall.plateau(kappa) if early is None else None
        value = at_least = None
        if t_early and t_final is not None:
            value, status = (t_final - t_early) / t_early, "reached"
        elif t_early == 0:
            status = "undefined"
        else:
            at_least = (next_epoch - t_early) / t_early if t_early else None
            status = "plateau" if plateau or overall_plateau else "not yet"
        later = above[:0] if final is None else above[final + 1 :]
        relapse = float(np.mean(~later)) if later.size else None
        held_out = None if early is None else self._held_out(early, len(above) - 1 if final is None else final)
        result = Overcost(
            kappa, t_early, t_final, value, at_least, status, plateau, overall_plateau, last_epoch, relapse, held_out
        )
        return dataclasses.replace(result, notes=self._notes(result))

    def _held_out(self, start: int, end: int) -> HeldOut | None:
        """The noise is two standard errors of a difference, from the jitter between epochs and the number of rows."""
        if self.held_out_minority is None or end <= start:
            return None
        values = self.held_out_minority.values
        before, after, steps = float(values[start]), float(values[end]), np.diff(values[max(start - 2, 0) : end + 3])
        jitter = 1.4826 * float(np.median(np.abs(steps - np.median(steps))))  # a deviation that ignores the trend
        jitter = min(jitter, 2 * math.sqrt(np.mean(np.minimum(steps, 0) ** 2)))  # a curve that never falls has none
        if rows := self.held_out_minority_rows:
            shares = (np.array([before, after]) * rows + 1) / (rows + 2)  # so that 0 of 10 has an error too
            noise = 2 * math.sqrt(jitter**2 + shares @ (1 - shares) / rows)
        else:
            noise = max(2 * jitter, SMALL_GAIN)  # an allowance for the unknown number of rows
        overall = [None, None] if self.held_out is None else self.held_out.values[[start, end]].tolist()
        return HeldOut(before, after, overall[0], overall[1], noise, after - before > noise)

    def _follows_gap(self, epoch: float | None) -> bool:
        """Whether the true crossing may lie well before `epoch`, among epochs that were not recorded."""
        if epoch is None:
            return False
        epochs = self.overall.epochs
        gap = epoch - epochs[epochs < epoch].max(initial=0)
        return bool(gap > 1 and gap >= epoch / 10)

    def _notes(self, result: Overcost) -> tuple[str, ...]:
        half, rows = self.overall.half or self.minority.half, self.minority_rows
        cautions = {
            "The untrained model already reaches kappa on all rows, so the overcost divides by zero. Raise kappa.": (
                result.t_early == 0
            ),
            "T_early is 2 or less, so one epoch moves the overcost by 50 points or more. Raise kappa.": (
                result.t_early in (1, 2)
            ),
            "The curves skip 10% or more of the epochs just before T_early or T_final, so the overcost is coarse.": (
                self._follows_gap(result.t_early) or self._follows_gap(result.t_final)
            ),
            "The minority got there first, so the overcost will be negative if it exists.": (
                result.t_early is None and result.t_final is not None
            ),
            "On a plateau the lower bound only grows with the number of epochs: it does not measure the model.": (
                result.at_least is not None and result.status == "plateau"
            ),
            "The minority's accuracy is still near zero, where a curve cannot tell late from never.": (
                result.t_final is None and self.minority.values[-3:].mean() < FLOOR
            ),
            "The minority fell back below kappa in a tenth or more of the later epochs: one lucky epoch is enough.": (
                (result.relapse or 0) >= 0.1
            ),
            f"The minority has only {rows} rows, so T_final turns on a few of them.": (rows or math.inf) < TINY_GROUP,
            f"The curves are in {half}, so an accuracy that rounds to kappa counts as reaching it.": half is not None,
        }
        return tuple(text for text, applies in cautions.items() if applies)


def _first(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _mean(results: Sequence[Any], field: str) -> Any:
    values = [getattr(result, field) for result in results]
    return None if None in values else statistics.fmean(values)


def _pool(runs: list[Overcost]) -> Overcost:
    """Average over seeds. None is left out: a mean of the seeds that finished would be too low."""
    fields = ("t_early", "t_final", "value", "plateau", "overall_plateau", "last_epoch", "relapse")
    means = {field: _mean(runs, field) for field in fields}
    bounds: list[Any] = [run.at_least if run.value is None else run.value for run in runs]
    complete = means["value"] is not None
    held_out = None
    if changes := [run.held_out for run in runs if run.held_out]:
        levels = {
            name: _mean(changes, name) for name in ("minority_before", "minority_after", "before", "after", "noise")
        }
        held_out = HeldOut(**levels, helped=levels["minority_after"] - levels["minority_before"] > levels["noise"])
    notes = list(dict.fromkeys(note for run in runs for note in run.notes))
    if len(runs) > means["last_epoch"]:
        notes.append("There are more seeds than epochs. The shape must be (seeds, epochs): is it transposed?")
    statuses = {run.status for run in runs}
    return Overcost(
        kappa=runs[0].kappa,
        at_least=None if complete or None in bounds else statistics.fmean(bounds),
        status=next(status for status in ("undefined", "plateau", "not yet", "reached") if status in statuses),
        held_out=held_out,
        std=statistics.stdev(bounds) if complete and len(runs) > 1 else None,
        runs=tuple(runs),
        notes=tuple(notes),
        **means,
    )

"""Risks by group, and the disparities that follow from them."""

import dataclasses
from typing import Any

import numpy as np

from jbias._core.result import Result
from jbias.effective._inputs import Grid

EDD_TOL = 1e-4


@dataclasses.dataclass(frozen=True, repr=False)
class GroupRisks(Result):
    """The errors of one way of training, with the group on the last axis.

    Attributes:
        risk: the mean squared error on new rows, less their label noise. It is `bias + variance`.
        bias: the part that remains without label noise in training.
        variance: the part that is due to it.
    """

    risk: np.ndarray
    bias: np.ndarray
    variance: np.ndarray

    @property
    def gaps(self) -> np.ndarray:
        """The signed differences: `gaps[..., s, t]` is the risk of group s less that of group t."""
        with np.errstate(invalid="ignore"):
            return self.risk[..., :, None] - self.risk[..., None, :]

    def __str__(self) -> str:
        if self.risk.ndim > 1:
            return f"risks of {self.risk.shape[-1]} groups on a grid of shape {self.risk.shape[:-1]}"
        return f"risk {listed(self.risk)} = bias {listed(self.bias)} + variance {listed(self.variance)}"


@dataclasses.dataclass(frozen=True, repr=False)
class PredictedRisks(GroupRisks):
    """`GroupRisks` and `train_error`, the mean squared error on each group's training rows."""

    train_error: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class SampledRisks(GroupRisks):
    """`GroupRisks` as means over draws, with their standard errors."""

    risk_se: np.ndarray
    bias_se: np.ndarray
    variance_se: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Disparities(Result):
    """What the theory and the simulation both give. Every array has the shape of the grid of settings.

    Attributes:
        joint: each group's errors under one model, trained on all groups.
        separate: each group's errors under a model of its own.
        odd: the observed disparity: the largest joint risk less the smallest.
        edd: the expected disparity: the same for the separate risks.
        add: the amplification, `odd / edd`. It is NaN where `edd_vanishes`, and where `edd` is not finite.
        edd_vanishes: whether `edd` is too small to divide by.
        divergent: whether a ridgeless risk, joint or separate, is infinite because this point is on a threshold.
        proportions, phi, psi, ridge, time: the settings at each point.
    """

    joint: GroupRisks
    separate: GroupRisks
    odd: np.ndarray
    edd: np.ndarray
    add: np.ndarray
    edd_vanishes: np.ndarray
    divergent: np.ndarray
    proportions: np.ndarray
    phi: np.ndarray
    psi: np.ndarray | None
    ridge: np.ndarray
    time: np.ndarray | None

    def _lines(self) -> list[str]:
        if np.ndim(self.odd) == 0:
            add = "undefined, because EDD vanishes" if self.edd_vanishes else f"{self.add:.4g}"
            summary = f"ODD {self.odd:.4g}, EDD {self.edd:.4g}, ADD {add}"
            lines = [f"joint     {self.joint}", f"separate  {self.separate}", summary]
        else:
            lines = [str(self.joint)]
            for name, values in (("ODD", self.odd), ("EDD", self.edd), ("ADD", self.add)):
                if (finite := values[np.isfinite(values)]).size:
                    lines.append(f"{name} from {finite.min():.4g} to {finite.max():.4g}")
            if self.edd_vanishes.any():
                lines.append(f"ADD is undefined{_where(self.edd_vanishes)}, because EDD vanishes")
        if self.divergent.any():
            lines.append(f"DIVERGENT{_where(self.divergent)}: on a threshold, the ridgeless risk is infinite")
        return lines


@dataclasses.dataclass(frozen=True, repr=False)
class Risks(Disparities):
    """The theory's prediction. It has the fields of `Disparities`, and a flag.

    Attributes:
        converged: whether every risk at this point, joint and separate, is finite. One that was not solved for is NaN.
    """

    joint: PredictedRisks
    separate: PredictedRisks
    converged: np.ndarray

    def __str__(self) -> str:
        lines = self._lines()
        if (failed := ~self.converged & ~self.divergent).any():
            lines.append(f"NOT CONVERGED{_where(failed)}: try a larger ridge or a shorter time")
        return "\n".join(lines)


@dataclasses.dataclass(frozen=True, repr=False)
class Simulation(Disparities):
    """Means over `draws` training sets. It has the fields of `Disparities`, and their standard errors.

    EDD also counts as vanishing where it is within three standard errors of zero.
    """

    joint: SampledRisks
    separate: SampledRisks
    odd_se: np.ndarray
    edd_se: np.ndarray
    add_se: np.ndarray
    draws: int

    def __str__(self) -> str:
        with np.errstate(invalid="ignore"):
            relative = np.array([model.risk_se / model.risk for model in (self.joint, self.separate)])
        worst = relative.max(initial=0, where=np.isfinite(relative))
        return "\n".join([*self._lines(), f"{self.draws} draws; standard errors of up to {worst:.2%} of a risk"])


def _where(flags: np.ndarray) -> str:
    return f" at {flags.sum()} of {flags.size} points" if flags.ndim else ""


def listed(values: np.ndarray) -> str:
    return "[" + ", ".join(f"{value:.4g}" for value in values) + "]"


def across(operation: np.ufunc, array: np.ndarray) -> Any:
    """Reduce over the groups. NumPy's own reduction is slow on a short last axis."""
    return operation.reduce(np.ascontiguousarray(np.moveaxis(array, -1, 0)))


def disparities(
    joint: GroupRisks, separate: GroupRisks, grid: Grid, null_risk: np.ndarray, edd_tol: Any, edd_error: Any = 0.0
) -> dict[str, Any]:
    """Return the fields of `Disparities`."""
    worst, worst_apart = across(np.maximum, joint.risk), across(np.maximum, separate.risk)
    odd, edd = worst - across(np.minimum, joint.risk), worst_apart - across(np.minimum, separate.risk)
    size = np.fmax(worst_apart, np.minimum(worst, null_risk.max()))  # a joint peak must not make EDD look small
    vanishes = np.isfinite(edd) & (edd <= np.fmax(edd_tol * size, edd_error))
    add = np.where(vanishes | np.isinf(edd), np.nan, odd / edd)[()]
    divergent = across(np.logical_or, np.isinf(joint.risk) | np.isinf(separate.risk))
    fields: dict[str, Any] = {
        name: None if x is None else x[()] for name, x in zip(grid._fields[3:], grid[3:], strict=True)
    }
    fields |= {"joint": joint, "separate": separate, "odd": odd, "edd": edd, "add": add}
    return fields | {"proportions": grid.proportions, "edd_vanishes": vanishes, "divergent": divergent}

"""`tune` and `catch_up`: the setting that treats the groups best, and how long the last group takes to learn."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jbias._core.checks import check_counts
from jbias._core.result import Result
from jbias.effective import _inputs as inputs
from jbias.effective import _solver as solver
from jbias.effective._inputs import Grid, Population
from jbias.effective._results import EDD_TOL, Risks, listed
from jbias.effective._risks import evaluate, predicted

_OBJECTIVES: dict[str, tuple[str, Callable[[Risks, np.ndarray], Any]]] = {
    "worst": ("the worst group's risk", lambda r, p: r.joint.risk.max(-1)),
    "mean": ("the mean risk", lambda r, p: r.joint.risk @ p),
    "odd": ("ODD", lambda r, p: r.odd),
    "add": ("ADD", lambda r, p: r.add),
}
_PER_DECADE = 8
_DIGITS = 1e-8  # the relative width at which a bracket is narrow enough


@dataclasses.dataclass(frozen=True, repr=False)
class Choice(Result):
    """The best value of one setting.

    Attributes:
        over: the setting: "ridge", "time", "psi" or "weight".
        objective: what was minimised.
        value: the best value within `bounds`. None if the objective is nowhere finite.
        minimum: the objective there.
        at_bound: whether an end of `bounds` is as good as `value`, so that a better value may lie beyond it.
        caveat: why a small ODD or ADD may mislead here, or None.
        risks: all risks at `value`.
        group_weights: the weights in the loss at `value`, to pass to `risks`.
        bounds: the range that was searched.
        values, objectives: the first scan of that range.
    """

    over: str
    objective: str
    value: float | None
    minimum: float | None
    at_bound: bool
    caveat: str | None
    risks: Risks | None
    group_weights: np.ndarray | None
    bounds: tuple[float, float]
    values: np.ndarray
    objectives: np.ndarray

    def __str__(self) -> str:
        name, span = _OBJECTIVES[self.objective][0], f"{self.over} in {listed(np.array(self.bounds))}"
        if self.value is None:
            return f"No best {self.over}: {name} is undefined or infinite for all {span}."
        lines = [f"{self.over} = {self.value:.4g} minimises {name}, at {self.minimum:.4g}", str(self.risks)]
        lines += [f"An end of the range is as good: only {span} was searched."] if self.at_bound else []
        return "\n".join(lines + ([self.caveat] if self.caveat else []))


@dataclasses.dataclass(frozen=True, repr=False)
class CatchUp(Result):
    """When gradient flow has learned each group.

    Attributes:
        times: (K,), the first time at which a group's risk is at most `level` times its risk at the start. It is NaN
            where that never happens, and where the solver failed before it did.
        overcost: the time of `minority` over the time of `majority`, less 1. None if either is NaN.
        minority, majority: the two groups that it compares.
        level: the fraction of the starting risk that counts as learned.
        least: (K,), the least fraction of its starting risk that each group reaches.
        converged: whether the solver succeeded at every time that matters.
    """

    times: np.ndarray
    overcost: float | None
    minority: int
    majority: int
    level: float
    least: np.ndarray
    converged: bool

    def __str__(self) -> str:
        lines = [
            f"group {j} reaches {self.level:g} of its starting risk at time {time:.4g}"
            if np.isfinite(time)
            else f"group {j} does not reach {self.level:g} of its starting risk: its least is {least:.3g}"
            for j, (time, least) in enumerate(zip(self.times, self.least, strict=True))
        ]
        overcost = "undefined" if self.overcost is None else f"{self.overcost:.1%}"
        lines.append(f"overcost of group {self.minority} against group {self.majority}: {overcost}")
        return "\n".join(lines + ([] if self.converged else ["NOT CONVERGED at some times"]))


def tune(
    proportions: Any,
    feature_cov: Any,
    weight_cov: Any,
    shift_cov: Any,
    noise_var: Any,
    phi: float,
    psi: float | None = None,
    ridge: float = 0.0,
    time: float | None = None,
    *,
    over: str,
    objective: str = "worst",
    bounds: tuple[float, float] | None = None,
    group: int | None = None,
    fractions: Any = None,
    group_weights: Any = None,
    true_weights: Any = None,
    edd_tol: float = EDD_TOL,
) -> Choice:
    """Find the ridge, stopping time, model size or group weight that is best for the groups under the joint model.

    It scans eight values a decade, and narrows the three lowest valleys to eight digits.

    Args:
        over: "ridge", "time", "psi" (the model's size) or "weight". Leave that setting's own argument out.
        objective: "worst" or "mean" for the groups' largest or average risk, "odd" for their disparity, or "add" for
            its amplification. A model that is equally bad for all can minimise the last two, so look at `risks` too.
        bounds: the range to search. By default it is 1e-3 to 1e3 for a weight or for `psi`, and for ridge and time it
            reaches a factor of 1e4 past the eigenvalues of the features.
        group: whose rows get the weight, relative to the others. By default the smallest group's. All weights are
            then scaled to a mean of 1, so that the ridge keeps its strength.

    The other arguments are those of `risks`, for one point.

    >>> from jbias import effective
    >>> best = effective.tune([1.0], [[1.0]], 1.0, 0.0, 0.6, phi=0.5, over="ridge")
    >>> round(best.value, 5)  # the optimal ridge is phi times the noise over the signal
    0.3
    """
    given = {"ridge": ridge if np.any(ridge) else None, "time": time, "psi": psi, "weight": group_weights}
    if over not in given:
        raise ValueError(f"over must be one of {', '.join(map(repr, given))}, but is {over!r}.")
    if given[over] is not None:
        raise ValueError(f"over={over!r} chooses that setting. Leave it out, and limit it with bounds= if you wish.")
    if objective not in _OBJECTIVES:
        raise ValueError(f"objective must be one of {', '.join(map(repr, _OBJECTIVES))}, but is {objective!r}.")
    inputs.check_group_order(proportions, group_weights, noise_var, feature_cov, true_weights)
    point = _one_point(inputs.grid(proportions, group_weights, noise_var, phi, psi, ridge, time))
    p = point.proportions
    population = inputs.population(len(p), feature_cov, weight_cov, shift_cov, true_weights, fractions)
    favoured = _group("group", group, len(p), int(p.argmin()))
    if bounds is None:
        slow, fast = _rates(population, point)
        ends = np.array({"ridge": (slow / 1e4, fast * 1e4), "time": (1e-4 / fast, 1e4 / slow)}.get(over, (1e-3, 1e3)))
    elif (ends := inputs.numbers("bounds", bounds, sign="positive")).shape != (2,) or ends[0] >= ends[1]:
        raise ValueError(f"bounds must be two numbers, the lower first, but is {bounds!r}.")

    def grid(values: Any) -> Grid:
        if over != "weight":
            return inputs.grid(*point._replace(**{over: values}))
        weights = np.where(np.arange(len(p)) == favoured, np.asarray(values)[..., None], 1.0)
        return inputs.grid(*point._replace(group_weights=weights / (weights @ p)[..., None]))

    def score(values: np.ndarray) -> np.ndarray:
        found = _OBJECTIVES[objective][1](evaluate(population, grid(values), edd_tol, False), p)
        return np.where(np.isnan(found), np.inf, found)

    values = _scan(*ends)
    scores = score(values)
    scan = (float(ends[0]), float(ends[1])), values, np.where(np.isinf(scores), np.nan, scores)
    if np.isinf(scores).all():
        return Choice(over, objective, None, None, False, None, None, None, *scan)
    cheap = over != "time" and time is None and population.features.size <= 64  # then a call costs more than its points
    value, minimum = _least(score, values, scores, 129 if cheap else 17)
    at_bound = bool(scores[[0, -1]].min() <= minimum + 1e-9 * abs(minimum))
    best = grid(value)
    there = evaluate(population, best, edd_tol, False)
    caveat, untrained = None, population.null_risk
    if objective == "add" and there.separate.risk.max() > 3 * max(untrained.max(), there.joint.risk.max()):
        caveat = "ADD is small here because a separate model is far worse than none, which inflates EDD."
    elif objective in ("add", "odd") and (there.joint.risk > 0.99 * untrained).all():
        caveat = "The joint model is no better here than an untrained one, for any group."
    return Choice(over, objective, value, minimum, at_bound, caveat, there, best.group_weights, *scan)


def catch_up(
    proportions: Any,
    feature_cov: Any,
    weight_cov: Any,
    shift_cov: Any,
    noise_var: Any,
    phi: float,
    psi: float | None = None,
    ridge: float = 0.0,
    *,
    level: float = 0.1,
    minority: int | None = None,
    fractions: Any = None,
    group_weights: Any = None,
    true_weights: Any = None,
) -> CatchUp:
    """Predict when gradient flow on the joint model first brings each group's risk down to `level` of its start.

    The overcost compares the minority's time with that of the largest other group. Risk can rise again later.

    Args:
        level: between 0 and 1.
        minority: the group whose overcost is wanted. By default it is the smallest, and the last among equals.

    The other arguments are those of `risks`, for one point.

    >>> from jbias import effective
    >>> found = effective.catch_up([0.9, 0.1], [[1, 0.02], [0.2, 1]], [0.5, 5], 0, 0.01, phi=0.1, fractions=[0.9, 0.1])
    >>> found.times.round(2).tolist(), round(found.overcost, 2)
    ([1.53, 10.21], 5.67)
    """
    inputs.check_group_order(proportions, group_weights, noise_var, feature_cov, true_weights)
    point = _one_point(inputs.grid(proportions, group_weights, noise_var, phi, psi, ridge, None))
    p, groups = point.proportions, len(point.proportions)
    population = inputs.population(groups, feature_cov, weight_cov, shift_cov, true_weights, fractions)
    if inputs.numbers("level", level).ndim or not 0 < level < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.1, but is {level!r}.")
    if not (start := population.null_risk).all():
        raise ValueError(f"Group {start.argmin()} has nothing to learn: its true weights are zero. Set weight_cov.")
    minority = _group("minority", minority, groups, groups - 1 - int(p[::-1].argmin()))
    majority = int(np.where(np.arange(groups) == minority, 0, p).argmax())

    def left(times: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return predicted(solver.joint(population, inputs.grid(*point._replace(time=times)), False)).risk / start

    slow, fast = _rates(population, point)
    scan = _scan(min(1e-3, (1 - level) / 10) / fast, 1e9 / slow)
    curves = left(scan)
    times, least, converged = np.full(groups, np.nan), np.empty(groups), True
    for j, curve in enumerate(curves.T):
        solved = np.minimum.accumulate(np.isfinite(curve))  # nothing after a failure can be a first time
        ts, curve, own = scan[solved], curve[solved], lambda t, j=j: left(t)[..., j]
        least[j] = curve.min(initial=1)
        if len(ts) and least[j] > level:  # the curve may still dip below the level between two times of the scan
            bottom, least[j] = _least(own, ts, curve, 17)
            ts, curve = np.append(ts[ts < bottom], bottom), np.append(curve[ts < bottom], least[j])
        if least[j] <= level:
            times[j] = _first_below(own, ts, curve, level)
        converged &= bool(solved.all() or least[j] <= level)
    overcost = times[minority] / times[majority] - 1
    return CatchUp(times, None if np.isnan(overcost) else float(overcost), minority, majority, level, least, converged)


def _one_point(grid: Grid) -> Grid:
    if grid.phi.ndim:
        raise ValueError(f"The settings must be those of one point, but broadcast to shape {grid.phi.shape}. Loop.")
    return grid


def _group(name: str, value: int | None, groups: int, default: int) -> int:
    if value is None:
        return default
    check_counts(0, **{name: value})
    if value >= groups:
        raise ValueError(f"{name} must be the index of a group, from 0 to {groups - 1}, but is {value}.")
    return int(value)


def _rates(population: Population, point: Grid) -> tuple[float, float]:
    """Roughly the slowest and the fastest rate at which a direction is learned."""
    dense = population.fractions is None
    spectra = [inputs.spectrum(x)[0] if dense else x[x > 0] for x in population.features]
    gain = 1.0 if point.psi is None else max(1.0, float(point.psi / point.phi))
    slow = min(x.min() * weight for x, weight in zip(spectra, point.proportions * point.group_weights, strict=True))
    fast = max(x.max() * weight for x, weight in zip(spectra, point.group_weights, strict=True))
    return slow * gain, fast * gain * max(1.0, float(point.phi))


def _scan(low: float, high: float) -> np.ndarray:
    return np.geomspace(low, high, max(17, 1 + int(_PER_DECADE * (np.log10(high) - np.log10(low)))))


def _least(
    score: Callable[[np.ndarray], np.ndarray], values: np.ndarray, scores: np.ndarray, count: int
) -> tuple[float, float]:
    """Narrow the three lowest valleys of a scan, `count` values at a time, and return the best value and its score."""
    padded = np.pad(scores, 1, constant_values=np.inf)
    valleys = np.flatnonzero((scores <= padded[:-2]) & (scores <= padded[2:]))
    best = valleys[np.argsort(scores[valleys], kind="stable")[:3]]
    values, scores, each = np.tile(values, (len(best), 1)), np.tile(scores, (len(best), 1)), np.arange(len(best))
    while True:
        low, high = (values[each, np.clip(best + side, 0, values.shape[1] - 1)] for side in (-1, 1))
        if (high <= low * (1 + _DIGITS)).all():
            winner = scores[each, best].argmin()
            return float(values[winner, best[winner]]), float(scores[winner, best[winner]])
        values = np.geomspace(low, high, count, axis=1)
        scores = np.nan_to_num(score(values), nan=np.inf, posinf=np.inf)
        best = scores.argmin(1)


def _first_below(curve: Callable[[np.ndarray], np.ndarray], ts: np.ndarray, values: np.ndarray, level: float) -> float:
    """Narrow the first crossing to four digits. A straight line between its ends then gives about eight."""
    while True:
        first = max(1, int(np.argmax(values <= level)))
        (early, late), (above, below) = ts[first - 1 : first + 1], values[first - 1 : first + 1]
        if late <= early * (1 + _DIGITS**0.5):
            return float(early + (late - early) * (above - level) / (above - below))
        ts = np.geomspace(early, late, 17)
        values = np.concatenate([[above], curve(ts[1:-1]), [below]])

"""The paper's statements on least squares. `LeastSquares` documents them and checks their arguments."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import norm

from jbias._dynamics.comparison import Comparison
from jbias._dynamics.crossings import bisect, first_crossing, supremum
from jbias._dynamics.quadratics import Eigen, Pair
from jbias._dynamics.quadric import adverse_zone

_COINCIDE = "the stereotype and the representative coincide, to within rounding."
_SINGULAR = "the minority's covariance is singular, and a ridge, which goes to L1, does not change that."
_TIE = 1 - 1e-12  # a whole number of steps that rounding has pushed just past its threshold still counts


def gap_bounds(pair: Pair, weights: Any) -> tuple[Any, Any]:
    """Return the paper's bound and the sharp bound on the gap of L1 + w L0."""
    delta, distance = weights * pair.delta_ratio, norm(pair.separation)
    paper = 2 * delta * (1 + distance) if pair.rank == pair.size else None
    return paper, np.where(delta <= 1, delta / (1 + delta), np.sqrt(delta) / 2) * distance


def theorem2(pair: Pair) -> Comparison:
    paper, sharp = gap_bounds(pair, 1.0)
    statement = functools.partial(Comparison, "Theorem 2", "the gap", "upper", sharp=float(sharp), exact=pair.gap)
    return statement(applies=False, reason=_SINGULAR) if paper is None else statement(paper=float(paper))


def invariant_gap(pair: Pair) -> Comparison:
    shares = pair.roots**2 / (1 + pair.roots**2)
    distance, gap = (float(norm(pair.majority.factor @ x)) for x in (pair.separation, pair.shift))
    return Comparison(
        "Theorem 2, invariant form", "the gap in the norm of the majority's Hessian", "upper",
        sharp=float(shares[0]) * distance, exact=gap, opposite=float(shares[-1]) * distance,
    )  # fmt: skip


def curve(eigen: Eigen, optimum: np.ndarray, start: np.ndarray, ts: np.ndarray, step: float | None) -> np.ndarray:
    """The flow after time t, or descent after t steps. Each mode is measured from the end that it is nearer to."""
    (rates, vectors), ts = eigen, ts[..., None]
    if step is None:
        left, gone = np.exp(-ts * rates), -np.expm1(-ts * rates)
    else:
        short = step * rates < 0.5  # there, 1 - step * rate would lose digits
        decay = ts * np.log1p(-np.where(short, step * rates, 0))
        left = np.where(short, np.exp(decay), (1 - step * rates) ** ts)
        gone = np.where(short, -np.expm1(decay), 1 - left)
    way = (optimum - start) @ vectors
    return np.where(left > 0.5, start @ vectors + gone * way, optimum @ vectors - left * way) @ vectors.T


def proposition1(pair: Pair, start: np.ndarray, ts: np.ndarray | None) -> Comparison:
    (total, V), (own, W) = pair.total.eigen, pair.majority.eigen
    offset, shift = start - pair.stereotype, pair.shift @ V
    coupling = (pair.minority.factor @ V).T @ (pair.minority.factor @ W) * (offset @ W)
    slower, apart = np.minimum.outer(total, own), abs(np.subtract.outer(total, own))

    def distance(t: float) -> float:
        # exp(-tA) - exp(-tS) is the integral of exp(-(t - v) S) B exp(-v A), which does not cancel when B is small.
        lasting = np.divide(-np.expm1(-t * apart), apart, out=np.full_like(apart, t), where=apart > 0)
        return float(norm(-np.expm1(-t * total) * shift - (coupling * np.exp(-t * slower) * lasting).sum(1)))

    distances = np.vectorize(distance, otypes=[float])
    if ts is None:
        quantity, drift, share = "the largest distance", pair.delta_ratio / math.e, 1.0
        exact = supremum(distances, total[0], own[-1])
    else:
        quantity, drift = "the distance", ts * pair.minority.eigen.values[0] * np.exp(-ts * own[-1])
        share, exact = -np.expm1(-ts * total[0]), distances(ts)[()]
    paper = pair.gap + drift * (norm(pair.stereotype) + norm(start))
    sharp = share * pair.gap + drift * norm(offset)
    return Comparison("Proposition 1", f"{quantity} between the flows of L and L1", "upper", paper, sharp, exact, ts=ts)


def _shares(eigen: Eigen, offset: np.ndarray) -> np.ndarray:
    """How a squared length is split among the modes."""
    return (offset @ eigen.vectors / norm(offset)) ** 2


def _has_shrunk(shares: np.ndarray, decays: np.ndarray, folds: float) -> Callable[[float], bool]:
    """Whether by time t a length has shrunk by exp(-folds), if each mode shrinks by exp(-t decay)."""
    if folds < 0.1:
        return lambda t: shares @ np.expm1(-2 * t * decays) <= math.expm1(-2 * folds)
    with np.errstate(divide="ignore"):
        logs = np.log(shares)
    return lambda t: np.logaddexp.reduce(logs - 2 * t * decays) <= -2 * folds


def _shrinking(pair: Pair, name: str, quantity: str, offset: np.ndarray, folds: float) -> Comparison:
    if folds <= 0:
        return Comparison(name, quantity, "lower", 0.0, 0.0, 0.0, 0.0)
    rates, shares = pair.total.eigen.values, _shares(pair.total.eigen, offset)
    paper, sharp, longest = (folds / float(rate) for rate in (rates[0], shares @ rates, rates[-1]))
    exact = bisect(_has_shrunk(shares, rates, folds), 0, 2 * longest)
    return Comparison(name, quantity, "lower", paper, sharp, exact, longest)


def proposition2(pair: Pair, start: np.ndarray) -> Comparison:
    title = "Proposition 2", "the time to come as near the representative as the stereotype is"
    if not pair.distinct:
        return Comparison(*title, "lower", applies=False, reason=_COINCIDE)
    offset = start - pair.stereotype - pair.shift
    return _shrinking(pair, *title, offset, math.log(max(float(norm(offset)) / pair.gap, 1)))


def proposition3(pair: Pair, eps: float) -> Comparison:
    title = "Proposition 3", f"the time from the stereotype to within {eps:g} gaps of the representative"
    if not pair.distinct:
        return Comparison(*title, "lower", applies=False, reason=_COINCIDE)
    return _shrinking(pair, *title, pair.shift, -math.log(eps))


def descent_steps(pair: Pair, step: float, eps: float) -> Comparison:
    quantity = f"the steps of size {step:g} from the stereotype to within {eps:g} gaps of the representative"
    statement = functools.partial(Comparison, "Proposition 3 for gradient descent", quantity, "lower")
    rates, folds = pair.total.eigen.values, -math.log(eps) * _TIE
    if not pair.distinct:
        return statement(applies=False, reason=_COINCIDE)
    if step * rates[0] >= 2:
        return statement(applies=False, reason=f"descent is stable only for steps below {2 / rates[0]:.6g}.")

    def decay(rate: Any) -> Any:
        with np.errstate(divide="ignore"):  # a step of 1 / rate ends that mode at once
            return -np.log1p(np.maximum(-step * rate, step * rate - 2))

    shares = _shares(pair.total.eigen, pair.shift)
    mean, has_shrunk = shares @ rates, _has_shrunk(shares, decay(rates), folds)
    fewest = max(1, math.ceil(folds / decay(mean))) if step * mean < 1 else 1
    most = max(1, math.ceil(folds / decay(rates).min()))
    exact = math.floor(bisect(lambda k: k >= 1 and has_shrunk(math.floor(k)), 0, most))
    return statement(sharp=fewest, exact=exact, opposite=most)


def proposition6(pair: Pair) -> Comparison:
    quantity = "the radius of the largest ball in the minority-adverse zone"
    statement = functools.partial(Comparison, "Proposition 6", quantity, "lower")
    if pair.rank < pair.size or not pair.distinct:
        return statement(applies=False, reason=_SINGULAR if pair.rank < pair.size else _COINCIDE)
    whole, own, span = pair.total.eigen.condition, pair.minority.eigen.condition, pair.shortfall(1)

    def is_past_center(weight: float) -> bool:
        rest = pair.shortfall(weight)
        return bool(norm(span - rest) / whole >= norm(rest) / own)

    zone, distance = adverse_zone(pair, "minority"), float(norm(span))
    weight = math.exp(bisect(lambda log: is_past_center(math.exp(log)), 0, 300))
    return statement(
        paper=distance / (33 * whole * own),
        sharp=distance / (math.sqrt(2) * (whole + own)),
        exact=float(zone.semi_axes[-1]) if zone.semi_axes is not None else None if zone.bounded is None else math.inf,
        center=zone.optimum - pair.shortfall(weight),
    )


def minority_excess(pair: Pair, ts: np.ndarray) -> np.ndarray:
    """(L0(x(t)) - L0(x*)) / (L0(x1) - L0(x*)) on the flow from x1, expanded about x* so that nothing cancels."""
    if not pair.distinct:
        return np.full(ts.shape, np.nan)
    rates, vectors = pair.total.eigen
    shift = pair.shift / pair.gap
    slope = pair.majority.times(shift)  # -grad L0(x*), as the two gradients cancel there
    excess = lambda left: left @ slope + ((left @ pair.minority.factor.T) ** 2).sum(-1) / 2
    return excess((np.exp(-ts[..., None] * rates) * (shift @ vectors)) @ vectors.T) / excess(shift)


def _exit_time(pair: Pair) -> float | None:
    """The first time at which the flow from x1 is outside the majority-adverse zone."""
    rates, vectors = pair.total.eigen
    shift = pair.shift @ vectors / pair.gap
    present = abs(shift) > 1e-13  # or in the end the rounding error in a slow mode would decide
    rates, vectors, shift = rates[present], vectors[:, present], shift[present]
    factor = pair.majority.factor @ vectors

    def inside(ts: np.ndarray) -> np.ndarray:
        # -<grad L, grad L1>, up to a positive factor that keeps it from vanishing, with room for its rounding error
        velocity = rates * shift * np.exp(-ts[:, None] * (rates - rates[-1]))
        travelled = -shift * np.expm1(-np.maximum(ts, 1e-9 / rates[0])[:, None] * rates)
        a, b = velocity @ factor.T, travelled @ factor.T
        return (a * b).sum(-1) / (norm(a, axis=-1) * norm(b, axis=-1)) + 1e-13

    return first_crossing(inside, rates[0], rates[-1])


def proposition7(pair: Pair, eps: float) -> Comparison:
    quantity = f"the time from the stereotype until {eps:g} of the minority's excess loss is left"
    statement = functools.partial(Comparison, "Proposition 7", quantity, "lower")
    if not pair.distinct:
        return statement(applies=False, reason=_COINCIDE)
    rates = pair.total.eigen.values
    exact = first_crossing(lambda ts: minority_excess(pair, ts) - eps, rates[0], rates[-1])
    if (exit_time := _exit_time(pair)) is not None:
        reason = f"the flow leaves the majority-adverse zone at time {exit_time:.6g}."
        return statement(exact=exact, applies=False, reason=reason, exit_time=exit_time)
    return statement(sharp=max(0.0, -math.log(2 * eps) / (2 * float(rates[0]))), exact=exact)

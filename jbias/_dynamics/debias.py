"""`debias_time`: how long training takes from the stereotype to the representative."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jbias._core.checks import check_positive
from jbias._core.result import Result, format_down, format_up
from jbias._dynamics.arrays import read_only
from jbias._dynamics.pair import Pair, find_ends, why_not
from jbias._dynamics.paths import MAX_STEPS
from jbias._proof.certificate import Certificate
from jbias._proof.durations import Rates


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class StepBounds(Result):
    """Proved bounds on a number of steps of gradient descent in real arithmetic. Each is None unless proved."""

    lower_bound: int | None
    upper_bound: int | None

    def __str__(self) -> str:
        return f"steps: {_bounds(self.lower_bound, self.upper_bound, str, str)}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class DebiasTime(Result):
    """The outcome of `debias_time`. Times are those of the gradient flow: steps times the learning rate.

    Attributes:
        eps: the share of the gap that may remain.
        certificate: the two points, and what is proved about them.
        time: an estimate of when the flow is first within `eps` times the gap of the representative. None if it was
            not seen to get there. It owes nothing to the bounds, so where they are closer together than the
            solver's error, a few parts in a million, it can lie that far outside them.
        reason: why `time` is None.
        loss_time: an estimate of when L0 has first made all but `eps` of its fall between the two points. None if it
            was not seen to, or if L0 has no fall that float64 can resolve.
        lower_bound: proved, for the exact flow from the true stereotype. None unless proved.
        upper_bound: likewise.
        rates: the proved constants that the bounds come from.
        ts: times along the flow, for pictures.
        distances: the distance from the representative at those times, as a share of the gap.
        losses: the share of the fall of L0 that remains at those times. It can be negative. None if L0 has no fall.
    """

    eps: float
    certificate: Certificate
    time: float | None = None
    reason: str | None = None
    loss_time: float | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    rates: Rates = dataclasses.field(default_factory=Rates)
    ts: np.ndarray | None = None
    distances: np.ndarray | None = None
    losses: np.ndarray | None = None

    def __post_init__(self) -> None:
        read_only(self)

    @property
    def reached(self) -> bool:
        return self.time is not None

    def step_bounds(self, step_size: float) -> StepBounds:
        """Bound how many steps of gradient descent of this size do what the flow does in `time`."""
        check_positive(step_size=step_size)
        if self.rates.mu is None and self.rates.beta is None:
            return StepBounds(None, None)
        size = float(step_size)
        return StepBounds(self.rates.least_steps(self.eps, size), self.rates.most_steps(self.eps, size))

    def __str__(self) -> str:
        estimate = lambda time: "not reached" if time is None else f"about {time:.6g} (estimate)"
        rows = {
            "time": estimate(self.time) + (f": {self.reason}" if self.reason else ""),
            "proved": _bounds(self.lower_bound, self.upper_bound, format_down, format_up),
            "in L0": "L0 does not fall" if self.ts is not None and self.losses is None else estimate(self.loss_time),
        }
        title = f"From the stereotype to within {self.eps:g} of the gap of the representative:"
        return "\n".join([title, *(f"  {label:<7} {text}" for label, text in rows.items())])


def _bounds(lower: Any, upper: Any, down: Callable[[Any], str], up: Callable[[Any], str]) -> str:
    parts = ["" if lower is None else f"at least {down(lower)}", "" if upper is None else f"at most {up(upper)}"]
    return ", ".join(filter(None, parts)) or "no bound"


def debias_time(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    theta: Any,
    eps: float = 0.01,
    *,
    args: tuple[Any, ...] = (),
    max_time: float | None = None,
    max_steps: int = MAX_STEPS,
) -> DebiasTime:
    """Time the flow of L = L1 + L0 from the stereotype until it is within `eps` times the gap of the representative.

    This is the paper's debiasing duration (Proposition 3), with the same duration measured in the minority's loss
    (Proposition 7). The two points are found and proved as by `certify`. The times are estimates, and the bounds are
    proofs: Lemma 4 and its sharper kin, with constants enclosed on the whole ball that the flow crosses.

    It runs in float64 whatever JAX's setting, not under `jit`, and takes at most 4,096 parameters.

    Args:
        L1: the majority's loss, `L1(theta, *args)` -> scalar.
        L0: the minority's loss.
        theta: where the search for the stereotype starts. The flow starts at the stereotype.
        eps: the share of the gap that may remain, between 0 and 1.
        args: passed on to both losses.
        max_time: when to give up. The default is a million times what the least curvature at the end suggests.
        max_steps: the solver's budget of steps.

    >>> import jbias
    >>> t = jbias.debias_time(lambda x: 9 * x**2 / 2, lambda x: (x - 10) ** 2 / 2, 0.0)
    >>> round(t.lower_bound, 6), round(t.time, 6), round(t.upper_bound, 6)
    (0.460517, 0.460517, 0.460517)
    """
    check_positive(max_time=1 if max_time is None else max_time)
    with find_ends("debias_time", L1, L0, theta, args, eps, max_steps) as pair:
        rates = pair.rates()
        lower, upper = rates.least_time(pair.eps), rates.most_time(pair.eps)
        result = DebiasTime(pair.eps, pair.certificate, None, pair.problem, None, lower, upper, rates)
        return result if pair.problem else _timed(result, pair, max_time)


def _timed(result: DebiasTime, pair: Pair, max_time: float | None) -> DebiasTime:
    first, last = map(pair.minority_loss, (pair.stereotype, pair.representative))
    falls = pair.eps * (first - last) > 1e-13 * (abs(first) + abs(last))
    share = lambda y: (pair.minority_loss(pair.points(y)) - last) / (first - last)
    curve = pair.follow([pair.distance_left, *([lambda y: share(y) - pair.eps] if falls else [])], max_time)
    met = [time for time in curve.events if time is not None]
    ts = np.union1d(curve.ts if None in curve.events else curve.ts[:-1], met)
    ys = curve.at(ts)
    return dataclasses.replace(
        result,
        time=curve.events[0],
        reason=why_not(curve) if curve.events[0] is None else None,
        loss_time=curve.events[1] if falls else None,
        ts=ts,
        distances=np.linalg.norm(ys, axis=1),
        losses=np.array([share(y) for y in ys]) if falls else None,
    )

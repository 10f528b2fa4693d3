"""`unlucky_curve`: the training curve of L that passes through the stereotype."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jbias._core.checks import check_positive
from jbias._core.result import Result
from jbias._dynamics.arrays import frozen
from jbias._dynamics.pair import Pair, failure, find_ends, why_not
from jbias._dynamics.paths import MAX_STEPS, Ending

_SAMPLES = 256  # on each side of the stereotype


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class UnluckyCurve(Result):
    """The outcome of `unlucky_curve`. Everything is an estimate, and is None if it was not found.

    Attributes:
        reason: why the curve, or its end, was not found.
        stereotype: the critical point of L1 that the curve goes through.
        representative: the critical point of L that it goes to.
        start: the unlucky initialisation.
        stereotype_time: when the flow from `start` passes the stereotype: the paper's t1.
        time: when it is then first within `eps` times the gap of the representative: the paper's t_eps.
        ts: times from 0 to `time`, or to `stereotype_time` if there is no `time`.
        thetas: the curve at those times, with a leading axis on each float leaf.
    """

    reason: str | None = None
    stereotype: Any = None
    representative: Any = None
    start: Any = None
    stereotype_time: float | None = None
    time: float | None = None
    ts: np.ndarray | None = None
    thetas: Any = None

    def __str__(self) -> str:
        if self.stereotype_time is None:
            return f"No unlucky curve: {self.reason}"
        end = f"but {self.reason}" if self.time is None else f"and arrives at about {self.time:.6g} (estimates)."
        return f"The unlucky curve passes the stereotype at about time {self.stereotype_time:.6g}, {end}"


def unlucky_curve(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    theta: Any,
    eps: float = 0.01,
    *,
    distance: float | None = None,
    args: tuple[Any, ...] = (),
    max_steps: int = MAX_STEPS,
) -> UnluckyCurve:
    """Follow the flow of L = L1 + L0 backwards and forwards from the stereotype (the paper's section 3.2).

    The curve is a worst case and not a typical one: with two or more parameters, almost no start lies on it. It runs
    in float64 whatever JAX's setting, not under `jit`, and takes at most 4,096 parameters.

    Args:
        L1: the majority's loss, `L1(theta, *args)` -> scalar.
        L0: the minority's loss.
        theta: where the search for the stereotype starts, as for `certify`.
        eps: the curve ends within `eps` times the gap of the representative.
        distance: the curve starts this far from the representative. The default is ten times the gap.
        args: passed on to both losses.
        max_steps: the solver's budget in each direction.

    >>> import jbias
    >>> curve = jbias.unlucky_curve(lambda x: 9 * x**2 / 2, lambda x: (x - 10) ** 2 / 2, 0.0, distance=3.0)
    >>> round(float(curve.start), 4), round(curve.stereotype_time, 4)
    (-2.0, 0.1099)
    """
    check_positive(distance=1 if distance is None else distance)
    with find_ends("unlucky_curve", L1, L0, theta, args, eps, max_steps) as pair:
        result = UnluckyCurve(pair.problem, pair.certificate.stereotype, pair.certificate.representative)
        return result if pair.problem else _followed(result, pair, 10.0 if distance is None else distance / pair.gap)


def _followed(result: UnluckyCurve, pair: Pair, gaps: float) -> UnluckyCurve:
    if gaps <= 1:
        raise ValueError(f"distance must be more than the gap, {pair.gap:.6g}, so that the curve starts before it.")
    back = pair.follow([lambda y: gaps - float(np.linalg.norm(y))], sign=-1)
    if (arrival := back.events[0]) is None:
        near = back.ending == Ending.FINISHED
        cause = "it may come from a maximum or a saddle of L that is nearer" if near else failure(back)
        reason = f"followed backwards, it does not get {gaps * pair.gap:.3g} away: {cause}. Lower distance."
        return dataclasses.replace(result, reason=reason)
    ts, ahead = np.linspace(0, arrival, _SAMPLES), pair.follow([pair.distance_left])
    ys = back.at(arrival - ts)
    if (duration := ahead.events[0]) is not None:
        after = np.geomspace(1e-3 * min(duration, 1 / pair.fastest), duration, _SAMPLES - 1)
        ts, ys = np.append(ts, arrival + after), np.vstack([ys, ahead.at(after)])
    return dataclasses.replace(
        result,
        reason=why_not(ahead) if duration is None else None,
        start=pair.parameters.to_result(pair.points(ys[0])),
        stereotype_time=arrival,
        time=None if duration is None else float(ts[-1]),
        ts=frozen(ts),
        thetas=pair.parameters.to_result(pair.points(ys)),
    )

"""One flow of L = L1 + L0 near the representative, followed on the host.

It runs on the gradient and Hessian kernels that the search for the two points has compiled, and compiles nothing.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import OdeSolution, Radau
from scipy.optimize import brentq

from jbias._dynamics.paths import Ending

Level = Callable[[np.ndarray], float]  # a point -> a number that is at most zero once an event has come
Piece = Callable[[float], np.ndarray]  # a time within one step -> a point
Steps = Iterator[tuple[float, Piece]]  # when each step ends, and the flow during it

_STEPS_A_DECADE = 24  # of a closed form: as a function of log t, each mode is a smooth step about a decade wide


class Curve(NamedTuple):
    ts: np.ndarray  # 0, and the end of each step
    at: Callable[[Any], np.ndarray]  # times -> points, one to a row
    events: list[float | None]  # when each level was first at most zero
    ending: Ending


def follow(steps: Steps, start: np.ndarray, levels: list[Level], horizon: float, max_steps: int) -> Curve:
    """Take steps until every level has fallen to zero. Each is looked at after a step, and must start above zero."""
    ts, pieces, ending = [0.0], [], Ending.NOT_FINITE
    events: list[float | None] = [None] * len(levels)
    for t, piece in steps:
        if not (t > ts[-1] and np.isfinite(y := piece(t)).all()):
            break
        for index, level in enumerate(levels):
            if events[index] is None and level(y) <= 0:
                events[index] = _crossing(level, piece, ts[-1], t)
        ts.append(t)
        pieces.append(piece)
        endings = {
            Ending.STOPPED: None not in events,
            Ending.FINISHED: t >= horizon,
            Ending.OUT_OF_STEPS: len(pieces) >= max_steps,
        }
        if met := [code for code, holds in endings.items() if holds]:
            ending = met[0]
            break
    solution = OdeSolution(ts, pieces) if pieces else None
    at = lambda times: np.array([solution(t) if solution and t else start for t in times])
    return Curve(np.array(ts), at, events, ending)


def _crossing(level: Level, piece: Piece, start: float, end: float) -> float:
    height = lambda t: level(piece(t))
    return start if height(start) <= 0 else brentq(height, start, end, xtol=math.ulp(end), disp=False)


def linear_steps(rates: np.ndarray, vectors: np.ndarray, start: np.ndarray, horizon: float) -> Steps:
    """The flow y' = -H y, from the eigenvalues and eigenvectors of H."""
    shares = start @ vectors
    rates, modes = rates[shares != 0], (vectors * shares)[:, shares != 0]  # 0 times an overflow would be NaN
    piece = lambda t: modes @ np.exp(-t * rates)
    t = 1e-3 * min(horizon, 1 / abs(rates).max())
    while True:
        yield min(t, horizon), piece
        t *= 10 ** (1 / _STEPS_A_DECADE)


def solver_steps(
    slope: Callable[..., Any],
    jacobian: Callable[..., Any],
    start: np.ndarray,
    horizon: float,
    tolerance: Callable[[np.ndarray], float],
    **options: float,
) -> Steps:
    """The flow y' = slope(t, y), with `tolerance(y)` for the length of a step's error. A step that fails is the last.

    Radau's method is stable at any step, and asks for a new Jacobian only when the old one no longer serves.
    The `options` are SciPy's.
    """
    with contextlib.suppress(ValueError):  # how SciPy's linear algebra answers a slope that is not finite
        solver = Radau(slope, 0.0, start, horizon, jac=jacobian, rtol=1e-13, **options)
        while solver.status == "running":
            solver.atol = tolerance(solver.y) / math.sqrt(len(start))
            if solver.step() is None:
                yield solver.t, solver.dense_output()

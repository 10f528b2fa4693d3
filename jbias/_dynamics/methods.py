"""One step of y' = -grad loss(y), by an explicit method and by one for stiff problems.

Each says how much its step may grow (`growth`), at how many points of a step to look for an event (`probes`), and how
much of the budget a step uses (`price`).
"""

import functools
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._core.checks import is_traced
from jbias._dynamics.pointwise import Function, derived

_SHORT_PROGRAM = 100  # operations in a gradient


class Arc(NamedTuple):
    """The path within one step, as a polynomial in the fraction of the step that has passed."""

    start: Array
    move: Array
    quadratic: Array
    cubic: Array
    quartic: Array

    def at(self, fraction: Array) -> Array:
        bend = self.quadratic + fraction * (self.cubic + (1 - fraction) * self.quartic)
        return self.start + fraction * (self.move + (1 - fraction) * bend)


class Step(NamedTuple):
    y: Array
    error: Array
    arc: Arc
    slope: Array  # -grad loss(y)
    strained: Any  # stability, and not accuracy, keeps the step this short


class Explicit:
    """Tsitouras' Runge-Kutta pair of orders 5 and 4. A step costs six gradients."""

    error_order, growth, probes = 5, 10.0, 1

    # The leading coefficients of diffrax's interpolant. The others follow from the values and slopes at the ends.
    _QUARTIC = (
        *(-1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902),
        *(47.37952196281928, -34.87065786149661, 2.5),
    )

    def __init__(self, loss: Function) -> None:
        self.slope = jax.jit(lambda y: loss.slope(y))  # traced once for all the stages
        self.short = len(derived(loss.structure, False).program.eqns) <= _SHORT_PROGRAM

    def price(self, size: int) -> int:
        return 1

    def step(self, y: Array, slope: Array, h: Array) -> Step:
        def stage(before: Any, weights: Any) -> tuple[Any, None]:
            stages, moves, _ = before
            move = _combined(weights, stages)
            slope = self.slope(y + move)
            return ([*stages[1:], h * slope], [moves[1], move], slope), None

        # Each stage joins the end of a queue of seven. Written out, the stages run faster and compile more slowly.
        tableau, zero = diffrax.Tsit5.tableau, jnp.zeros_like(y)
        rows = np.array([np.pad(row, (7 - len(row), 0)) for row in tableau.a_lower], y.dtype)
        first = [zero] * 6 + [h * slope], [zero] * 2, slope
        if self.short:
            stages, moves, slope = functools.reduce(lambda before, row: stage(before, row)[0], rows, first)
        else:
            stages, moves, slope = jax.lax.scan(stage, first, rows)[0]
        # The last two stages are at the same time, so they give h times the curvature. The method is stable up to 3.5.
        strained = abs(stages[-1] - stages[-2]).sum() > 2 * abs(moves[-1] - moves[-2]).sum()
        move = moves[-1]
        arc = Arc(y, move, stages[0] - move, 2 * move - stages[0] - stages[-1], _combined(self._QUARTIC, stages))
        return Step(y + move, _combined(tableau.b_error, stages), arc, slope, strained)


class Implicit:
    """Hairer and Wanner's Rosenbrock pair of orders 4 and 3, RODAS. A step costs a Hessian and six gradients.

    It is stable at any step and follows a curved valley in long ones. Unlike diffrax's implicit methods it has no
    equation to iterate on, so the rounding in a stiff gradient cannot make a step fail.
    """

    error_order, growth, probes = 4, 6.0, 3

    _POINTS = (
        (1.544,),
        (0.9466785280815826, 0.2557011698983284),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950),
        (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1.0),
    )
    _COUPLINGS = (
        (-5.6688,),
        (-2.430093356833875, -0.2063599157091915),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
        (8.083246795922522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    )
    _BENDS = (
        (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662),
        (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872),
    )

    def __init__(self, loss: Function) -> None:
        self.slope = loss.slope

    def price(self, size: int) -> int:
        return 1 + size // 64

    def step(self, y: Array, slope: Array, h: Array) -> Step:
        product, identity = jax.linearize(self.slope, y)[1], jnp.eye(len(y), dtype=y.dtype)
        # Where this is not positive definite, the step would damp a direction that grows. The NaN then rejects it.
        factor = jax.scipy.linalg.cho_factor(4 * identity - h * jax.lax.map(product, identity, batch_size=128))
        stages = [jax.scipy.linalg.cho_solve(factor, h * slope)]
        combined = lambda weights: _combined(weights, stages)
        for point, coupling in zip(self._POINTS, self._COUPLINGS, strict=True):
            stages.append(jax.scipy.linalg.cho_solve(factor, h * self.slope(y + combined(point)) + combined(coupling)))
        move = combined(self._POINTS[-1]) + stages[-1]
        arc = Arc(y, move, combined(self._BENDS[0]), combined(self._BENDS[1]), jnp.zeros_like(y))
        return Step(y + move, stages[-1], arc, self.slope(y + move), False)


Method = Explicit | Implicit


def _combined(weights: Any, stages: list[Array]) -> Any:
    weights = weights.tolist() if isinstance(weights, np.ndarray) else weights  # plain floats keep the stages' dtype
    terms = zip(weights, stages, strict=False)
    return sum(weight * stage for weight, stage in terms if is_traced(weight) or weight)

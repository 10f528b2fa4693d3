"""Proved bounds on a loss's first three derivatives: the compiled kernels, and their interface in NumPy."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._core.memory import aligned_empty
from jbias._enclosure.ball import TINY, Ball, Data, upward
from jbias._enclosure.balls import Balls
from jbias._enclosure.extended import Extended, ExtendedBalls
from jbias._enclosure.majorant import Majorant, Majorants
from jbias._enclosure.margins import decide_outcomes
from jbias._losses.loss import Loss
from jbias._losses.outcome_check import OutcomeCheck
from jbias._losses.program import is_float
from jbias._losses.structure import Structure

_SMALLEST_NORMAL = 2.0**-1022


class Status(NamedTuple):
    """Nothing else that a kernel returns means anything unless both are true."""

    decided: Any  # every comparison has one outcome over the whole region
    finite: Any  # the loss is defined and bounded there

    @property
    def smooth(self) -> bool:
        return bool(self.decided and self.finite)


@dataclasses.dataclass(frozen=True)
class Region:
    """A loss over a box or a ball. `times(v)` bounds E v, for a nonnegative matrix E that the maker describes."""

    status: Status
    times: Callable[[np.ndarray], np.ndarray]
    gradient: Any = None  # a Ball, on a box


class Enclosed:
    """A normalised float64 loss, ready to be enclosed. Its methods raise `Unsupported`."""

    def __init__(self, loss: Loss) -> None:
        self.loss, self.has_nan = loss, False
        self.data = [self._inspect(array) if is_float(array.dtype) else array for array in loss.data]

    @functools.cached_property
    def outcome_check(self) -> OutcomeCheck:
        return OutcomeCheck(self.loss)

    @functools.cached_property
    def _outcome_data(self) -> list[Any]:
        return Enclosed(Loss(self.loss.name, self.outcome_check.structure, self.outcome_check.data)).data

    def has_own_outcomes(self, regions: Ball) -> Any:
        """Return for each row of `regions` whether the user's call is shown to have the real outcomes on all of it."""
        if self.loss.origin is None or not self.outcome_check.sites:
            return np.ones(len(regions.mid), bool)
        kernel = self.outcome_check.structure.kernel(decide_outcomes, as_written=True)
        return np.asarray(kernel(self._outcome_data, regions, self.loss.origin.trace.precision))

    def _check_margins(self, status: Status, region: Ball) -> Status:
        if not status.decided:
            return status
        return status._replace(decided=self.has_own_outcomes(jax.tree.map(lambda x: x[None], region))[0])

    def _inspect(self, array: Array) -> Ball:
        values, subnormal = np.asarray(array).reshape(-1), False
        absolute = aligned_empty(values.shape, np.float64)
        for start in range(0, values.size, 2**15):  # in pieces that stay in cache
            piece = np.abs(values[start : start + 2**15], out=absolute[start : start + 2**15])
            self.has_nan |= bool(array.ndim and np.isnan(piece.max()))  # a lone NaN is JAX's own "undefined"
            subnormal |= np.count_nonzero(piece < _SMALLEST_NORMAL) != np.count_nonzero(piece == 0)
        if subnormal:
            return Ball(array, np.where((absolute > 0) & (absolute < _SMALLEST_NORMAL), TINY, 0).reshape(array.shape))
        return Data(array, absolute=jax.device_put(absolute.reshape(array.shape))) if array.ndim > 1 else Ball(array)

    def check_rules(self) -> None:
        _check_rules(self.loss.structure, tuple(isinstance(x, Ball) and x.rad is not None for x in self.data))

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        self.check_rules()
        return self.loss.structure.kernel(kernel, as_written=True)(self.data, *arguments)

    def precise_gradient(self, centre: np.ndarray) -> tuple[Status, Ball]:
        """Enclose the gradient at a point, about a million times more tightly than `box` does."""
        return jax.device_get(self.run(_precise_gradient, centre))

    def box(self, centre: np.ndarray, radius: np.ndarray, computed: Sequence[Array], is_point: bool = True) -> Region:
        """Enclose the gradient on a box. E bounds |H(x) - H'| there, for the float Hessian H' made from `computed`.

        With `is_point`, the box only locates one point, whose discrete outcomes the caller compares with the user's.
        """
        status, gradient, coefficients = self.run(_box, centre, upward(radius), computed)
        status, gradient = jax.device_get((status, gradient))
        status = status if is_point else self._check_margins(status, Ball(centre, upward(radius)))
        return Region(status, lambda v: self._times(coefficients, v, 1.0), gradient)

    def lipschitz(self, centre: np.ndarray, radius: float) -> Region:
        """|H(x) - H(y)| <= E |x - y|, entry by entry, for x and y within `radius` of the centre (Euclidean norms)."""
        region = Ball(centre, np.full_like(centre, upward(radius)), joint=True)
        status, coefficients = self.run(slopes, region)
        return Region(self._check_margins(jax.device_get(status), region), lambda v: self._times(coefficients, v, 0.0))

    def _times(self, coefficients: Sequence[Any], v: np.ndarray, rounded: float) -> np.ndarray:
        scale = 2.0 ** np.frexp(2 * v.sum())[1]  # majorants take weights that add up to at most 1
        return upward(scale * np.asarray(self.run(majorant, coefficients, np.maximum(v / scale, TINY), rounded)))


@functools.lru_cache(maxsize=64)
def _check_rules(structure: Structure, inexact: tuple[bool, ...]) -> None:
    """Raise `Unsupported` unless every operation of the loss itself has a rule. This compiles nothing.

    Kernels enclose derivatives, in which JAX may have replaced an unknown operation by whatever its own rule says.
    """
    ball = lambda x, wide: Ball(x, x if wide else None) if is_float(x.dtype) else x
    inputs = map(ball, (*structure.data_shapes, structure.vector_shape), (*inexact, True))
    jax.eval_shape(lambda *inputs: Balls().call(structure.value, *inputs), *inputs)


def status_of(interpreter: Any, value: Ball) -> Status:
    return Status(interpreter.decided, jnp.isfinite(value.magnitude))


def _precise_gradient(structure: Structure, data: list[Any], centre: Array) -> tuple[Status, Ball]:
    interpreter = ExtendedBalls()
    arguments = [interpreter.lift(x) if isinstance(x, Ball) else x for x in data]
    theta = Extended(centre, Ball(jnp.zeros_like(centre), jnp.full_like(centre, TINY)))
    gradient = interpreter.call(structure.gradient, *arguments, theta)[0].to_ball()
    plain = Balls()
    (value,) = plain.call(structure.value, *data, theta.to_ball())
    plain.require(interpreter.decided)
    return status_of(plain, value), plain.filled(gradient)


def _box(structure: Structure, data: list[Any], centre: Array, radius: Array, computed: list[Array]) -> Any:
    interpreter = Balls()
    value, gradient, *balls = interpreter.call(structure.linearised.expansion, *data, Ball(centre, radius))
    coefficients = []
    for ball, used in zip(balls, computed, strict=True):
        if isinstance(ball, Ball):
            error = upward(abs(ball.mid - used) + ball.radius)
            coefficients.append(Majorant(upward(abs(used) + error), error))
        else:
            interpreter.require(ball == used)
            coefficients.append(ball)
    return status_of(interpreter, value), interpreter.filled(gradient), coefficients


def slopes(structure: Structure, data: list[Any], theta: Ball, direction: Ball | None = None) -> Any:
    """For each computed coefficient of the Hessian, bound its size over `theta`, and its slope along `direction`.

    By default that is any unit vector, which makes the slope a Lipschitz constant.
    """
    interpreter = Balls()
    direction = direction or Ball(jnp.zeros_like(theta.mid), jnp.ones_like(theta.mid), joint=True)
    value, *rest = interpreter.call(structure.slopes, *data, direction, theta)
    count = len(rest) - structure.linearised.sources.count(None)
    tangents = iter(rest[:count])
    coefficients = [
        Majorant(upward(x.magnitude), upward(next(tangents).magnitude)) if isinstance(x, Ball) else x
        for x in rest[count:]
    ]
    return status_of(interpreter, value), coefficients


def majorant(structure: Structure, data: list[Any], computed: list[Any], v: Array, rounded: Array) -> Array:
    interpreter, linearised = Majorants(rounded), structure.linearised
    arguments = [interpreter.lift(x) if isinstance(x, Ball) else x for x in data]
    (result,) = interpreter.call(linearised.product, *linearised.coefficients(arguments, computed), Majorant(v))
    return interpreter.filled(result).error

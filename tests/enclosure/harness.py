"""Run a function on balls as the proofs do, and hold the result against the oracle."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core.compiler import AS_WRITTEN
from jbias._enclosure.ball import Ball
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed
from jbias._enclosure.extended import Extended, ExtendedBalls
from jbias._enclosure.interpreter import Unsupported
from jbias._losses.loss import Loss
from jbias._losses.structure import Structure
from jbias._losses.tracing import trace
from tests import oracle

LEAST_RADIUS = 2.0**-1000
SUBNORMAL = 2.0**-1022


@dataclasses.dataclass(frozen=True)
class Case:
    """`function(*operands, *data)` returns an array or a list of them. Only the operands are balls."""

    name: str
    function: Callable
    shapes: tuple = ((8,),)
    data: tuple = ()  # shapes of float arrays that do not depend on the parameters
    benign: tuple = (-2.0, 2.0)  # where the enclosure must succeed, and be tight
    extended: bool = True  # has more than float64's precision in `ExtendedBalls`
    joint: bool = False  # the operands together lie in an ellipsoid
    gradient: bool = False  # enclose the gradient of the results' sum, for the rules that only derivatives use
    definition: Callable | None = None  # of Arb arrays, where JAX's program only approximates the function

    @property
    def size(self):
        return sum(map(math.prod, self.shapes))

    def split_operands(self, vector):
        stops = np.cumsum([0, *map(math.prod, self.shapes)])
        return [vector[stops[i] : stops[i + 1]].reshape(shape) for i, shape in enumerate(self.shapes)]

    def evaluate_definition(self, *inputs, bits=oracle.BITS):
        with oracle.precision(bits), np.errstate(all="ignore"):
            *data, vector = map(oracle.exact, inputs)
            results = self.definition(*self.split_operands(vector), *data)
            flat = np.concatenate([oracle.exact(result).ravel() for result in results])
            return np.array(flat.sum()) if self.gradient else flat

    def flat(self, data, vector):
        results = jax.tree.leaves(self.function(*self.split_operands(vector), *data))
        flat = jnp.concatenate([jnp.ravel(result).astype(float) for result in results])
        return flat.sum() if self.gradient else flat

    def traced(self):
        data = [jax.ShapeDtypeStruct(shape, float) for shape in self.data]
        return trace(self.flat, data, jax.ShapeDtypeStruct((self.size,), float))


class Result(NamedTuple):
    decided: bool
    mid: np.ndarray  # of Arb numbers, since an extended midpoint is not a float
    rad: np.ndarray

    @property
    def accepted(self):
        """The entries about which something is claimed."""
        return self.decided & np.isfinite(self.rad) & np.isfinite(oracle.to_floats(self.mid))


class Kernel:
    """One case, compiled for one arithmetic."""

    def __init__(self, case, arithmetic):
        self.case, self.extended = case, arithmetic is ExtendedBalls
        program, constants = case.traced()
        self.structure = Structure(program, np.dtype(float))
        pairs = zip(constants, program.inputs, strict=False)
        self.constants = [np.array(value, float if var.is_float else var.dtype) for value, var in pairs]
        examples = [*map(np.zeros, case.data), np.zeros(case.size)]
        self.derived = self.structure.gradient if case.gradient else self.structure.value
        flat = lambda *inputs: case.flat(inputs[:-1], inputs[-1])
        self.function = case.evaluate_definition if case.definition else oracle.real_function(flat, *examples)
        self.compiled = jax.jit(self._extended if self.extended else self._plain, compiler_options=AS_WRITTEN)

    def truth(self, data, point):
        function = functools.partial(self.function, *data)
        return oracle.derivatives(function, point)[1] if self.case.gradient else function(point)

    def _plain(self, data, centre, tail, radius):
        interpreter = Balls()
        (ball,) = interpreter.call(self.derived, *data, Ball(centre, radius, self.case.joint))
        return interpreter.decided, ball.mid, jnp.zeros_like(ball.mid), ball.radius

    def _extended(self, data, centre, tail, radius):
        interpreter = ExtendedBalls()
        arguments = [interpreter.lift(x) if isinstance(x, Ball) else x for x in data]
        (number,) = interpreter.call(self.derived, *arguments, Extended(centre, Ball(tail, radius)))
        return interpreter.decided, number.head, number.rest.mid, number.rest.radius

    def check(self, centre, radius=0.0, data=(), tail=0.0, directions=None):
        """Assert that the enclosure holds the true value at the centre and at points on the edge, and return it."""
        centre, radius, tail = np.broadcast_arrays(np.asarray(centre, float), radius, tail * self.extended)
        data = [np.asarray(array, float) for array in data]
        stored = Enclosed(Loss("L", self.structure, [*self.constants, *data])).data
        # A ball's radius must cover its own subnormal numbers, and may not be one.
        covering = np.maximum(radius, LEAST_RADIUS) + 4 * SUBNORMAL
        try:
            decided, head, rest, rad = jax.device_get(self.compiled(stored, centre.copy(), tail.copy(), covering))
        except Unsupported:  # subnormal data has a radius, and so cannot be sorted or cast to integers
            if all(x.rad is None for x in stored if isinstance(x, Ball)):
                raise
            return Result(False, oracle.exact([np.nan]), np.array([np.nan]))
        with oracle.precision(oracle.BITS):
            result = Result(bool(decided), oracle.exact(head) + oracle.exact(rest), rad)
            if result.accepted.any():
                middle = oracle.exact(centre) + oracle.exact(tail)
                for direction in self._directions(radius) if directions is None else directions:
                    point = middle + oracle.exact(radius) * oracle.exact(direction)
                    oracle.assert_holds(result.mid, rad, self.truth(data, point), self.case.name)
        return result

    def _directions(self, radius):
        if not radius.any():
            return [0.0]
        rng = np.random.default_rng(radius.view(np.uint64)[0])
        corner, inside = rng.choice([-1.0, 1.0], radius.size), rng.uniform(-1, 1, radius.size)
        directions = [np.ones(radius.size), -np.ones(radius.size), corner, inside]
        return [0.0, *(map(on_sphere, directions) if self.case.joint else directions)]


def on_sphere(direction):
    return direction / (np.linalg.norm(direction) * (1 + 2.0**-48))


@functools.cache
def kernel(case, arithmetic):
    return Kernel(case, arithmetic)

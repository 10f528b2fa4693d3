"""The programs derived from one traced loss: its value, its gradient, and its Hessian as a linear map."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jbias._core.compiler import AS_WRITTEN
from jbias._core.convolution import convolve_directly
from jbias._core.scatter import scatter_in_order
from jbias._losses.program import Eqn, Program, is_float
from jbias._losses.rewrite import apply, control_flow, evaluate
from jbias._losses.tracing import trace

_LONG_SUMS = {"dot_general", "conv_general_dilated", "reduce_sum", "reduce_window_sum", "cumsum", "scatter-add"}


@dataclasses.dataclass(frozen=True)
class Derived:
    """A program of ours with its own few constants. It takes a list of arrays, then a vector."""

    program: Program
    constants: list[np.ndarray]

    @classmethod
    def of(cls, function: Callable[..., Any], data: Any, parameters: Any) -> "Derived":
        program, constants = trace(function, data, parameters)
        pairs = zip(constants, program.inputs, strict=False)
        return cls(program, [np.array(value, var.dtype) for value, var in pairs])

    def in_floats(self, *arguments: Any) -> list[jax.Array]:
        return _in_floats(apply, self.program, [*self.constants, *arguments])

    def evaluate_as_written(self, *arguments: Any) -> list[jax.Array]:
        """Like `in_floats`, with no more roundings than the interpreters count. Compile it with `AS_WRITTEN`."""
        return _in_floats(apply_as_written, self.program, [*self.constants, *arguments])


def apply_as_written(eqn: Eqn, operands: Sequence[Any]) -> Any:
    """Evaluate one equation, leaving XLA no choice of algorithm that could change what a proof is about."""
    if eqn.name == "conv_general_dilated":
        return convolve_directly(*operands, **eqn.params)
    if eqn.name == "scatter":
        return scatter_in_order(*operands, **eqn.params)
    return apply(eqn, operands)


def _in_floats(apply_equation: Callable[..., Any], program: Program, arguments: Sequence[Any]) -> list[jax.Array]:
    def rule(eqn: Eqn, operands: list[Any]) -> Any:
        if eqn.name in ("scan", "cond"):
            return control_flow(eqn, operands, functools.partial(_in_floats, apply_equation))
        result = apply_equation(eqn, eqn.typed(operands))
        # XLA would merge nested sums into one, which rounds more often than the parts that a proof counts.
        return jax.lax.optimization_barrier(result) if eqn.name in _LONG_SUMS else result

    return program.run(arguments, rule)


@dataclasses.dataclass(frozen=True)
class Linearised:
    """H(theta) v = product(coefficients(theta), v). The coefficients are data, or are computed from it and theta."""

    expansion: Derived  # (data, theta) -> value, gradient, computed coefficients
    product: Derived  # (coefficients, v) -> H v
    sources: tuple[int | None, ...]  # for each coefficient, its place in the data, or None if it is computed

    def coefficients(self, data: Sequence[Any], computed: Sequence[Any]) -> list[Any]:
        remaining = iter(computed)
        return [next(remaining) if source is None else data[source] for source in self.sources]


class Structure:
    """What all losses with one program share. Derived programs and compiled kernels are made on first use."""

    def __init__(self, program: Program, dtype: np.dtype) -> None:
        self.program, self.dtype = program, dtype
        *self.data_shapes, self.vector_shape = (
            jax.ShapeDtypeStruct(var.shape, dtype if is_float(var.dtype) else var.dtype) for var in program.inputs
        )
        self.size: int = self.vector_shape.shape[0]
        self._kernels: dict[Any, Callable[..., Any]] = {}

    def loss(self, data: Sequence[Any], theta: jax.Array, recompute: bool = True) -> jax.Array:
        return evaluate(self.program, [*data, theta], self.dtype, recompute)[0]

    def kernel(self, function: Callable[..., Any], as_written: bool = False) -> Callable[..., Any]:
        """Return `function(self, ...)` under `jit`. With `as_written`, XLA may not regroup its arithmetic."""
        if (key := (function, as_written)) not in self._kernels:
            options = AS_WRITTEN if as_written else None
            self._kernels[key] = jax.jit(functools.partial(function, self), compiler_options=options)
        return self._kernels[key]

    @functools.cached_property
    def value(self) -> Derived:
        return Derived.of(self.loss, self.data_shapes, self.vector_shape)

    @functools.cached_property
    def gradient(self) -> Derived:
        return Derived.of(jax.grad(self.loss, 1), self.data_shapes, self.vector_shape)

    @functools.cached_property
    def linearised(self) -> Linearised:
        found: dict[str, Any] = {}

        def expand(data: list[jax.Array], theta: jax.Array) -> list[jax.Array]:
            # Nothing is recomputed, so that the product is only sums of coefficients times v.
            both = jax.value_and_grad(lambda x: self.loss(data, x, recompute=False))
            gradient, product, value = jax.linearize(lambda x: both(x)[::-1], theta, has_aux=True)
            leaves, found["layout"] = jax.tree.flatten(product)
            places = {id(array): place for place, array in enumerate(data)}
            found["sources"] = tuple(places.get(id(leaf)) for leaf in leaves)
            found["shapes"] = [jax.ShapeDtypeStruct(np.shape(leaf), jax.typeof(leaf).dtype) for leaf in leaves]
            return [value, gradient, *(leaf for leaf in leaves if id(leaf) not in places)]

        expansion = Derived.of(expand, self.data_shapes, self.vector_shape)
        product = Derived.of(lambda leaves, v: found["layout"].unflatten(leaves)(v), found["shapes"], self.vector_shape)
        return Linearised(expansion, product, found["sources"])

    @functools.cached_property
    def slopes(self) -> Derived:
        """(data, direction, theta) -> value, the computed float coefficients' derivatives, all computed ones."""

        def differentiate(data: list[jax.Array], pair: tuple[jax.Array, jax.Array]) -> list[jax.Array]:
            direction, theta = pair
            expansion = functools.partial(self.linearised.expansion.in_floats, *data)
            (value, _, *computed), (_, _, *tangents) = jax.jvp(expansion, (theta,), (direction,))
            slopes = [tangent for tangent, x in zip(tangents, computed, strict=True) if is_float(x.dtype)]
            return [value, *slopes, *computed]

        return Derived.of(differentiate, self.data_shapes, (self.vector_shape, self.vector_shape))


@functools.lru_cache(maxsize=64)
def structure_of(program: Program, dtype: np.dtype) -> Structure:
    return Structure(program, dtype)

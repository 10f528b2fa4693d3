"""Run a program in an arithmetic of our own. This file knows the primitives; a subclass knows its numbers."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxprs_in_params

from jbias._enclosure.ball import TINY, Ball
from jbias._losses.program import Eqn, Program, scan
from jbias._losses.structure import Derived, apply_as_written

# Each entry of the result is a copy of one entry of a float operand. The first kind copies no entry twice.
REARRANGEMENTS = {"reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice", "split", "unstack"}
MOVES = REARRANGEMENTS | {
    *("broadcast_in_dim", "concatenate", "stack", "tile", "pad", "gather", "dynamic_update_slice", "select_n")
}

# How many terms each entry of the result adds up, at most.
SUMS: dict[str, Callable[[Eqn], int]] = {
    "reduce_sum": lambda eqn: math.prod(eqn.inputs[0].shape[axis] for axis in eqn.params["axes"]),
    "cumsum": lambda eqn: eqn.inputs[0].shape[eqn.params["axis"]],
    "reduce_window_sum": lambda eqn: math.prod(eqn.params["window_dimensions"]),
    "scatter-add": lambda eqn: (
        1
        + math.prod(
            length
            for axis, length in enumerate(eqn.inputs[1].shape[:-1])
            if axis not in eqn.params["dimension_numbers"].scatter_indices_batching_dims
        )
    ),
}
PRODUCTS: dict[str, Callable[[Eqn], int]] = {
    "mul": lambda eqn: 1,
    "dot_general": lambda eqn: math.prod(eqn.inputs[0].shape[axis] for axis in eqn.params["dimension_numbers"][0][0]),
    "conv_general_dilated": lambda eqn: math.prod(
        eqn.inputs[1].shape[axis] for axis in eqn.params["dimension_numbers"].rhs_spec[1:]
    ),
}


class Unsupported(Exception):
    """The program uses an operation that has no enclosure. The argument names it."""


class Interpreter[Number](abc.ABC):
    """Floats become `Number`s. Integers and Booleans stay arrays, and are exact for as long as `decided` is true."""

    def __init__(self) -> None:
        self.decided = jnp.array(True)

    @abc.abstractmethod
    def lift(self, x: Ball) -> Number: ...

    @abc.abstractmethod
    def filled(self, x: Number) -> Number:
        """Return `x` with every optional array present, as a loop or a branch needs it."""

    @abc.abstractmethod
    def move(self, eqn: Eqn, operation: Callable[..., Any], xs: list[Number]) -> Any:
        """`operation(*arrays, error=False)` moves entries; with `error`, it fills any gap with zero."""

    @abc.abstractmethod
    def negate(self, x: Number) -> Number: ...

    @abc.abstractmethod
    def add(self, eqn: Eqn, a: Number, b: Number) -> Number: ...

    @abc.abstractmethod
    def total(self, eqn: Eqn, operation: Callable[..., Array], terms: int, xs: list[Number]) -> Number: ...

    @abc.abstractmethod
    def product(self, eqn: Eqn, operation: Callable[..., Array], terms: int, a: Number, b: Number) -> Number: ...

    def other(self, eqn: Eqn, operands: list[Any]) -> Any:
        raise Unsupported(eqn.name)

    def call(self, derived: Derived, *arguments: Any) -> list[Any]:
        pairs = zip(derived.constants, derived.program.inputs, strict=False)
        constants = [self.lift(Ball(jnp.asarray(value))) if var.is_float else value for value, var in pairs]
        return self.run(derived.program, [*constants, *arguments])

    def run(self, program: Program, arguments: Sequence[Any]) -> list[Any]:
        return program.run(arguments, self.equation)

    def require(self, condition: Any) -> None:
        self.decided &= jnp.all(condition)

    def equation(self, eqn: Eqn, operands: list[Any]) -> Any:
        name, variables = eqn.name, eqn.inputs + eqn.outputs
        if name in ("scan", "cond"):
            return self._control_flow(eqn, operands)
        if any(jax.dtypes.issubdtype(var.dtype, jnp.complexfloating) for var in variables):
            raise Unsupported(f"{name} of complex numbers")
        if not any(var.is_float for var in variables):
            if "call" in name or "custom" in name or any(True for _ in jaxprs_in_params(eqn.params)):  # it may round
                raise Unsupported(name)
            return apply_as_written(eqn, operands)
        if name == "iota":
            return self.lift(Ball(eqn.bind()))
        xs = [operand for operand, var in zip(operands, eqn.inputs, strict=True) if var.is_float]
        operation = functools.partial(on_floats, eqn, operands)
        if name == "gather" and 0 < abs(eqn.params["fill_value"] or 0) < TINY:
            raise Unsupported("a gather that fills in a subnormal number")
        if name in MOVES:
            return self.move(eqn, operation, xs)
        if name == "convert_element_type" and eqn.inputs[0].is_float and eqn.outputs[0].is_float:
            return xs[0]
        if name == "neg":
            return self.negate(xs[0])
        if name in ("add", "add_any", "sub"):
            return self.add(eqn, xs[0], self.negate(xs[1]) if name == "sub" else xs[1])
        if name in SUMS:
            return self.total(eqn, operation, max(1, SUMS[name](eqn)), xs)
        if name in PRODUCTS and len(xs) == 2:
            return self.product(eqn, operation, max(1, PRODUCTS[name](eqn)), *xs)
        return self.other(eqn, operands)

    def _control_flow(self, eqn: Eqn, operands: list[Any]) -> list[Any]:
        def enter(program: Program, decided: Array, arguments: list[Any]) -> tuple[Array, list[Any]]:
            self.decided = decided
            outputs = self._all_filled(self.run(program, arguments), program.outputs)
            return self.decided, outputs

        if eqn.name == "scan":
            start = eqn.params["num_consts"]
            stop = start + eqn.params["num_carry"]
            operands[start:stop] = self._all_filled(operands[start:stop], eqn.inputs[start:stop])
            self.decided, outputs = scan(eqn, operands, functools.partial(enter, eqn.params["body"]), self.decided)
        else:
            branches = [functools.partial(enter, branch) for branch in eqn.params["branches"]]
            self.decided, outputs = jax.lax.switch(operands[0], branches, self.decided, operands[1:])
        return outputs

    def _all_filled(self, values: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        return [self.filled(x) if var.is_float else x for x, var in zip(values, variables, strict=True)]


def on_floats(eqn: Eqn, operands: list[Any], *arrays: Array, error: bool = False) -> Any:
    """Apply the equation with `arrays` in the places of its float operands."""
    remaining = iter(arrays)
    arguments = [next(remaining) if var.is_float else x for x, var in zip(operands, eqn.inputs, strict=True)]
    if error and eqn.name == "gather" and eqn.params["fill_value"] is not None:
        return eqn.bind(*arguments, fill_value=abs(0 * eqn.params["fill_value"]))
    return apply_as_written(eqn, arguments)

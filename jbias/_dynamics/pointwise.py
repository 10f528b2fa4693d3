"""A normalised loss and its gradient at one point, where the value may only have to say whether it is finite."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jbias._curvature.operator import run
from jbias._losses.loss import Loss
from jbias._losses.program import Eqn, Program, Var
from jbias._losses.rewrite import evaluate
from jbias._losses.structure import Derived, Structure

_ARITHMETIC = {"add", "sub", "neg", "mul", "reduce_sum", "dot_general", "reshape", "squeeze", "broadcast_in_dim"}
# Each is finite exactly where the costly function that it stands for is.
_STAND_INS: dict[str, Callable[..., jax.Array]] = {
    "softplus": lambda x, sign: jax.lax.max(sign * x, jnp.zeros_like(x)),
    "logaddexp": jnp.maximum,
    "sin": lambda x, **_: 0 * x,
    "cos": lambda x, **_: 0 * x,
    "log": lambda x, **_: jnp.where(x > 0, 0 * x, jnp.nan),
    "log1p": lambda x, **_: jnp.where(x > -1, 0 * x, jnp.nan),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Function:
    """A normalised function of one vector, as an argument of `jit`: its structure is static and its data is not."""

    structure: Structure = dataclasses.field(metadata={"static": True})
    data: list[Any]

    @classmethod
    def of(cls, loss: Loss) -> "Function":
        return cls(loss.structure, loss.data)

    def __call__(self, y: jax.Array) -> jax.Array:
        return self.structure.loss(self.data, y)

    def value_and_gradient(self, y: jax.Array, exact: bool = False) -> list[jax.Array]:
        """Unless `exact`, the value says only whether the loss is finite. That can save two thirds of the time."""
        both = derived(self.structure, exact)
        return run(both.program, [*both.constants, *self.data, y])

    def slope(self, y: jax.Array) -> jax.Array:
        return -self.value_and_gradient(y)[1]


@functools.lru_cache(maxsize=64)
def derived(structure: Structure, exact: bool) -> Derived:
    """The program of `Function.value_and_gradient`."""
    return Derived.of(functools.partial(_both, structure, exact), structure.data_shapes, structure.vector_shape)


def _both(structure: Structure, exact: bool, data: Sequence[Any], theta: jax.Array) -> tuple[jax.Array, jax.Array]:
    value, gradient = jax.value_and_grad(structure.loss, 1)(data, theta)
    if exact or not (replaced := _replaceable(structure.program)):
        return value, gradient

    def rule(eqn: Eqn, operands: list[Any]) -> Any:
        if eqn.outputs[0] in replaced:
            return _STAND_INS[eqn.name](*operands, **eqn.params)
        return evaluate(Program(eqn.inputs, (eqn,), eqn.outputs), operands, structure.dtype)

    return structure.program.run([*data, theta], rule)[0], gradient


def _replaceable(program: Program) -> set[Var]:
    """The results of costly functions that reach the loss through sums and products only, never as a divisor."""
    needed: set[Var] = set()
    for eqn in reversed(program.eqns):
        if not needed.isdisjoint(eqn.outputs) or eqn.name not in (*_ARITHMETIC, "div"):
            needed.update(eqn.inputs)
        elif eqn.name == "div":
            needed.add(eqn.inputs[1])
    return {eqn.outputs[0] for eqn in program.eqns if eqn.name in _STAND_INS and eqn.outputs[0].is_float} - needed

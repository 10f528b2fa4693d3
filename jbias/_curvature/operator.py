"""The Hessian as a map v -> H v, with everything that does not depend on v computed once."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core.checks import is_traced
from jbias._curvature.hessian import block_width, by_blocks, unit_vectors
from jbias._curvature.layout import Plan, plan
from jbias._losses.loss import Loss
from jbias._losses.overrides import CUSTOM_RULE
from jbias._losses.program import Eqn, Program, Var
from jbias._losses.rewrite import apply, control_flow
from jbias._losses.sources import find_source
from jbias._losses.structure import Derived, Structure

Arrange = Callable[[jax.Array], jax.Array] | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hessian:
    """A pytree, so that a kernel which takes it is compiled once for each structure."""

    structure: Structure = dataclasses.field(metadata={"static": True})
    held: list[jax.Array]

    @property
    def size(self) -> int:
        return self.structure.size

    @property
    def dtype(self) -> Any:
        return self.structure.dtype

    def __call__(self, v: jax.Array) -> jax.Array:
        return _stages(self.structure).multiply(self.held, v)

    def matrix(self) -> Any:
        """All of H: in NumPy, unless it is being traced."""
        return by_blocks(functools.partial(_columns, self), self.size, block_width(_stages(self.structure).second))


@jax.jit
def _columns(hessian: Hessian, start: jax.Array) -> jax.Array:
    return jax.vmap(hessian)(unit_vectors(_stages(hessian.structure).second, start, hessian.dtype))


def hessian_at(loss: Loss, theta: Any) -> Hessian:
    computed = iter(loss.structure.kernel(_hold)(loss.data, theta))
    places = _stages(loss.structure).places
    return Hessian(loss.structure, [next(computed) if place is None else loss.data[place] for place in places])


def check_symmetry(loss: Loss, hessian: Hessian) -> None:
    """Raise if a custom derivative rule makes the Jacobian of `jax.grad` asymmetric, so that it is no Hessian."""
    rules = [eqn for eqn in loss.structure.program.walk() if eqn.name == CUSTOM_RULE]
    if not rules or loss.origin is None:
        return
    location = find_source(loss.origin.reader.call_stacks[rules[0].outputs[0]]).location

    def raise_unless(is_symmetric: Any) -> None:
        if not np.all(is_symmetric):
            raise ValueError(
                f"A custom derivative rule ({location}) makes jax.grad of {loss.name} the gradient of no function: "
                "its Jacobian is not symmetric, so there is no Hessian. Write the loss without that rule."
            )

    is_symmetric = _is_symmetric(hessian)
    if is_traced(is_symmetric):
        jax.debug.callback(raise_unless, is_symmetric)
    else:
        raise_unless(is_symmetric)


@jax.jit
def _is_symmetric(hessian: Hessian) -> jax.Array:
    u, v = jax.random.normal(jax.random.key(0), (2, hessian.size), hessian.dtype)
    left, right = u * hessian(v), v * hessian(u)
    tolerance = 10 * jnp.finfo(hessian.dtype).eps ** 0.5 * (jnp.linalg.norm(left) + jnp.linalg.norm(right))
    return ~(abs(jnp.sum(left - right)) > tolerance)  # a NaN is reported by the caller


def _hold(structure: Structure, data: Sequence[Any], theta: jax.Array) -> list[jax.Array]:
    return _stages(structure).hold(data, theta)


def run(program: Program, arguments: Sequence[Any]) -> list[jax.Array]:
    """Evaluate a derived program in layouts that are fast inside a loop. Proofs use `Derived.in_floats`."""
    return program.run(arguments, _rule)


def _rule(eqn: Eqn, operands: list[Any]) -> Any:
    if eqn.name in ("scan", "cond"):
        return control_flow(eqn, operands, run)
    if faster := plan(eqn, (False, False)):
        return faster.combine(*map(_arranged, faster[:2], eqn.typed(operands)))
    return apply(eqn, eqn.typed(operands))


def _arranged(arrange: Arrange, x: Any) -> jax.Array:
    return arrange(x) if arrange else x


class _Stages:
    """The program of H v in two stages: what theta fixes, and what takes v and the arrays held from the first.

    A loop that v reaches is all in the second stage, so a loss over chunks holds nothing but its data.
    """

    def __init__(self, structure: Structure) -> None:
        def product(fixed: tuple[Any, jax.Array], v: jax.Array) -> jax.Array:
            return jax.jvp(functools.partial(jax.grad(structure.loss, 1), fixed[0]), (fixed[1],), (v,))[1]

        derived = Derived.of(product, (structure.data_shapes, structure.vector_shape), structure.vector_shape)
        program, self.constants = derived.program, derived.constants
        self.slots: dict[Var, tuple[Var, Arrange]] = {}  # each input of the second stage, and how it is made
        self.plans: dict[tuple[Var, ...], Plan] = {}
        broadcasts = {eqn.outputs[0]: eqn for eqn in program.eqns if eqn.name == "broadcast_in_dim" and not eqn.varies}
        eqns: list[Eqn] = []

        def fetch(var: Var, arrange: Arrange = None) -> Var:
            if var.varies:
                return var
            if arrange:
                self.slots[slot := var._replace(id=-1 - len(self.slots))] = var, arrange
                return slot
            if var in broadcasts:  # it costs less to make again than to read
                eqns.append(broadcasts[var]._replace(inputs=tuple(map(fetch, broadcasts[var].inputs))))
            else:
                self.slots[var] = var, None
            return var

        for eqn in (eqn for eqn in program.eqns if eqn.varies):
            if faster := plan(eqn, tuple(not var.varies for var in eqn.inputs)):
                inputs = tuple(map(fetch, eqn.inputs, faster[:2]))
                left, right = (way if var.varies else None for var, way in zip(eqn.inputs, faster[:2], strict=True))
                self.plans[eqn.outputs] = Plan(left, right, faster.combine)
            else:
                inputs = tuple(map(fetch, eqn.inputs))
            eqns.append(eqn._replace(inputs=inputs))
        outputs = tuple(map(fetch, program.outputs))
        self.second = Program((*self.slots, program.inputs[-1]), tuple(eqns), outputs)
        sources = tuple(var for var, _ in self.slots.values())
        self.first = Program(program.inputs[:-1], tuple(eqn for eqn in program.eqns if not eqn.varies), sources)
        data = {var: place for place, var in enumerate(program.inputs[len(self.constants) : -2])}
        self.places = [None if arrange else data.get(var) for var, arrange in self.slots.values()]  # no data is copied

    def hold(self, data: Sequence[Any], theta: jax.Array) -> list[jax.Array]:
        rows = zip(self.slots.values(), run(self.first, [*self.constants, *data, theta]), self.places, strict=True)
        return [jnp.asarray(_arranged(arrange, x)) for (_, arrange), x, place in rows if place is None]

    def multiply(self, held: Sequence[Any], v: jax.Array) -> jax.Array:
        def rule(eqn: Eqn, operands: list[Any]) -> Any:
            faster = self.plans.get(eqn.outputs)
            return faster.combine(*map(_arranged, faster[:2], eqn.typed(operands))) if faster else _rule(eqn, operands)

        return self.second.run([*held, v], rule)[0]


_stages = functools.lru_cache(maxsize=64)(_Stages)

"""A traced function as a flat list of equations that holds no data, so that equal structures compare equal."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive


class Var(NamedTuple):
    id: int
    shape: tuple[int, ...]
    dtype: Any
    varies: bool  # may depend on the parameters

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)


class Eqn(NamedTuple):
    """One operation. `scan` takes (constants, carry, sequences) and `cond` takes (index, operands)."""

    name: str
    primitive: Primitive | None
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    options: tuple[tuple[str, Any], ...]
    dtypes: tuple[Any, ...]  # of the operands as they were traced, before casts between floats were dropped

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.options)

    @property
    def varies(self) -> bool:
        return any(var.varies for var in self.inputs)

    def typed(self, operands: Sequence[Any]) -> list[Any]:
        """Put back the casts that were dropped. They matter round an operation that fixes its own float type."""
        return [x.astype(t) if is_float(t) and x.dtype != t else x for x, t in zip(operands, self.dtypes, strict=True)]

    def bind(self, *operands: Any, **changes: Any) -> Any:
        assert self.primitive is not None
        return self.primitive.bind(*operands, **(self.params | changes))


@dataclasses.dataclass(frozen=True)
class Program:
    inputs: tuple[Var, ...]
    eqns: tuple[Eqn, ...]
    outputs: tuple[Var, ...]

    @property
    def inner(self) -> list["Program"]:
        """The bodies of its loops, and its branches."""
        parts = (part for eqn in self.eqns for part in (eqn.params.get("body"), *eqn.params.get("branches", ())))
        return [part for part in parts if isinstance(part, Program)]

    def walk(self) -> Iterator[Eqn]:
        """Yield the equations of this program and of those inside it."""
        yield from self.eqns
        for part in self.inner:
            yield from part.walk()

    def uses(self, name: str) -> bool:
        """Whether this program, or one inside it, has an equation of this name."""
        return any(eqn.name == name for eqn in self.walk())

    def run(self, arguments: Sequence[Any], rule: Callable[[Eqn, list[Any]], Any]) -> list[Any]:
        """Evaluate with `rule(eqn, operands)`, which returns one value or a list of them."""
        values = {var.id: value for var, value in zip(self.inputs, arguments, strict=True)}
        for eqn in self.eqns:
            result = rule(eqn, [values[var.id] for var in eqn.inputs])
            results = result if type(result) in (list, tuple) else [result]
            values.update((var.id, value) for var, value in zip(eqn.outputs, results, strict=True))
        return [values[var.id] for var in self.outputs]


def is_float(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jnp.floating)


def needed(eqns: Sequence[Eqn], outputs: Iterable[Var]) -> tuple[tuple[Eqn, ...], set[Var]]:
    """Return the equations that the outputs depend on, and the variables that those take from outside."""
    live = set(outputs)
    kept = []
    for eqn in reversed(eqns):
        if not live.isdisjoint(eqn.outputs):
            kept.append(eqn)
            live.difference_update(eqn.outputs)
            live.update(eqn.inputs)
    return tuple(reversed(kept)), live


def scan(eqn: Eqn, operands: list[Any], step: Callable[[Any, list[Any]], tuple[Any, list[Any]]], state: Any) -> Any:
    """Run a `scan` equation. `step(state, arguments)` evaluates the body and returns a new state and its outputs."""
    params = eqn.params
    start, count = params["num_consts"], params["num_carry"]

    def body(carried: Any, slices: list[Any]) -> Any:
        new_state, outputs = step(carried[0], [*operands[:start], *carried[1], *slices])
        return (new_state, outputs[:count]), outputs[count:]

    first, sequences = (state, operands[start : start + count]), operands[start + count :]
    (state, carry), stacked = jax.lax.scan(body, first, sequences, params["length"], params["reverse"])
    return state, [*carry, *stacked]

"""Compare part of a traced loss with a function of JAX's library, operation by operation and constant by constant."""

import contextvars
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbias._losses.program import Eqn, Program, Var

Read = Callable[[Any], tuple[Program, list[Any]]]
Axes = tuple[int | None, ...]  # for each axis of a variable, the result's axis that it runs along; None for length 1

IS_READING_BODY = contextvars.ContextVar("is_reading_body", default=False)  # library functions then stay as written


class Graph(NamedTuple):
    makers: Mapping[Var, Eqn]
    constants: Mapping[Var, Any]


class Body(NamedTuple):
    program: Program
    constants: list[Any]

    @property
    def graph(self) -> Graph:
        makers = {var: eqn for eqn in self.program.eqns for var in eqn.outputs}
        return Graph(makers, dict(zip(self.program.inputs, self.constants, strict=False)))

    @property
    def arguments(self) -> tuple[Var, ...]:
        return self.program.inputs[len(self.constants) :]


class Operand(NamedTuple):
    var: Var
    axes: Axes


def read_body(read: Read, jaxpr: Any) -> Body:
    token = IS_READING_BODY.set(True)
    try:
        return Body(*read(jaxpr))
    finally:
        IS_READING_BODY.reset(token)


def get_call_jaxpr(eqn: Any) -> Any:
    return eqn.params["jaxpr" if eqn.primitive.name == "jit" else "call_jaxpr"]


def _list_x64_settings(*dtypes: Any) -> list[bool]:
    """Code in 32 bits can be traced under either setting, and its integers and literals then differ."""
    return [True] if any(dtype.itemsize == 8 for dtype in dtypes) else [False, True]


@functools.lru_cache(maxsize=256)
def _trace_function(function: Callable[..., Any], types: tuple[jax.ShapeDtypeStruct, ...], x64: bool) -> Any:
    with jax.enable_x64(x64):
        return jax.make_jaxpr(function)(*types)


@functools.lru_cache(maxsize=256)
def _read_scalar_template(read: Read, function: Callable[..., Any], arity: int, dtype: Any, x64: bool) -> Body | None:
    """Return None unless the function of scalars computes only scalars, so that all its operations are elementwise."""
    body = read_body(read, _trace_function(function, (jax.ShapeDtypeStruct((), dtype),) * arity, x64))
    return None if any(var.shape for eqn in body.program.eqns for var in eqn.inputs + eqn.outputs) else body


def match_elementwise(
    read: Read, function: Callable[..., Any], arity: int, dtype: Any, graph: Graph, result: Var
) -> list[Operand] | None:
    """Return operands such that each entry of `result` is `function` of their entries, or None.

    Broadcasts and transposes, which `vmap` and operands of other shapes insert, may be anywhere in the graph.
    """
    for x64 in _list_x64_settings(dtype):
        template = _read_scalar_template(read, function, arity, dtype, x64)
        if template and (operands := _match_template(template, dtype, graph, result)):
            return operands
    return None


def _match_template(template: Body, dtype: Any, graph: Graph, result: Var) -> list[Operand] | None:
    expected_graph, arguments = template.graph, template.arguments
    pending = [(template.program.outputs[0], _make_operand(result, range(len(result.shape))))]
    bindings: dict[Var, Operand] = {}
    visited = set()
    while pending:
        expected, actual = pending.pop()
        expected, actual = _skip_moves(expected_graph, Operand(expected, ())).var, _skip_moves(graph, actual)
        if (expected, actual) in visited:
            continue
        visited.add((expected, actual))
        if expected in arguments:
            bound = bindings.setdefault(expected, actual)
            if bound != actual and not _are_equal_scalars(graph, bound.var, graph, actual.var, np.float64):
                return None
        elif expected in expected_graph.constants:
            if not _are_equal_scalars(expected_graph, expected, graph, actual.var, dtype):
                return None
        else:
            expected_eqn, eqn = expected_graph.makers[expected], graph.makers.get(actual.var)
            if eqn is None or _get_signature(eqn, actual.var) != _get_signature(expected_eqn, expected):
                return None
            pairs = zip(expected_eqn.inputs, eqn.inputs, strict=True)
            pending += [(left, _make_operand(right, actual.axes if right.shape else ())) for left, right in pairs]
    return [bindings[var] for var in arguments]


def _get_signature(eqn: Eqn, output: Var) -> tuple[Any, ...]:
    return eqn.name, eqn.primitive, eqn.options, eqn.dtypes, eqn.outputs.index(output)


def _make_operand(var: Var, axes: Sequence[int | None]) -> Operand:
    return Operand(var, tuple(None if length == 1 else axis for length, axis in zip(var.shape, axes, strict=True)))


def _skip_moves(graph: Graph, operand: Operand) -> Operand:
    while (eqn := graph.makers.get(operand.var)) and eqn.name in ("broadcast_in_dim", "transpose"):
        is_broadcast = eqn.name == "broadcast_in_dim"
        positions = eqn.params["broadcast_dimensions"] if is_broadcast else np.argsort(eqn.params["permutation"])
        operand = _make_operand(eqn.inputs[0], [operand.axes[position] for position in positions])
    return operand


def _are_equal_scalars(first_graph: Graph, first: Var, second_graph: Graph, second: Var, dtype: Any) -> bool:
    """Floats are compared as `dtype` stores them."""
    values = first_graph.constants.get(first), second_graph.constants.get(second)
    if first.shape or second.shape or first.is_float != second.is_float:
        return False
    return _are_equal_arrays(*values, dtype if first.is_float else None)


def _are_equal_arrays(first: Any, second: Any, dtype: Any = None) -> bool:
    if any(value is None or isinstance(value, jax.core.Tracer) for value in (first, second)):
        return False
    with np.errstate(over="ignore"):
        first, second = np.asarray(first, dtype), np.asarray(second, dtype)
    return np.array_equal(first, second, equal_nan=True) and np.array_equal(np.signbit(first), np.signbit(second))


def match_call(
    read: Read, function: Callable[..., Any], arity: int, eqn: Any, graph: Graph, inputs: Sequence[Var]
) -> bool:
    """Whether the call `eqn` is the one that `function` makes of its last `arity` operands, with the same body."""
    avals = [atom.aval for atom in eqn.invars[-arity:]]
    types = tuple(jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in avals)
    for x64 in _list_x64_settings(*(aval.dtype for aval in avals)):
        try:
            template = _trace_function(function, types, x64)
        except (TypeError, ValueError):  # `function` does not take operands of these shapes
            return False
        call, stored = template.eqns[-1], dict(zip(template.constvars, template.consts, strict=True))
        if call.primitive != eqn.primitive or len(call.invars) != len(inputs):
            return False
        if (list(call.invars[-arity:]), list(call.outvars)) != (list(template.invars), list(template.outvars)):
            return False
        if [var.aval.shape for var in call.outvars] != [var.aval.shape for var in eqn.outvars]:
            return False
        expected, body = (read_body(read, get_call_jaxpr(x)) for x in (call, eqn))
        pairs = [
            *zip(expected.constants, body.constants, strict=False),
            *zip(map(stored.get, call.invars[:-arity]), map(graph.constants.get, inputs), strict=False),
        ]
        is_same_program = expected.program == body.program and len(expected.constants) == len(body.constants)
        if is_same_program and all(_are_equal_arrays(*pair) for pair in pairs):
            return True
    return False

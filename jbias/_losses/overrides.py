"""What makes `jax.grad` differ from the derivative of a loss's values: `stop_gradient`, and custom derivative rules.

A proof concerns the values, and drops both. An estimate describes training, so it keeps both and follows `jax.grad`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jbias._core.compat import bypass_trace_caches, create_cache_key
from jbias._losses.program import Eqn, Program, Var, is_float
from jbias._losses.rewrite import evaluate
from jbias._losses.shifts import free_shifts
from jbias._losses.tracing import JaxprReader, Site, extend_site

CUSTOM_RULE = "custom_rule"
BLOCKED_GRADIENT = "blocked_gradient"  # unlike an equation named stop_gradient, `evaluate` does not drop it


def keep_stop_gradients(program: Program) -> Program:
    """Rename each `stop_gradient` that changes a derivative. One on the shift of a softmax does not."""
    if not program.uses("stop_gradient"):
        return program
    shifts, eqns = free_shifts(program), []
    for eqn in program.eqns:
        if eqn.name in ("broadcast_in_dim", "reshape", "squeeze", "stop_gradient") and eqn.inputs[0] in shifts:
            shifts.add(eqn.outputs[0])
        elif eqn.name == "stop_gradient" and eqn.varies:
            eqn = eqn._replace(name=BLOCKED_GRADIENT)
        elif eqn.name in ("scan", "cond", CUSTOM_RULE):
            eqn = eqn._replace(options=tuple((key, _keep_in_option(value)) for key, value in eqn.options))
        eqns.append(eqn)
    return dataclasses.replace(program, eqns=tuple(eqns))


def _keep_in_option(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_keep_in_option, value))
    return keep_stop_gradients(value) if isinstance(value, Program) else value


def read_custom_rule(reader: JaxprReader, eqn: Any, inputs: list[Var], site: Site, dtype: Any) -> list[Var]:
    """Read a `custom_jvp_call` or a `custom_vjp_call` as one equation that holds its value and its rule as programs."""
    active = [index for index, var in enumerate(inputs) if var.varies and var.is_float]
    is_forward = eqn.primitive.name == "custom_jvp_call"
    is_float_output = [is_float(var.aval.dtype) for var in eqn.outvars]

    def call(operands: Sequence[Any], *primals: Any) -> tuple[list[Any], list[Any]]:
        arguments = list(operands)
        for index, primal in zip(active, primals, strict=True):
            arguments[index] = primal
        outputs = eqn.primitive.bind(*arguments, **eqn.primitive.get_bind_params(eqn.params))
        return [y for y, flag in zip(outputs, is_float_output, strict=True) if flag], outputs

    def apply_rule(operands: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        function, primals = functools.partial(call, operands), [operands[index] for index in active]
        if is_forward:
            _, tangents, outputs = jax.jvp(function, primals, list(seeds), has_aux=True)
            return [*outputs, *tangents]
        _, pull_back, outputs = jax.vjp(function, *primals, has_aux=True)
        return [*outputs, *pull_back(list(seeds))]

    avals = [atom.aval for atom in eqn.invars]
    output_avals = [var.aval for var, flag in zip(eqn.outvars, is_float_output, strict=True) if flag]
    seed_avals = [avals[index] for index in active] if is_forward else output_avals
    primals, seeds = ([reader.new(aval, True) for aval in group] for group in ([avals[i] for i in active], seed_avals))
    operands = [primals[active.index(index)] if index in active else var for index, var in enumerate(inputs)]
    value = reader.block(eqn.params["call_jaxpr"], operands, extend_site(site, 0))[0]
    with bypass_trace_caches(create_cache_key()):  # the user's rule runs only now
        rule = reader.block(jax.make_jaxpr(apply_rule)(avals, seed_avals), [*operands, *seeds])[0]
    captured = sorted({*value.inputs, *rule.inputs}.difference(primals, seeds))
    branches = (
        Program((*captured, *primals), value.eqns, value.outputs),
        Program((*captured, *primals, *seeds), rule.eqns, rule.outputs),
    )
    operands = [*captured, *(inputs[index] for index in active)]
    params = {"branches": branches, "captured_count": len(captured)}
    primitive = _CustomRule(is_forward, dtype)
    dtypes = tuple(var.dtype for var in operands)
    return reader.append(CUSTOM_RULE, primitive, operands, dtypes, [var.aval for var in eqn.outvars], params)


@dataclasses.dataclass(frozen=True)
class _CustomRule:
    """Stands in for a primitive. The rule's program returns the results, and then their tangents or the cotangents."""

    is_forward: bool
    dtype: Any

    def bind(self, *operands: Any, branches: tuple[Program, Program], captured_count: int) -> list[Any]:
        value, rule = branches
        count, is_float_output = len(value.outputs), [var.is_float for var in value.outputs]
        run: Callable[..., list[Any]] = lambda program, *inputs: evaluate(program, jax.tree.leaves(inputs), self.dtype)
        compute_value = lambda captured, primals: run(value, captured, primals)

        def push_forward(arguments: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
            results = run(rule, arguments, tangents[1])
            float_tangents = iter(results[count:])
            zero = lambda y: jax.numpy.zeros_like(y, jax.dtypes.float0)
            pairs = zip(results, is_float_output, strict=False)
            return results[:count], [next(float_tangents) if flag else zero(y) for y, flag in pairs]

        def run_forward(*arguments: Any) -> tuple[list[Any], Any]:
            zeros = [jax.numpy.zeros(var.shape, self.dtype) for var in value.outputs if var.is_float]
            return run(rule, arguments, zeros)[:count], arguments

        def pull_back(arguments: Any, cotangents: Any) -> tuple[None, list[Any]]:
            seeds = [cotangent for cotangent, flag in zip(cotangents, is_float_output, strict=True) if flag]
            return None, run(rule, arguments, seeds)[count:]

        function: Any = (jax.custom_jvp if self.is_forward else jax.custom_vjp)(compute_value)
        _ = function.defjvp(push_forward) if self.is_forward else function.defvjp(run_forward, pull_back)
        return function(list(operands[:captured_count]), list(operands[captured_count:]))


def find_blocked_gradients(program: Program) -> list[Eqn]:
    return [eqn for eqn in keep_stop_gradients(program).walk() if eqn.name == BLOCKED_GRADIENT]

"""Evaluate a raw jaxpr with each float an Arb number. Casts between float types and `stop_gradient` are identities."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from tests.oracle.numbers import BITS, exact, precision
from tests.oracle.primitives import RULES, by_position

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def real_function(function, *examples):
    """Trace a function of arrays shaped like `examples`. The result takes floats or Arb numbers in their places."""
    jaxpr = jax.make_jaxpr(lambda *inputs: function(*inputs))(*examples)

    def evaluate(*arguments, bits=BITS):
        with precision(bits):
            (result,) = _run(jaxpr, list(map(_read, arguments)))
        return result

    return evaluate


def _read(value):
    value = np.asarray(value)
    return exact(value) if value.dtype == object or jnp.issubdtype(value.dtype, jnp.floating) else value


def _run(jaxpr, arguments):
    values = dict(zip(jaxpr.constvars, map(_read, jaxpr.consts), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))
    lookup = lambda atom: _read(atom.val) if isinstance(atom, Literal) else values[atom]
    for eqn in jaxpr.eqns:
        with np.errstate(all="ignore"):
            results = _equation(eqn, list(map(lookup, eqn.invars)))
        for var, result in zip(eqn.outvars, results if eqn.primitive.multiple_results else [results], strict=True):
            is_float = jnp.issubdtype(var.aval.dtype, jnp.floating)
            result = exact(result) if is_float else np.asarray(result).astype(var.aval.dtype)
            values[var] = np.broadcast_to(result, var.aval.shape)
    return list(map(lookup, jaxpr.outvars))


def _equation(eqn, operands):
    name, params = eqn.primitive.name, eqn.params
    if name in _CALLS:
        return _run(params[_CALLS[name]], operands)
    if name == "cond":
        return _run(params["branches"][int(operands[0])], operands[1:])
    if name == "scan":
        return _scan(params, operands)
    if name in RULES and (name in _ANY_TYPE or any(x.dtype == object for x in operands)):
        return RULES[name](*operands, **params)
    if name in _COPIES:
        return by_position(eqn.primitive, operands, params)
    if any(x.dtype == object for x in operands):
        raise NotImplementedError(f"The oracle has no rule for {name}.")
    return eqn.primitive.bind(*operands, **params)


_COPIES = {"gather", "pad", "dynamic_slice", "dynamic_update_slice", "scatter", "tile", "split", "stack", "unstack"}
_ANY_TYPE = {"add", "mul", "broadcast_in_dim", "reshape", "squeeze", "concatenate", "select_n"}  # saves compiling


def _scan(params, operands):
    start, count, _ = map(len, params["ft_in"].unpack())
    constants, carry, sequences = operands[:start], operands[start : start + count], operands[start + count :]
    rows = {}
    for step in range(params["length"])[:: -1 if params["reverse"] else 1]:
        outputs = _run(params["jaxpr"], [*constants, *carry, *(x[step, ...] for x in sequences)])
        carry, rows[step] = outputs[:count], outputs[count:]
    return [*carry, *map(np.stack, zip(*(rows[step] for step in sorted(rows)), strict=True))]

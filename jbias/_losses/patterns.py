"""Recognise the idioms of JAX's library while a jaxpr is read, and replace each with the real function it computes."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jbias._losses.library import recognize_library_function
from jbias._losses.matching import IS_READING_BODY
from jbias._losses.options import find_unknown_option
from jbias._losses.program import Program, Var, is_float
from jbias._losses.smooth import LARGEST_POLYGAMMA_ORDER

if TYPE_CHECKING:
    from jbias._losses.tracing import JaxprReader

LARGEST_POWER = 128


def simplify_equation(reader: "JaxprReader", name: str, eqn: Any, inputs: list[Var]) -> list[Var] | None:
    """Return the outputs of the jaxpr equation `eqn` if it matches a pattern, and otherwise None."""
    if option := find_unknown_option(name, eqn):  # no rule has this name, so only plain floats can evaluate it
        return reader.emit(f"{name} with the option {option}", eqn.primitive, inputs, eqn, **eqn.params)
    if (outputs := recognize_library_function(reader, name, eqn, inputs)) is not None:
        return outputs
    if name == "custom_linear_solve" and IS_READING_BODY.get():  # its jaxprs would compare by identity
        lengths = eqn.params["const_lengths"]
        start = lengths.matvec + lengths.vecmat
        operands = [*inputs[start : start + lengths.solve], *inputs[sum(lengths) :]]
        return reader.inline(eqn.params["jaxprs"].solve, operands)
    if name == "polygamma" and (order := reader.scalars.get(inputs[0], math.nan)) in range(LARGEST_POLYGAMMA_ORDER - 2):
        return reader.emit(name, None, inputs[1:], eqn, order=int(order))
    if name == "select_n" and (outputs := _mask_logarithm(reader, eqn, inputs)):
        return outputs
    if name == "custom_jvp_call" and _is_logaddexp(reader, eqn):
        return _emit_logaddexp(reader, eqn, *inputs)
    if name == "pow" and _is_small_half_integer(exponent := reader.scalars.get(inputs[1], math.nan)):
        return reader.emit("power", None, inputs[:1], eqn, exponent=exponent)
    if name == "pow" and not reader.scalars.get(inputs[1], 0.0).is_integer():
        return reader.emit(name, eqn.primitive, inputs, eqn, fractional=True)
    # Log-sum-exp guards against a negative sum, which cannot occur, and an infinite maximum, which is refused.
    if name == "abs" and (total := reader.makers.get(inputs[0])) and total.name == "reduce_sum":
        terms = reader.makers.get(total.inputs[0])
        return inputs if terms and terms.name == "exp" and inputs[0].is_float else None
    if name == "max" and reader.scalars.get(inputs[0]) == -math.inf and _is_maximum(reader, inputs[1]):
        return inputs[1:] if inputs[1].shape == tuple(eqn.outvars[0].aval.shape) else None
    if name == "select_n" and _is_maximum(reader, inputs[-1]) and (test := reader.makers.get(inputs[0])):
        return inputs[-1:] if test.name == "is_finite" and test.inputs == (inputs[-1],) else None
    return None


def _mask_logarithm(reader: "JaxprReader", eqn: Any, inputs: list[Var]) -> list[Var] | None:
    """In where(mask, x log(y), other), as in `xlogy`, y may be outside the logarithm's domain where it is masked."""
    mask, *cases = inputs
    product = reader.makers.get(cases[-1])
    if mask.dtype != bool or len(cases) != 2 or not product or product.name != "mul":
        return None
    logarithm = reader.makers.get(product.inputs[1])
    if not logarithm or logarithm.name not in ("log", "log1p") or logarithm.inputs[0].shape != cases[1].shape:
        return None
    if not logarithm.varies or not product.inputs[0].is_float or IS_READING_BODY.get():
        return None
    operands = [product.inputs[0], logarithm.inputs[0], mask]
    (masked,) = reader.emit("masked_xlog", None, operands, eqn, logarithm=logarithm.name)
    return reader.emit("select_n", eqn.primitive, [mask, cases[0], masked], eqn)


def _emit_logaddexp(reader: "JaxprReader", eqn: Any, a: Var, b: Var) -> list[Var]:
    """softplus(x) and softplus(-x) are kept on one operand, so that they and their derivatives share one exp."""
    if reader.scalars.get(b) != 0 or a.shape != tuple(eqn.outvars[0].aval.shape):
        return reader.emit("logaddexp", None, [a, b], eqn)
    sign = 1
    while a in reader.makers and reader.makers[a].name == "neg":
        a, sign = reader.makers[a].inputs[0], -sign
    return reader.emit("softplus", None, [a], eqn, sign=sign)


def _is_maximum(reader: "JaxprReader", var: Var) -> bool:
    return var.varies and var in reader.makers and reader.makers[var].name == "reduce_max"


def _is_small_half_integer(value: float) -> bool:
    return abs(value) <= LARGEST_POWER and (2 * value).is_integer()


def _is_logaddexp(reader: "JaxprReader", eqn: Any) -> bool:
    """Compare a call's body with that of `jnp.logaddexp`. Its name proves nothing: a user can pick any."""
    body = eqn.params["call_jaxpr"]
    if len(eqn.invars) != 2 or len(eqn.outvars) != 1 or len(body.eqns) > 16:
        return False
    first, second = (atom.aval for atom in eqn.invars)
    if first.dtype != second.dtype or not is_float(first.dtype):
        return False
    if first.shape and second.shape and not _can_broadcast(first.shape, second.shape):
        return False
    return reader.read(body)[0] == _read_logaddexp_body(reader.read, first.shape, second.shape, first.dtype)


def _can_broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return len(first) == len(second) and all(a == b or 1 in (a, b) for a, b in zip(first, second, strict=True))


@functools.lru_cache(maxsize=256)
def _read_logaddexp_body(
    read: Callable[[Any], tuple[Program, list[Any]]], first: tuple[int, ...], second: tuple[int, ...], dtype: Any
) -> Program | None:
    jaxpr = jax.make_jaxpr(jnp.logaddexp)(jax.ShapeDtypeStruct(first, dtype), jax.ShapeDtypeStruct(second, dtype))
    eqn = jaxpr.eqns[-1]
    while eqn.primitive.name == "jit":
        eqn = eqn.params["jaxpr"].eqns[-1]
    program, constants = read(eqn.params["call_jaxpr"])
    return None if constants else program  # programs compare equal whatever their constants are

"""Evaluate a traced loss through a small set of operations, in one float type.

Each rewrite is an identity between real functions, with no rounded constant in it. A kink that depends on the
parameters becomes a comparison and a selection, where an enclosure can see it. What has no rewrite is evaluated as it
is: plain floats can then still give an estimate.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxprs_in_params

from jbias._losses import linalg, smooth
from jbias._losses.library import LIBRARY_FUNCTION, evaluate_library_function
from jbias._losses.options import is_float_dtype
from jbias._losses.patterns import LARGEST_POWER
from jbias._losses.program import Eqn, Program, is_float, scan
from jbias._losses.shifts import free_shifts
from jbias._losses.signed_zeros import find_sign_preserving_variables
from jbias._losses.smooth import exp, expm1, log, log1p, power
from jbias._losses.tracing import MODEL_OUTPUT


def evaluate(
    program: Program, arguments: Sequence[Any], dtype: Any, recompute: bool = True, is_outermost: bool = True
) -> list[Array]:
    """Run a user's program with every float in `dtype`. `recompute` honours `jax.checkpoint` in the body of a loop."""
    shifts = free_shifts(program)

    def rule(eqn: Eqn, operands: list[Any]) -> Any:
        if eqn.outputs[0] in shifts:  # from here on, stop_gradient means "any constant near this value will do"
            return eqn.bind(lax.stop_gradient(operands[0]))
        if eqn.name == "stop_gradient":
            return operands
        if eqn.name == "select_n" and eqn.inputs[0].dtype != bool:  # its values clamp the choice, but not its gradient
            operands[0] = jnp.clip(operands[0], 0, len(operands) - 2)
        if eqn.name == MODEL_OUTPUT:
            return _linear_model(operands[0])
        if eqn.name in ("scan", "cond"):
            run = lambda body, inputs: evaluate(body, inputs, dtype, recompute, is_outermost=False)
            lean = lambda body, inputs: jax.checkpoint(functools.partial(run, body), prevent_cse=False)(inputs)
            return control_flow(eqn, operands, lean if recompute and "checkpoint" in eqn.params else run)
        if any(jax.dtypes.issubdtype(var.dtype, jnp.complexfloating) for var in eqn.inputs + eqn.outputs):
            return _as_traced(eqn, operands, dtype)
        if eqn.name == LIBRARY_FUNCTION:
            return evaluate_library_function(eqn, operands, dtype)
        if eqn.name == "top_k" and eqn.inputs[0].is_float:
            preserving = find_sign_preserving_variables(program, is_outermost)
            return _select_top_k(eqn, operands[0], eqn.inputs[0] in preserving)
        if eqn.inputs and eqn.inputs[0].is_float and (result := _rewritten(eqn, operands)) is not None:
            return result
        if any(True for _ in jaxprs_in_params(eqn.params)) or eqn.name == "bitcast_convert_type":
            return _as_traced(eqn, operands, dtype)
        changes: dict[str, Any] = {key: np.dtype(dtype) for key, value in eqn.options if is_float_dtype(key, value)}
        if eqn.name in ("dot_general", "conv_general_dilated") and eqn.outputs[0].is_float:
            operands = [operand.astype(dtype) for operand in operands]
            changes["precision"] = (lax.Precision.HIGHEST,) * 2
        return _cast_floats(apply(eqn, operands, **changes), dtype)  # a callback fixes the dtype of its result

    return program.run(arguments, rule)


@jax.custom_vjp
def _linear_model(outputs: Array) -> Array:
    """The Hessian is J' (dg) + (dJ)' g, for the loss's gradient g at the outputs. With g = 0 it is Gauss-Newton's."""
    return outputs


_linear_model.defvjp(lambda outputs: (outputs, None), lambda _, g: (g - lax.stop_gradient(g),))


def apply(eqn: Eqn, operands: Sequence[Any], **changes: Any) -> Any:
    """Evaluate one equation as JAX would."""
    if eqn.name in _SCATTERS:
        return _SCATTERS[eqn.name](*operands, **eqn.params)
    return eqn.bind(*operands, **changes)


def control_flow(eqn: Eqn, operands: list[Any], run: Callable[[Program, Sequence[Any]], list[Any]]) -> list[Any]:
    """Evaluate a `scan` or `cond` equation, with `run` for the programs inside it."""
    if eqn.name == "scan":
        return scan(eqn, operands, lambda _, inputs: (None, run(eqn.params["body"], inputs)), None)[1]
    return lax.switch(operands[0], [functools.partial(run, branch) for branch in eqn.params["branches"]], operands[1:])


def _as_traced(eqn: Eqn, operands: list[Any], dtype: Any) -> Any:
    return _cast_floats(eqn.bind(*eqn.typed(operands)), dtype)


def _cast_floats(result: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype) if is_float(x.dtype) and x.dtype != dtype else x, result)


def _rewritten(eqn: Eqn, operands: list[Any]) -> Any:
    # Constants may tie: a maximum of them needs to be continuous only, not smooth.
    larger = _larger if eqn.varies else lax.max
    largest = _largest if eqn.varies else lax.reduce_max
    x, params = operands[0], eqn.params
    match eqn.name:
        case name if name in _FORMULAS:
            return _FORMULAS[name](*operands)
        case "masked_xlog":
            return _multiply_masked_logarithm(*operands, **params)
        case "polygamma" if "order" in params:
            return jnp.broadcast_to(smooth.polygamma(x, **params), eqn.outputs[0].shape)
        case "triangular_solve":
            return linalg.solve_triangular(*operands, **params)
        case "max":
            return larger(*operands)
        case "min":
            return -larger(-x, -operands[1])
        case "abs":
            return larger(-x, x)  # at 0 the derivative is then +1, as JAX's is
        case "clamp":
            return -larger(-larger(operands[1], x), -operands[2])
        case "reduce_max":
            return largest(x, params["axes"])
        case "reduce_min":
            return -largest(-x, params["axes"])
        case "reduce_window_max":
            return _greatest(_windows(x, **params), eqn.varies)
        case "reduce_window_min":
            return -_greatest(_windows(-x, **params), eqn.varies)
        case "argmin":
            return lax.argmax(-x, params["axes"][0], params["index_dtype"])
        case "softplus":
            return smooth.softplus(x, **params)
        case "pow" if not eqn.inputs[1].is_float:
            return _whole_power(*operands)
        case "pow":
            real_power = _raise_positive_base if eqn.inputs[0].varies else _raise_constant_base
            fractional = eqn.inputs[1].varies or "fractional" in params
            return real_power(*operands) if fractional else _fixed_power(x, operands[1], real_power)
        case "power":
            return jnp.broadcast_to(power(x, params["exponent"]), eqn.outputs[0].shape)
        case "integer_pow" if abs(params["y"]) <= LARGEST_POWER:
            return power(x, params["y"])
        case "reduce_prod":
            return _product(_axes_last(x, params["axes"]))
        case "cumlogsumexp":
            return _accumulate_logaddexp(x, **params)
        case "cumprod" | "cummax" | "cummin":
            operations: dict[str, Any] = {"cumprod": lax.mul, "cummax": larger}
            operation = operations.get(eqn.name, lambda a, b: -larger(-a, -b))
            return lax.associative_scan(operation, x, params["reverse"], params["axis"])
        case "sort" if len(operands) == 1:  # ties cannot change the result, but the derivative sorts indices too
            return eqn.bind(x, is_stable=True)
        case "scatter":
            return _overwrite(*operands, **params)
        case "scatter-sub":
            return lax.scatter_add(x, operands[1], -operands[2], **params)
        case "convert_element_type" if params["new_dtype"] == np.dtype(bool):
            return x != 0
    return None


def _larger(a: Array, b: Array) -> Array:
    return jnp.where((a <= b) | (b != b), b, a)  # a NaN on either side is kept


def _largest(x: Array, axes: Sequence[int]) -> Array:
    rows = _axes_last(x, axes)
    return jnp.take_along_axis(rows, jnp.argmax(rows, -1, keepdims=True), -1, mode="clip")[..., 0]


def _greatest(candidates: list[Array], varies: bool) -> Array:
    if not varies or len(candidates) > 64:
        return (_largest if varies else lax.reduce_max)(jnp.stack(candidates), (0,))
    return lax.select_n(jnp.argmax(jnp.stack(candidates), 0), *candidates)  # its gradient needs no scatter


def _axes_last(x: Array, axes: Sequence[int]) -> Array:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return x.transpose(*kept, *axes).reshape(*(x.shape[axis] for axis in kept), math.prod(x.shape[a] for a in axes))


def _product(rows: Array) -> Array:
    if rows.shape[-1] == 0:
        return jnp.ones(rows.shape[:-1], rows.dtype)
    while (half := rows.shape[-1] // 2) > 0:
        rows = jnp.concatenate([rows[..., :half] * rows[..., half : 2 * half], rows[..., 2 * half :]], -1)
    return rows[..., 0]


def _accumulate_logaddexp(x: Array, axis: int, reverse: bool) -> Array:
    """Hillis and Steele's prefix scan: one compiled step, log2(length) levels of rounding, and no exp to underflow."""
    length = x.shape[axis]
    if length < 2:
        return x

    def combine(partial: Array, distance: Array) -> tuple[Array, None]:
        start = distance if reverse else length - distance
        rolled = lax.dynamic_slice_in_dim(jnp.concatenate([partial, partial], axis), start, length, axis)
        index = lax.broadcasted_iota(distance.dtype, x.shape, axis)
        has_partner = index < length - distance if reverse else index >= distance
        return jnp.where(has_partner, smooth.logaddexp(partial, rolled), partial), None

    return lax.scan(combine, x, 1 << jnp.arange((length - 1).bit_length()))[0]


def _select_top_k(eqn: Eqn, x: Array, has_user_zero_signs: bool) -> list[Array]:
    """The values do not depend on the order of ties. The indices do, so ties of zeros of unknown sign are undecided.

    Adding -0.0 changes no float, but gives each entry of a ball a radius.
    """
    if not eqn.varies:
        return eqn.bind(x)
    values = jnp.take_along_axis(x, eqn.bind(x, is_stable=True)[1], eqn.params["axis"], mode="clip")
    return [values, eqn.bind(x if has_user_zero_signs else x + -0.0)[1]]


def _multiply_masked_logarithm(x: Array, y: Array, mask: Array, logarithm: str) -> Array:
    """x log(y) where `mask` is true. Elsewhere y is replaced, so that no derivative is 0 times infinity."""
    return x * getattr(smooth, logarithm)(jnp.where(mask, y, 1))


def _compute_remainder(x: Array, y: Array) -> Array:
    """For any integer q with |x - q |y|| < |y|, the remainder is that difference, moved by |y| to the side of x."""
    modulus = _larger(y, -y)
    quotient = jnp.round(lax.stop_gradient(x * power(modulus, -1)))
    difference = x - quotient * modulus
    side = jnp.where(quotient == 0, 0, difference)  # x = 0 is no jump, so there nothing is compared with 0
    correction = jnp.where((quotient > 0) & (side < 0), modulus, jnp.where((quotient < 0) & (side > 0), -modulus, 0))
    return jnp.where((-modulus < difference) & (difference < modulus), difference + correction, jnp.nan)


def _evaluate_polynomial(x: Array, *coefficients: Array) -> Array:
    result = functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))
    return jnp.broadcast_to(result, jnp.broadcast_shapes(x.shape, result.shape))


def _windows(
    x: Array, window_dimensions: Any, window_strides: Any, padding: Any, base_dilation: Any, window_dilation: Any
) -> list[Array]:
    """Return one array for each place in a pooling window."""
    edges = [(low, high, step - 1) for (low, high), step in zip(padding, base_dilation, strict=True)]
    padded = lax.pad(x, jnp.array(-jnp.inf, x.dtype), edges)
    if window_dimensions == window_strides and max(window_dilation) == 1:  # tiles: the gradient is one stack
        counts = [length // side for length, side in zip(padded.shape, window_dimensions, strict=True)]
        tiles = lax.slice(padded, [0] * x.ndim, np.multiply(counts, window_dimensions).tolist())
        pieces = [tiles.reshape([n for pair in zip(counts, window_dimensions, strict=True) for n in pair])]
        for axis in range(x.ndim):
            pieces = [part for piece in pieces for part in jnp.unstack(piece, axis=axis + 1)]
        return pieces
    spans = np.array(padded.shape) - (np.array(window_dimensions) - 1) * window_dilation
    starts = [np.multiply(offset, window_dilation) for offset in itertools.product(*map(range, window_dimensions))]
    return [lax.slice(padded, s.tolist(), (s + spans).tolist(), window_strides) for s in starts]


def _overwrite(x: Array, indices: Array, updates: Array, **params: Any) -> Array:
    """Scatter positions, not values: where indices repeat, a midpoint and its radius must get the same winner."""
    if updates.size == 0:
        return x
    winner = lax.scatter(jnp.full(x.shape, -1), indices, jnp.arange(updates.size).reshape(updates.shape), **params)
    return jnp.where(winner >= 0, jnp.take(updates.ravel(), winner, mode="clip"), x)


def _raise_positive_base(x: Array, y: Array) -> Array:
    return exp(y * log(x))


def _raise_constant_base(x: Array, y: Array) -> Array:
    """The base is data, so it may be 0. Only there is the exponent compared with 0."""
    is_zero = x == 0
    exponent = jnp.where(is_zero, y, 1)
    at_zero = jnp.where(exponent > 0, 0, jnp.where(exponent == 0, 1, jnp.where(exponent < 0, jnp.inf, jnp.nan)))
    return jnp.where(is_zero, at_zero, _raise_positive_base(jnp.where(is_zero, 1, x), y))


def _fixed_power(x: Array, y: Array, real_power: Callable[[Array, Array], Array]) -> Array:
    """The exponent is data. Where it is a whole number, the base may be zero or negative."""
    floor = jnp.floor(y)
    whole = (y == floor) & (floor > -LARGEST_POWER) & (floor < LARGEST_POWER)
    by_products = _whole_power(x, jnp.where(whole, floor, 0).astype(int))
    return jnp.where(whole, by_products, real_power(jnp.where(whole, 1, x), y))


def _whole_power(x: Array, y: Array) -> Array:
    limits = jnp.iinfo(y.dtype)  # at its ends, an integer type wraps round
    y = jnp.clip(y, max(limits.min, -LARGEST_POWER), min(limits.max, LARGEST_POWER)).astype(int)
    square = jnp.where(y < 0, power(jnp.where(y < 0, x, 1), -1), x)
    result = jnp.where(abs(y) < LARGEST_POWER, jnp.ones_like(square), jnp.nan)
    for bit in range(LARGEST_POWER.bit_length() - 1):
        result = result * jnp.where(abs(y) >> bit & 1 == 1, square, 1)
        square = power(jnp.where(abs(y) >> bit > 1, square, 1), 2)
    return result


def _asinh(x: Array) -> Array:
    # log(x + hypot) cancels for negative x, so use oddness there. Both sides are the same smooth function.
    side = jnp.where(lax.stop_gradient(x) < 0, -1, 1).astype(x.dtype)
    return side * log1p(side * x + power(x, 2) * power(1 + power(1 + power(x, 2), 0.5), -1))


def _log_two(like: Array) -> Array:
    return log(jnp.array(2, like.dtype))


_FORMULAS: dict[str, Callable[..., Array]] = {
    **{name: getattr(smooth, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "erfc")},
    **{name: getattr(smooth, name) for name in ("sin", "cos", "atan", "logaddexp", "lgamma")},
    "digamma": lambda x: smooth.polygamma(x, order=0),
    "cholesky": linalg.factor_cholesky,
    "polynomial": _evaluate_polynomial,
    "rem": _compute_remainder,
    "logistic": smooth.sigmoid,
    "div": lambda a, b: a * power(b, -1),
    "square": lambda x: power(x, 2),
    "sqrt": lambda x: power(x, 0.5),
    "rsqrt": lambda x: power(x, -0.5),
    "sign": lambda x: jnp.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)),
    "cbrt": lambda x: x * exp(-log(power(x, 2)) * power(jnp.array(3, x.dtype), -1)),
    "exp2": lambda x: exp(x * _log_two(x)),
    "log2": lambda x: log(x) * power(_log_two(x), -1),
    "tan": lambda x: smooth.sin(x) * power(smooth.cos(x), -1),
    "sinh": lambda x: 0.5 * (expm1(x) - expm1(-x)),
    "cosh": lambda x: 0.5 * (exp(x) + exp(-x)),
    "asin": lambda x: smooth.atan(x * power((1 - x) * (1 + x), -0.5)),
    "acos": lambda x: 2 * smooth.atan(power((1 - x) * power(1 + x, -1), 0.5)),
    "asinh": _asinh,
    "acosh": lambda x: log(x + power(x - 1, 0.5) * power(x + 1, 0.5)),
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
}
_SCATTERS: dict[str, Callable[..., Array]] = {
    "scatter": lax.scatter,
    "scatter-add": lax.scatter_add,
    "scatter-sub": lax.scatter_sub,
}

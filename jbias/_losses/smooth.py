"""The smooth functions that programs are reduced to, as primitives whose derivatives stay among them.

JAX's own derivative formulas cancel (softplus'' is 0 at 40) and change between versions. These do neither, and each
has an enclosure.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Function = Callable[..., Array]
LARGEST_POLYGAMMA_ORDER = 12  # that has an enclosure


def _primitive(name: str, evaluate: Function, *partials: Function) -> Function:
    """Define an elementwise function of equally shaped arrays from its float value and partial derivatives."""
    primitive = Primitive(f"jbias_{name}")

    def batch(operands: Any, axes: Any, **params: Any) -> tuple[Array, int]:
        size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
        leading = [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True)]
        return primitive.bind(*leading, **params), 0

    def chain(partial: Function) -> Function:
        return lambda tangent, value, *operands, **params: tangent * partial(value, *operands, **params)

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(lambda x, *_, **__: x.update(weak_type=False))
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate, multiple_results=False))
    ad.defjvp2(primitive, *map(chain, partials))
    batching.primitive_batchers[primitive] = batch
    return primitive.bind


def power(x: Array, exponent: float) -> Array:
    """x ** exponent, for a multiple of one half."""
    if exponent == 0:
        return jnp.ones_like(x)
    return x if exponent == 1 else _power(x, exponent=float(exponent))


def logaddexp(a: Array, b: Array) -> Array:
    return _logaddexp(*jnp.broadcast_arrays(a, b))


def float_power(x: Array, exponent: float) -> Array:
    base, count = (x, int(exponent)) if exponent.is_integer() else (lax.sqrt(x), int(2 * exponent))
    return lax.integer_pow(base if count > 0 else 1 / base, abs(count))


def _float_softplus(x: Array, sign: int = 1) -> Array:
    return jnp.maximum(sign * x, 0) + lax.log1p(lax.exp(-abs(x)))


def _float_sigmoid(x: Array, sign: int = 1) -> Array:
    small = lax.exp(-abs(x))
    return jnp.where(sign * x >= 0, 1, small) / (1 + small)


def _float_bell(x: Array) -> Array:
    small = lax.exp(-abs(x))
    return small / (1 + small) ** 2


def _float_polygamma(x: Array, order: int) -> Array:
    return lax.polygamma(jnp.array(order, x.dtype), x) if order else lax.digamma(x)


def _float_normal_tail(x: Array) -> tuple[Array, Array, Array]:
    """Return log Phi(x), phi(x) / Phi(x), and x + phi(x) / Phi(x). Below -4 they come from a continued fraction."""
    is_far, near, far = x < -4, jnp.maximum(x, -4), jnp.maximum(-x, 4)
    excess = functools.reduce(lambda fraction, n: n / (far + fraction), range(40, 0, -1), jnp.zeros_like(x))
    tail = 0.5 * lax.erfc(abs(near) * math.sqrt(0.5))
    ratio = lax.exp(-0.5 * near * near) / (math.sqrt(2 * math.pi) * jnp.where(near > 0, 1 - tail, tail))
    near_logarithm = jnp.where(near > 0, lax.log1p(-tail), lax.log(tail))
    far_logarithm = -0.5 * far * far - lax.log(math.sqrt(2 * math.pi) * (far + excess))
    pairs = (far_logarithm, near_logarithm), (far + excess, ratio), (excess, near + ratio)
    logarithm, ratio, excess = (jnp.where(is_far, *pair) for pair in pairs)
    return logarithm, ratio, excess


def signed(x: Any, sign: int) -> Any:
    return x if sign > 0 else -x


# Each derivative takes the function's value, then its operands.
exp = _primitive("exp", lax.exp, lambda y, x: y)
expm1 = _primitive("expm1", lax.expm1, lambda y, x: exp(x))
log = _primitive("log", lax.log, lambda y, x: power(x, -1))
log1p = _primitive("log1p", lax.log1p, lambda y, x: power(1 + x, -1))
# These two take an optional `sign`, 1 or -1, and are then functions of sign * x.
softplus = _primitive("softplus", _float_softplus, lambda y, x, sign=1: signed(sigmoid(x, sign=sign), sign))
sigmoid: Function = _primitive("sigmoid", _float_sigmoid, lambda y, x, sign=1: signed(bell(x), sign))
bell: Function = _primitive("bell", _float_bell, lambda y, x: -y * tanh(x * 0.5))  # sigmoid(x) sigmoid(-x)
tanh: Function = _primitive("tanh", lax.tanh, lambda y, x: 4 * bell(2 * x))
erf = _primitive("erf", lax.erf, lambda y, x: gauss(x))
erfc = _primitive("erfc", lax.erfc, lambda y, x: -gauss(x))
gauss: Function = _primitive("gauss", lambda x: 2 / math.sqrt(math.pi) * lax.exp(-x * x), lambda y, x: -2 * x * y)
sin = _primitive("sin", lax.sin, lambda y, x: cos(x))
cos: Function = _primitive("cos", lax.cos, lambda y, x: -sin(x))
atan = _primitive("atan", lax.atan, lambda y, x: power(1 + power(x, 2), -1))
lgamma = _primitive("lgamma", lax.lgamma, lambda y, x: polygamma(x, order=0))
polygamma: Function = _primitive("polygamma", _float_polygamma, lambda y, x, order: polygamma(x, order=order + 1))
# log Phi(x), its derivative phi(x) / Phi(x), and x + phi(x) / Phi(x), which would cancel as a sum in the lower tail.
log_ndtr = _primitive("log_ndtr", lambda x: _float_normal_tail(x)[0], lambda y, x: inverse_mills(x))
inverse_mills: Function = _primitive(
    "inverse_mills", lambda x: _float_normal_tail(x)[1], lambda y, x: -y * mills_excess(x)
)
mills_excess: Function = _primitive(
    "mills_excess", lambda x: _float_normal_tail(x)[2], lambda y, x: 1 - y * inverse_mills(x)
)
_power = _primitive("power", float_power, lambda y, x, exponent: exponent * power(x, exponent - 1))
_logaddexp = _primitive("logaddexp", jnp.logaddexp, lambda y, a, b: sigmoid(a - b), lambda y, a, b: sigmoid(b - a))

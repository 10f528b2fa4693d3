"""Elementary functions at a point, from + - * / and sqrt alone, so that no proof rests on a maths library.

Each value is within `ACCURACY` = 2048 U of the truth, relative, plus `TINY`. The docstrings give the crude worst case
in units of U: Horner's rule on n terms loses 2n, times the ratio of the sum of absolute terms to the result.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

ACCURACY = 2.0**-42
LARGEST_ANGLE = 2.0**20

# Each first part has 32 or 33 bits, so that its product with a small integer is exact.
_LOG_TWO = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_HALF_PI = float.fromhex("0x1.921fb544p0"), float.fromhex("0x1.0b4611a626331p-34")
_ERF_SWITCH = 1.25


def horner(x: Array, coefficients: Sequence[float]) -> Array:
    result = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def two_to(k: Array) -> Array:
    """2^k exactly, for whole k from -1022 to 1023."""
    return lax.bitcast_convert_type((k.astype(jnp.int64) + 1023) << 52, jnp.float64)


def exponent_of(x: Array) -> Array:
    """floor(log2 |x|) for a normal number."""
    return (lax.bitcast_convert_type(x, jnp.int64) >> 52 & 2047) - 1023


def _exp_parts(x: Array) -> tuple[Array, Array, Array]:
    """Write x = k log 2 + r with |r| < 0.35; return k, expm1(r) (40 U; 14 terms leave 0.01 U) and exp(x) (25 U)."""
    clipped = jnp.clip(x, -708, 709)
    k = lax.round(clipped * (1 / math.log(2)))
    r = (clipped - k * _LOG_TWO[0]) - k * _LOG_TWO[1]
    small = r * horner(r, [1 / math.factorial(n) for n in range(1, 15)])
    return k, small, jnp.where(x < -708, 0, jnp.where(x > 709, jnp.inf, (1 + small) * two_to(k)))


def exp(x: Array) -> Array:
    return _exp_parts(x)[2]


def expm1(x: Array) -> Array:
    """90 U: the subtraction magnifies the error of exp by at most 3.5."""
    k, small, whole = _exp_parts(x)
    return jnp.where(k == 0, small, whole - 1)


def _log(x: Array, less_one: Array) -> Array:
    """log x = k log 2 + 2 atanh(s), |s| < 0.172. 90 U: 30 for the series, times 3 where the two parts cancel."""
    k = exponent_of(x)
    fraction = lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.int64) - (k << 52), jnp.float64)
    high = fraction > math.sqrt(2)
    excess = jnp.where(high, 0.5 * fraction, fraction) - 1
    near_one = (less_one > -0.29) & (less_one < 0.41)
    k, excess = jnp.where(near_one, 0, k + high), jnp.where(near_one, less_one, excess)
    s = excess / (2 + excess)
    value = k * math.log(2) + 2 * s * horner(s * s, [1 / n for n in range(1, 25, 2)])
    return jnp.where((x > 0) & (x < jnp.inf), value, jnp.nan)


def log(x: Array) -> Array:
    return _log(x, x - 1)


def log1p(x: Array) -> Array:
    return _log(1 + x, x)


def decay(x: Array) -> Array:
    """exp(-|x|), computed once for all the functions below that use it."""
    return lax.optimization_barrier(exp(-abs(x)))


def sigmoid(x: Array, sign: int = 1) -> Array:
    """sigmoid(sign x). 45 U."""
    small = decay(x)
    return jnp.where(sign * x >= 0, 1, small) / (1 + small)


def bell(x: Array) -> Array:
    """sigmoid(x) sigmoid(-x). 60 U."""
    small = decay(x)
    return small / ((1 + small) * (1 + small))


def softplus(x: Array, sign: int = 1) -> Array:
    """softplus(sign x). 120 U."""
    return jnp.maximum(sign * x, 0) + softplus_excess(x)


def tanh(x: Array) -> Array:
    """190 U."""
    t = expm1(-2 * abs(x))
    return jnp.where(x < 0, t, -t) / (2 + t)


def softplus_excess(distance: Array) -> Array:
    """logaddexp(a, b) - max(a, b), from a - b. 120 U, and up to 708 more if `distance` was rounded."""
    return lax.optimization_barrier(log1p(decay(distance)))


def gauss(x: Array) -> Array:
    """The derivative of erf. 30 U, and x^2 <= 708 more from rounding the square."""
    return (2 / math.sqrt(math.pi)) * exp(-x * x)


def _erf_parts(x: Array) -> tuple[Array, Array]:
    """Return erf(|x|) for small x (60 U; all terms are positive), and erfc(|x|) for large x (1000 U).

    The convergents of Laplace's continued fraction lie on alternate sides of it. At the switch, numbers 110 and 111
    differ by less than 26 U, and they close in as x grows.
    """
    near, far = jnp.minimum(abs(x), _ERF_SWITCH), jnp.clip(abs(x), _ERF_SWITCH, 30)
    series = near * horner(2 * near * near, [1 / math.prod(range(1, 2 * n + 2, 2)) for n in range(26)])
    fraction = far
    for n in range(110, 0, -1):
        fraction = far + (n / 2) / fraction
    height = gauss(x)
    return height * series, 0.5 * height / fraction


def erf(x: Array) -> Array:
    near, far = _erf_parts(x)
    return jnp.where(x < 0, -1, 1) * jnp.where(abs(x) < _ERF_SWITCH, near, 1 - far)


def erfc(x: Array) -> Array:
    """Just below the switch, the subtraction magnifies the error of erf by 12."""
    near, far = _erf_parts(x)
    tail = jnp.where(abs(x) < _ERF_SWITCH, 1 - near, far)
    return jnp.where(x < 0, 2 - tail, tail)


def atan(x: Array) -> Array:
    """60 U. Two halvings of the angle leave |t| < 0.2."""
    t = jnp.where(abs(x) > 1, 1 / abs(x), abs(x))
    for _ in range(2):
        t = t / (1 + lax.sqrt(1 + t * t))
    angle = 4 * t * horner(-t * t, [1 / n for n in range(1, 27, 2)])
    return jnp.where(x < 0, -1, 1) * jnp.where(abs(x) > 1, math.pi / 2 - angle, angle)


def sine(x: Array, quarter_turns: int) -> Array:
    """sin(x + quarter_turns pi/2) for |x| <= LARGEST_ANGLE. The error is absolute: 40 U, times |x| for a small sine."""
    k = lax.round(x * (2 / math.pi))
    r = (x - k * _HALF_PI[0]) - k * _HALF_PI[1]
    odd = r * horner(-r * r, [1 / math.factorial(n) for n in range(1, 21, 2)])
    even = horner(-r * r, [1 / math.factorial(n) for n in range(0, 20, 2)])
    turn = k.astype(jnp.int64) + quarter_turns
    return jnp.where(turn & 2 == 0, 1, -1) * jnp.where(turn & 1 == 0, odd, even)

"""The gamma family and the normal tail at a point, from + - * / and the functions of `series`.

As there, the docstrings give crude worst cases in units of U, and each is at most half of `ACCURACY`.

For a real z > 0, the remainders of Stirling's series and of its derivatives are smaller than their first omitted terms
(DLMF 5.11(ii); Alzer, Math. Comp. 66, 1997, Theorem 8).
"""

import decimal
import functools
import math
from fractions import Fraction

import jax.numpy as jnp
from jax import Array, lax

from jbias._enclosure import series
from jbias._enclosure.series import horner

# The error of lgamma and digamma, which have zeros, is relative to |value| + offset.
LGAMMA_OFFSET = 8.0
DIGAMMA_OFFSET = 1.0

_BERNOULLI = tuple(  # B_2 to B_20
    map(Fraction, "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510 43867/798 -174611/330".split())  # noqa: SIM905
)
_LGAMMA_SHIFT = 8
_POLYGAMMA_SHIFT = 16
_LOG_SQRT_TWO_PI = 0.9189385332046728

_MILLS_SWITCH = 3
_MILLS_FRACTION_DEPTH = 64
_MILLS_TAYLOR_TERMS = 56


def lgamma(x: Array) -> Array:
    """log Gamma(x) for x > 0, within 1000 U (|value| + LGAMMA_OFFSET).

    For x >= 8, Stirling's remainder is below 0.02 U, and the subtraction magnifies the 95 U of the first term by at
    most 2. A smaller x is shifted to z = x + 8. Then the first term is below 43, and the logarithm of the product is
    below |value| + 28, which makes 100 U |value| + 7500 U.
    """
    is_shifted = x < _LGAMMA_SHIFT
    z, base = jnp.where(is_shifted, x + _LGAMMA_SHIFT, x), jnp.where(is_shifted, x, 1)
    product = functools.reduce(jnp.multiply, (base + k for k in range(1, _LGAMMA_SHIFT)), base)
    coefficients = [float(number / (2 * k * (2 * k - 1))) for k, number in enumerate(_BERNOULLI, 1)]
    reciprocal = 1 / z
    correction = reciprocal * horner(reciprocal * reciprocal, coefficients) + _LOG_SQRT_TWO_PI
    value = ((z - 0.5) * series.log(z) - z) + correction - series.log(jnp.where(is_shifted, product, 1))
    return jnp.where(x > 0, value, jnp.nan)


def polygamma(x: Array, order: int) -> Array:
    """The derivative of lgamma of order `order` + 1, for x > 0 and `order` <= 12. The series is taken at z = x + 16.

    Order 0 is within 700 U (|value| + DIGAMMA_OFFSET): log z (91 U) and the sum of reciprocals (25 U) are each below
    |value| + 5, and the remainder is below 0.001 U.

    Higher orders are within 200 U, plus order! TINY for powers that underflow. All terms but the series are positive.
    A power loses 4 U for each factor, the additions 20 U, the series 40 U, and the remainder is below 40 U.
    """
    z = x + _POLYGAMMA_SHIFT
    reciprocal = 1 / z
    coefficients = [
        float(number * math.factorial(2 * k + order - 1) / math.factorial(2 * k))
        for k, number in enumerate(_BERNOULLI, 1)
    ]
    tail = reciprocal * (math.factorial(order) / 2 + reciprocal * horner(reciprocal * reciprocal, coefficients))
    skipped = sum(lax.integer_pow(1 / (x + k), order + 1) for k in reversed(range(_POLYGAMMA_SHIFT)))
    if order == 0:
        value = series.log(z) - (tail + skipped)
    else:
        leading = lax.integer_pow(reciprocal, order) * (math.factorial(order - 1) + tail)
        value = (-1) ** (order + 1) * (leading + float(math.factorial(order)) * skipped)
    return jnp.where(x > 0, value, jnp.nan)


@functools.cache
def _compute_mills_coefficients() -> tuple[list[float], list[float]]:
    """Return m_n / n! and m_(n+1) / n!, where m_n is the integral of t^n exp(-3 t - t^2 / 2) over t > 0.

    Integration by parts gives m_n / m_(n-1) = n / (3 + m_(n+1) / m_n), and 1 / m_0 = 3 + m_1 / m_0.
    """
    with decimal.localcontext(decimal.Context(prec=50)):
        ratio, ratios = decimal.Decimal(0), {}
        for n in range(2000, 0, -1):
            ratio = ratios[n] = n / (_MILLS_SWITCH + ratio)
        moments = [1 / (_MILLS_SWITCH + ratio)]
        for n in range(1, _MILLS_TAYLOR_TERMS + 1):
            moments.append(moments[-1] * ratios[n])
        indices = range(_MILLS_TAYLOR_TERMS)
        first, second = ([float(moments[n + shift] / math.factorial(n)) for n in indices] for shift in (0, 1))
    return first, second


def _compute_mean_excess(z: Array) -> Array:
    """E[X - z | X > z] for a standard normal X and z >= 0. 240 U.

    It is m_1(z) / m_0(z). Below 3, both are Taylor series in 3 - z with positive terms (117 U each). The ratio of
    successive terms is below 1/2 at the end, so the remainder is less than twice the first omitted term: 0.1 U.

    From 3 on it is the continued fraction 1 / (z + 2 / (z + 3 / ...)). A level adds 3 U and magnifies no error. The
    convergents lie on alternate sides, differ by less than 1 U at this depth, and close in as z grows.
    """
    distance, far = _MILLS_SWITCH - jnp.minimum(z, _MILLS_SWITCH), jnp.maximum(z, _MILLS_SWITCH)
    first, second = (horner(distance, coefficients) for coefficients in _compute_mills_coefficients())
    fraction = jnp.zeros_like(z)
    for n in range(_MILLS_FRACTION_DEPTH, 0, -1):
        fraction = n / (far + fraction)
    return lax.optimization_barrier(jnp.where(z < _MILLS_SWITCH, second / first, fraction))


def _compute_normal_tail(x: Array) -> tuple[Array, Array, Array, Array]:
    """At z = |x|, return the mean excess, the hazard phi(z) / Phi(-z), phi(z), and Phi(-z).

    The density loses 30 U, and z^2 / 2 <= 708 more from rounding the square. The hazard loses 245 U below z = 3, where
    the square costs 5, and 20 U beyond, where the mean excess is less than a tenth of it.
    """
    excess = _compute_mean_excess(abs(x))
    hazard, density = abs(x) + excess, series.exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return excess, hazard, density, density / hazard


def log_ndtr(x: Array) -> Array:
    """log Phi(x). 900 U: 460 for x <= 0, where |value| > 0.69, and otherwise the error of Phi(-x) and of log1p."""
    _, hazard, _, tail = _compute_normal_tail(x)
    return jnp.where(x > 0, series.log1p(-tail), -(0.5 * x * x + _LOG_SQRT_TWO_PI + series.log(hazard)))


def inverse_mills(x: Array) -> Array:
    """phi(x) / Phi(x). 900 U."""
    _, hazard, density, tail = _compute_normal_tail(x)
    return jnp.where(x > 0, density / (1 - tail), hazard)


def mills_excess(x: Array) -> Array:
    """x + phi(x) / Phi(x), with no cancellation for x < 0. 900 U."""
    excess, _, density, tail = _compute_normal_tail(x)
    return jnp.where(x > 0, x + density / (1 - tail), excess)

"""Enclosures of the smooth functions over balls. Outside the open set where a function is smooth, they give NaN."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbias._enclosure import series, special_series
from jbias._enclosure.ball import TINY, Ball, hull, rounding, settle, upward
from jbias._losses.smooth import LARGEST_POLYGAMMA_ORDER, float_power

_LGAMMA_MINIMIZER = 1.461632144968362, 1.4616321449683626  # bounds on it
_LGAMMA_MINIMUM = -0.12148629053584961


def _span(values: Any, error: Any, defined: Array) -> Ball:
    """Enclose the range between values[0] and values[1], if neither is off by more than `error(value)`."""
    lo, hi = jnp.minimum(values[0], values[1]), jnp.maximum(values[0], values[1])
    return settle(hull(jnp.where(defined, lo - (error(lo) + TINY), jnp.nan), hi + (error(hi) + TINY)))


def _inaccuracy(value: Array) -> Array:
    return series.ACCURACY * abs(value)


def _known(x: Ball) -> Array:
    return jnp.isfinite(x.radius) & ~jnp.isnan(x.mid)


def _monotone(function: Callable[..., Array], x: Ball, **params: int) -> Ball:
    values = function(_both_ends(x), **params)
    if function not in (series.softplus, series.sigmoid):  # those keep their costly part themselves
        values = settle(values)
    return _span(values, _inaccuracy, _known(x))


def _logarithm(function: Callable[[Array], Array], pole: float, x: Ball) -> Ball:
    result, at_pole = _monotone(function, x), (x.radius == 0) & (x.mid == pole)  # a constant, such as a label
    return Ball(jnp.where(at_pole, -jnp.inf, result.mid), jnp.where(at_pole, 0, result.rad))


def _peaked(function: Callable[[Array], Array], peak: float, x: Ball) -> Ball:
    """For a positive function that falls away on each side of zero."""
    ends = _both_ends(x)
    values = function(ends)
    highest = jnp.where((ends[0] < 0) & (ends[1] > 0), peak, jnp.maximum(values[0], values[1]))
    return _span((jnp.minimum(values[0], values[1]), highest), _inaccuracy, _known(x))


def _enclose_lgamma(x: Ball) -> Ball:
    """For x > 0, where lgamma is convex."""
    ends = _both_ends(x)
    values = settle(special_series.lgamma(ends))
    has_minimum = (ends[0] <= _LGAMMA_MINIMIZER[1]) & (ends[1] >= _LGAMMA_MINIMIZER[0])
    lowest = jnp.where(has_minimum, _LGAMMA_MINIMUM, jnp.minimum(values[0], values[1]))
    error = lambda value: series.ACCURACY * (abs(value) + special_series.LGAMMA_OFFSET)
    return _span((lowest, jnp.maximum(values[0], values[1])), error, _known(x))


def _enclose_polygamma(x: Ball, order: int) -> Ball:
    """For x > 0, where every order is monotone."""
    floor = math.factorial(order) * TINY if order else series.ACCURACY * special_series.DIGAMMA_OFFSET
    values = settle(special_series.polygamma(_both_ends(x), order))
    return _span(values, lambda value: _inaccuracy(value) + floor, _known(x) & (order <= LARGEST_POLYGAMMA_ORDER))


def _both_ends(x: Ball) -> Array:
    return settle(jnp.stack(x.ends()))


def _absolute_ends(x: Ball) -> tuple[Array, Array]:
    lo, hi = x.ends()
    return jnp.maximum(jnp.maximum(lo, -hi), 0), jnp.maximum(hi, -lo)


def power(x: Ball, exponent: float) -> Ball:
    lo, hi = x.ends()
    defined = _known(x)
    if not exponent.is_integer():
        defined &= (lo > 0) | ((x.radius == 0) & (lo == 0))
    if exponent < 0:
        defined &= (lo > 0) | (hi < 0)
    values = [float_power(end, exponent) for end in (_absolute_ends(x) if exponent % 2 == 0 else (lo, hi))]
    # A root or reciprocal is off by at most 4 U, and enters at most 2 |exponent| rounded products.
    roundings = int(exponent if exponent.is_integer() and exponent > 0 else 10 * abs(exponent)) + 2
    return _span(values, lambda value: rounding(abs(value), roundings), defined)


def logaddexp(a: Ball, b: Ball) -> Ball:
    first, second = _both_ends(a), _both_ends(b)
    larger, excess = jnp.maximum(first, second), series.softplus_excess(first - second)
    error = series.ACCURACY * jnp.maximum(excess[0], excess[1])
    return _span(larger + excess, lambda value: rounding(abs(value), 3) + error, _known(a) & _known(b))


def _sine(quarter_turns: int, x: Ball) -> Ball:
    angle = settle(x.mid)
    value, slope = (settle(series.sine(angle, quarter_turns + turn)) for turn in (0, 1))
    spread = x.radius * jnp.minimum(1, abs(slope) + series.ACCURACY + 0.5 * x.radius)
    spread = upward(spread + series.ACCURACY * (1 if quarter_turns else jnp.minimum(abs(angle), 1)))
    usable = abs(angle) <= series.LARGEST_ANGLE
    ends = [jnp.where(usable, jnp.clip(value + side * spread, -1, 1), side) for side in (-1.0, 1.0)]
    return _span(ends, lambda value: rounding(abs(value), 3), _known(x) & jnp.isfinite(angle))


FUNCTIONS: dict[str, Callable[..., Ball]] = {
    **{
        name: functools.partial(_monotone, getattr(series, name))
        for name in ("exp", "expm1", "softplus", "sigmoid", "tanh", "erf", "erfc", "atan")
    },
    **{
        name: functools.partial(_monotone, getattr(special_series, name))
        for name in ("log_ndtr", "inverse_mills", "mills_excess")
    },
    "lgamma": _enclose_lgamma,
    "polygamma": _enclose_polygamma,
    "log": functools.partial(_logarithm, series.log, 0.0),
    "log1p": functools.partial(_logarithm, series.log1p, -1.0),
    "bell": functools.partial(_peaked, series.bell, 0.25),
    "gauss": functools.partial(_peaked, series.gauss, 2 / math.sqrt(math.pi)),
    "sin": functools.partial(_sine, 0),
    "cos": functools.partial(_sine, 1),
    "power": power,
    "logaddexp": logaddexp,
}

"""Midpoint-radius arithmetic on float64 arrays.

The model of the device: + - * and sqrt round to nearest, a division is off by at most 2 U relative (it may become a
multiplication by the reciprocal), a product may be fused into a sum, sums are taken in any order, and any value below
2^-1022 may become zero. XLA may also compute one midpoint twice with different rounding. Every copy is then within the
radius of the truth, and so no rule relies on two copies being equal.

A ball that is not finite means "unknown or undefined", and stays so through every operation. The exception is an
infinite midpoint with radius 0: that is the constant itself, as in a mask of -inf.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

U = 2.0**-53  # unit roundoff
TINY = 2.0**-1000  # covers a million values flushed to zero


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ball:
    """The real arrays x with |x - mid| <= rad.

    `rad` is None for exact values, and is 0 only in entries that do not depend on the parameters. Neither field
    holds a subnormal number unless the radius covers it. A `joint` ball is an ellipsoid: sum(((x - mid)/rad)^2) <= 1.
    """

    mid: Any
    rad: Any = None
    joint: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def radius(self) -> Array:
        return jnp.zeros_like(self.mid) if self.rad is None else self.rad

    @property
    def magnitude(self) -> Any:
        """|mid| + rad, rounded to nearest: use it only inside `upward`."""
        return abs(self.mid) if self.rad is None else abs(self.mid) + self.rad

    def ends(self) -> tuple[Array, Array]:
        """Return floats below and above the ball. They touch it only where the radius is 0."""
        if self.rad is None:
            return self.mid, self.mid
        reach = jnp.where(self.rad == 0, 0, upward(self.rad + rounding(abs(self.mid))))
        return self.mid - reach, self.mid + reach

    def __neg__(self) -> "Ball":
        return Ball(-self.mid, self.rad, self.joint)

    def __add__(self, other: "Ball") -> "Ball":
        mid = self.mid + other.mid
        return Ball(mid, upward(sum((x.rad for x in (self, other) if x.rad is not None), rounding(abs(mid)))))

    def __sub__(self, other: "Ball") -> "Ball":
        return self + -other

    def __mul__(self, other: "Ball") -> "Ball":
        return product(jnp.multiply, 1, self, other)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data(Ball):
    """An exact array with its absolute value at hand, which every product with it needs."""

    absolute: Any = None

    @property
    def magnitude(self) -> Any:
        return self.absolute


def rounding(magnitude: Any, terms: int = 1) -> Any:
    """Bound the rounding error of a sum of `terms` products, whose absolute values add up to `magnitude`."""
    return magnitude * ((terms + 1) * U * (1 + 4 * (terms + 1) * U))


def upward(radius: Any, terms: int = 1) -> Any:
    """Bound from above a formula of nonnegative terms: a sum of `terms` products, and up to ten more operations."""
    return radius * (1 + 2 * (terms + 15) * U) + terms * TINY


def hull(lo: Array, hi: Array) -> Ball:
    """Return a ball that holds [lo, hi]."""
    return Ball(0.5 * lo + 0.5 * hi, upward(abs(0.5 * hi - 0.5 * lo) + rounding(0.5 * abs(lo) + 0.5 * abs(hi), 3)))


def total(operation: Callable[..., Array], terms: int, *xs: Ball) -> Ball:
    """Enclose an operation each of whose results is a sum of up to `terms` entries of its operands."""
    spread = operation(*(upward(x.radius + rounding(x.magnitude, terms)) for x in xs))
    mid = settle(operation(*(x.mid for x in xs)))
    return Ball(mid, _unless_overflowed(mid, upward(spread, terms)))


def product(operation: Callable[[Array, Array], Array], terms: int, a: Ball, b: Ball) -> Ball:
    """Enclose a bilinear operation each of whose results is a sum of up to `terms` products of distinct entries."""
    if a.rad is not None and b.rad is None:
        return product(lambda y, x: operation(x, y), terms, b, a)
    mid = operation(a.mid, b.mid)
    if terms == 1:  # one product: its rounding error is read off the result
        spread = rounding(abs(mid))
        spread += 0 if b.rad is None else operation(a.magnitude, b.rad)
        spread += 0 if a.rad is None else operation(a.rad, b.magnitude)
        return Ball(mid, upward(spread))
    mid = settle(mid)
    error = upward(rounding(b.magnitude, terms))
    if b.joint:
        spread = operation(a.magnitude, error) + _by_norms(operation, terms, a.magnitude, b.rad)
    else:
        spread = operation(a.magnitude, error if b.rad is None else error + b.rad)
    if a.joint:
        spread += _by_norms(lambda y, x: operation(x, y), terms, b.magnitude, a.rad)
    elif a.rad is not None:
        spread += operation(a.rad, b.magnitude)
    return Ball(mid, _unless_overflowed(mid, upward(spread, terms)))


def _by_norms(operation: Callable[[Array, Array], Array], terms: int, weights: Array, axes: Array) -> Array:
    """Cauchy-Schwarz: over an ellipsoid with these semi-axes, |sum w x| <= sqrt(sum w^2 axes^2)."""
    return jnp.sqrt(upward(operation(upward(weights * weights), upward(axes * axes)), terms))


def _unless_overflowed(mid: Array, radius: Array) -> Array:
    return radius + 0 * abs(mid)


def settle(x: Any) -> Any:
    """Compute `x` once and keep it: XLA may not merge it with its neighbours, or work it out again."""
    return jax.lax.optimization_barrier(x)

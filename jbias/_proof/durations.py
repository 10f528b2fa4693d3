"""Proved bounds on how long training L takes from the stereotype x1 to within eps r of the representative x*.

Here r = |x1 - x*|, l = log(1 / eps), and the eigenvalues of the Hessian of L lie in [mu, beta] on the ball of radius r
round x*. In that ball, grad L(x) = H (x - x*) for a mean Hessian H, so log |x - x*| falls at a rate in [mu, beta].

- t >= l / beta (the paper's Lemma 4). The path may leave the ball, but it is inside after its last visit to the rim.
- t <= l / mu if mu > 0. The path then never leaves.
- t >= ((1 - eps) r)^2 / (L(x1) - L(x*)) if mu >= 0. By Cauchy-Schwarz, the square of the path's length is at most t
  times the fall of L, and L is least at x* on the ball.
- t >= l / rho if L is quadratic, with rho = 2 (L(x1) - L(x*)) / r^2. That is the mean of the eigenvalues under the
  weights of x1 - x*, and Jensen's inequality does the rest.

The constants are floats rounded against the claim, and are combined in exact fractions.
"""

import dataclasses
import decimal
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from jbias._core.result import Interval, Result, format_down, format_up
from jbias._curvature.hessian import dense_hessian
from jbias._enclosure.ball import Ball, rounding, upward
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed
from jbias._losses.structure import Structure
from jbias._proof import rigorous
from jbias._proof.convexity import shape_of
from jbias._proof.ridge import quadratic_part
from jbias._proof.rigorous import float_above, float_below


@dataclasses.dataclass(frozen=True, repr=False)
class Rates(Result):
    """The proved constants behind the bounds on a duration. Each is None unless it is proved.

    Attributes:
        mu: below the eigenvalues of the Hessian of L, on the ball round the representative that reaches the stereotype.
        beta: above them.
        rho: above 2 (L(stereotype) - L(representative)) / gap^2. It is given only where L is convex on the ball.
        quadratic: the Hessian is constant.
    """

    mu: float | None = None
    beta: float | None = None
    rho: float | None = None
    quadratic: bool = False

    def least_time(self, eps: float) -> float | None:
        bounds = [_log(1 / Fraction(eps))[0] / rate for rate in self._fastest()]
        if self.rho is not None:
            bounds.append(2 * (1 - Fraction(eps)) ** 2 / Fraction(self.rho))
        return float_below(max(bounds)) if bounds else None

    def most_time(self, eps: float) -> float | None:
        if self.mu is None or self.mu <= 0:
            return None
        bound = float_above(_log(1 / Fraction(eps))[1] / Fraction(self.mu))
        return bound if bound < math.inf else None

    def least_steps(self, eps: float, size: float) -> int:
        """A step shrinks the distance by at most 1 - size beta. Without convexity it may leave and leap back."""
        convex = self.mu is not None and self.mu >= 0
        factors = [1 - Fraction(size) * rate for rate in self._fastest() if convex]
        return max([1, *(math.ceil(_log(1 / Fraction(eps))[0] / _log(1 / q)[1]) for q in factors if q > 0)])

    def most_steps(self, eps: float, size: float) -> int | None:
        if self.mu is None or self.beta is None:
            return None
        factor = max(1 - Fraction(size) * Fraction(self.mu), Fraction(size) * Fraction(self.beta) - 1)
        if not 0 < factor < 1:
            return None if factor else 1
        return math.ceil(_log(1 / Fraction(eps))[1] / _log(1 / factor)[0])

    def _fastest(self) -> list[Fraction]:
        rates = self.beta, self.rho if self.quadratic else None
        return [Fraction(rate) for rate in rates if rate is not None and rate > 0]

    def __str__(self) -> str:
        parts = [("mu >=", format_down, self.mu), ("beta <=", format_up, self.beta), ("rho <=", format_up, self.rho)]
        return ", ".join(f"{name} {show(x)}" for name, show, x in parts if x is not None) or "no proved constants"


def _log(x: Fraction) -> tuple[Fraction, Fraction]:
    """Bound log x, for x above 1. Decimal's quotient and logarithm are correctly rounded."""
    context = decimal.Context(prec=60)
    value = Fraction(context.ln(context.divide(x.numerator, x.denominator)))
    error = (1 + value) / 10**58
    return max(value - error, 1 - 1 / x), min(value + error, x - 1)


def rates_of(losses: Sequence[Enclosed], stereotype: Ball, representative: Ball, gap: Interval) -> Rates:
    """Each ball has a scalar radius and holds the true point. `gap` holds their distance, and is above 0."""
    shapes = [shape_of(loss) for loss in losses]
    reach = float_above(Fraction(gap.hi) + Fraction(representative.rad))
    mu, beta = _eigenvalues(losses, representative.mid, reach)
    quadratic = all(shape.quadratic for shape in shapes)
    if not quadratic and all(shape.convex for shape in shapes):
        ridge = _eigenvalues([Enclosed(quadratic_part(losses[0].loss))], representative.mid, 0.0)[0]
        mu = max(mu, ridge, 0.0)
    rho = math.inf
    if mu >= 0 and (start := _value(losses, stereotype)) and (end := _value(losses, representative)):
        rho = float_above(2 * (start[1] - end[0]) / Fraction(gap.lo) ** 2)
    known = lambda x: x if math.isfinite(x) else None
    return Rates(known(mu), known(beta), known(rho), quadratic)


def _eigenvalues(losses: Sequence[Enclosed], centre: np.ndarray, radius: float) -> tuple[float, float]:
    """Bound the eigenvalues of the Hessian of the sum of the losses, within `radius` of the centre."""
    unknown, ones = (-math.inf, math.inf), np.ones_like(centre)
    hessians, deviations, spreads = [], [], []
    for loss in losses:
        hessian, computed = dense_hessian(loss.loss, centre)
        at_centre = loss.box(centre, 0 * ones, computed)
        if not (at_centre.status.smooth and np.isfinite(hessian).all()):
            return unknown
        hessians.append(hessian)
        deviations.append(at_centre.times(ones))
        spreads.append(_spread(loss, centre, radius, computed, at_centre.times) if radius else 0.0)
    added = rounding(rigorous.times(sum(map(abs, hessians), 0 * hessians[0]), ones), len(losses))
    values = rigorous.eigenvalues(np.sum(hessians, 0), upward(sum(deviations) + added))
    radii = upward(values.rad + sum(spreads) + rounding(abs(values.mid)))
    if not np.isfinite(radii).all():
        return unknown
    return float((values.mid - radii).min()), float((values.mid + radii).max())


def _spread(loss: Enclosed, centre: np.ndarray, radius: float, computed: Any, at_centre: Any) -> float:
    """Bound |H(x) - H(centre)| on the ball. A Lipschitz constant is better on a small one, and a box on a large one."""
    ones, bound = np.ones_like(centre), math.inf
    if (box := loss.box(centre, radius * ones, computed, is_point=False)).status.smooth:
        bound = rigorous.spectral_norm(lambda v: upward(box.times(v) + at_centre(v)), ones)[0]
    if (ball := loss.lipschitz(centre, radius)).status.smooth:
        bound = min(bound, upward(radius * rigorous.spectral_norm(ball.times, ones)[0]))
    return bound


def _value(losses: Sequence[Enclosed], ball: Ball) -> tuple[Fraction, Fraction] | None:
    """Bound the sum of the losses on a ball."""
    parts = jax.device_get([loss.run(_on_box, ball.mid, upward(np.full_like(ball.mid, ball.rad))) for loss in losses])
    if not all(decided and np.isfinite(value.magnitude) for decided, value in parts):
        return None
    mid, rad = (sum((Fraction(float(getattr(x, key))) for _, x in parts), Fraction(0)) for key in ("mid", "rad"))
    return mid - rad, mid + rad


def _on_box(structure: Structure, data: list[Any], centre: jax.Array, radius: jax.Array) -> tuple[Any, Ball]:
    interpreter = Balls()
    (value,) = interpreter.call(structure.value, *data, Ball(centre, radius))
    return interpreter.decided, interpreter.filled(value)

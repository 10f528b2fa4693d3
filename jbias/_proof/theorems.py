"""The paper's Theorem 1 and Proposition 4, and pairing within one ball, from constants proved round the stereotype.

The constants are floats rounded against the claim. The inequalities between them are checked in exact fractions.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jbias._curvature.delta import ratio_of
from jbias._curvature.hessian import dense_hessian
from jbias._enclosure.affine import comparison_loss
from jbias._enclosure.ball import rounding, upward
from jbias._enclosure.derivatives import Enclosed
from jbias._proof import rigorous
from jbias._proof.certificate import Neighbourhood, Verdict
from jbias._proof.existence import Located
from jbias._proof.rigorous import float_above, float_below


class _AtStereotype(NamedTuple):
    """Bounds at the true critical point of L1."""

    majority: Fraction  # below rho_min of the Hessian of L1
    total: Fraction  # below rho_min of the Hessian of L
    minority: Fraction  # above rho_max of the Hessian of L0
    pull: Fraction  # above the norm of the gradient of L0


class _OnBall(NamedTuple):
    """Lipschitz constants of the two Hessians within `radius` of the reported stereotype."""

    radius: float
    majority: Fraction
    minority: Fraction


class Theorems:
    def __init__(self, losses: Sequence[Enclosed], stereotype: Located, centre: object) -> None:
        self.losses, self.stereotype, self.centre = losses, stereotype, centre
        self.offset = Fraction(rigorous.norm_above(stereotype.error))
        self.weights = [np.ones_like(stereotype.centre)] * 2
        self.delta_ratio: float | None = None
        self.point = self._at_stereotype()
        # The least ball gives the most favourable constants. A larger one is tried only if they leave a chance.
        self.keep_signs = False
        self.least = self.point and self._on_ball(float_above(2 * self.offset))
        if self.point and self.least and self._signs_may_decide(self.point, self.least):
            self.keep_signs = True
            self.least = self._on_ball(self.least.radius)

    def _signs_may_decide(self, point: _AtStereotype, ball: _OnBall) -> bool:
        """The better bound on M costs a Hessian, and gains at most a factor of about the number of parameters."""
        tau, gain = max(point.pull, point.minority), len(self.stereotype.centre)
        margins = [min(point.majority, point.total) ** 2 / (4 * _lipschitz(ball) * tau)]
        margins += [point.majority**2 / (32 * _lipschitz(ball) * tau)] if 8 * tau < point.majority else []
        return gain > 2 and any(1 / gain < margin < 2 for margin in margins)

    def theorem1(self) -> Verdict:
        """tau < min(delta / 8, delta^2 / (32 M)) on a region that holds the ball of radius 4 tau / delta."""
        if not (self.point and self.least):
            return Verdict()
        ball = self.least
        for _ in range(4):  # a larger ball has worse constants, which ask for a larger ball
            if self._theorem1_margin(ball) <= 1 or (radius := self._theorem1_radius(ball)) == ball.radius:
                break
            if (larger := self._on_ball(1.02 * radius)) is None:
                return Verdict()
            ball = larger
        return self._verdict(ball, *self._theorem1_constants(ball), self._theorem1_margin(ball), 4)

    def proposition4(self) -> Verdict:
        """tau < delta^2 / (4 M), with M on a region that holds the ball of radius 2 tau / delta."""
        if not (self.point and self.least):
            return Verdict()
        delta, tau = min(self.point.majority, self.point.total), max(self.point.pull, self.point.minority)
        margin = lambda ball: delta**2 / (4 * _lipschitz(ball) * tau)
        ball: _OnBall | None = self.least
        if margin(ball) > 1:
            ball = self._on_ball(1.01 * float_above(2 * tau / delta + self.offset))
        return self._verdict(ball, delta, tau, margin(ball), 2) if ball else Verdict()

    def one_ball(self, gap: float) -> bool:
        """Prove that for every weight, one ball round the stereotype that reaches `gap` holds one critical point.

        x -> x - H1^-1 (g1 + w g0)(x), with H1 taken at the stereotype, must map the ball into itself and contract it.
        """
        if not (self.point and self.least):
            return False
        point = self.point

        def closes(ball: _OnBall, reach: Fraction) -> bool:
            room = point.majority - point.minority - ball.minority * reach
            return ball.majority * reach < room and point.pull + ball.majority * reach**2 / 2 <= room * reach

        if point.majority <= point.minority:
            return False
        least = point.pull / (point.majority - point.minority)
        reaches = [max(least * Fraction(factor, 16), Fraction(gap)) for factor in (17, 20, 24, 28, 32)]
        if not any(closes(self.least, reach) for reach in reaches):
            return False
        ball = self._on_ball(float_above(reaches[-1] + self.offset))
        return ball is not None and any(closes(ball, reach) for reach in reaches)

    def _theorem1_constants(self, ball: _OnBall) -> tuple[Fraction, Fraction]:
        assert self.point is not None
        point, reach = self.point, Fraction(ball.radius) + self.offset
        gradient = point.pull + point.minority * reach + ball.minority * reach**2 / 2
        delta = max(point.majority - ball.majority * reach, Fraction(0))
        return delta, max(gradient, point.minority + ball.minority * reach)

    def _theorem1_radius(self, ball: _OnBall) -> float:
        """The radius that Theorem 1 would need if the Lipschitz constants stayed as they are."""
        for _ in range(30):
            delta, tau = self._theorem1_constants(ball)
            if self._theorem1_margin(ball) <= 1 or 4 * tau / delta + self.offset < ball.radius:
                break
            ball = ball._replace(radius=1.01 * float_above(4 * tau / delta + self.offset))
        return ball.radius

    def _theorem1_margin(self, ball: _OnBall) -> Fraction:
        delta, tau = self._theorem1_constants(ball)
        return min(delta / 8, delta**2 / (32 * _lipschitz(ball))) / tau

    def _verdict(self, ball: _OnBall, delta: Fraction, tau: Fraction, margin: Fraction, factor: int) -> Verdict:
        if margin > 1 and (covered := (Fraction(ball.radius) - self.offset) * delta / (factor * tau)) <= 1:
            margin = covered  # the inequality holds, but on too small a region
        holds = float_below(margin) > 1
        bound = float_above(factor * tau / delta) if holds else None
        constants = float_below(delta), float_above(_lipschitz(ball)), float_above(tau)
        return Verdict(holds, Neighbourhood(self.centre, ball.radius), bound, float_below(margin), *constants)

    def _at_stereotype(self) -> _AtStereotype | None:
        found, curvature = self.stereotype, self.stereotype.curvature
        (first, _), (second, computed) = curvature.part(0), curvature.part(1)
        if not np.isfinite(second).all():
            return None
        regions = [found.regions[0], self.losses[1].box(found.centre, found.error, computed)]
        ones = np.ones_like(found.centre)
        deviations = [region.times(ones) for region in regions]
        majority, minority = map(rigorous.eigenvalues, (first, second), deviations)
        self.delta_ratio = float(ratio_of(majority.mid, minority.mid))
        if not (regions[1].status.smooth and np.isfinite([majority.rad, minority.rad, regions[1].gradient.rad]).all()):
            return None
        least, greatest = (
            Fraction(rigorous.least_magnitude(majority)),
            Fraction(float(upward(minority.magnitude.max()))),
        )
        if curvature.index == 0:  # Weyl's inequality, with signs where they help
            total = least + min(
                Fraction(mid) - Fraction(rad) for mid, rad in zip(minority.mid, minority.rad, strict=True)
            )
        else:
            total = least - greatest
        if total < least / 2:
            added = rounding(rigorous.times(abs(first) + abs(second), ones), 2)
            both = rigorous.eigenvalues(first + second, upward(sum(deviations) + added))
            total = max(total, Fraction(rigorous.least_magnitude(both)))
        pull = rigorous.norm_above(regions[1].gradient.magnitude)
        return _AtStereotype(least, total, greatest, Fraction(pull)) if math.isfinite(pull) else None

    def _on_ball(self, radius: float) -> _OnBall | None:
        constants = []
        for which, loss in enumerate(self.losses):
            if not (region := loss.lipschitz(self.stereotype.centre, radius)).status.smooth:
                return None
            bound, self.weights[which] = rigorous.spectral_norm(region.times, self.weights[which])
            if bound == math.inf:
                return None
            if self.keep_signs:
                bound = min(bound, _signed_lipschitz(loss, self.stereotype.centre, radius))
            constants.append(Fraction(bound))
        return _OnBall(radius, *constants)


def _signed_lipschitz(loss: Enclosed, centre: np.ndarray, radius: float) -> float:
    if (quadratic := comparison_loss(loss, centre, radius)) is None:
        return math.inf
    hessian, computed = dense_hessian(quadratic, centre)
    region = Enclosed(quadratic).box(centre, 0 * centre, computed)
    if not (region.status.smooth and np.isfinite(hessian).all()):
        return math.inf
    bound = float(upward(rigorous.eigenvalues(hessian, region.times(np.ones_like(centre))).magnitude.max()))
    return bound if math.isfinite(bound) else math.inf


def _lipschitz(ball: _OnBall) -> Fraction:
    return max(ball.majority, ball.minority)

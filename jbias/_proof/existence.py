"""Krawczyk's test: a box holds exactly one critical point of L1 + w L0, for every w in an interval.

Let A be any matrix, c the centre, g the gradient and H the Hessian. If, entry by entry and for all x within r of c,

    |A g(c)| + |I - A H(x)| r  <  r,

then x -> x - A g(x) maps the box into itself and contracts it. So A and every H(x) are invertible, g has one zero in
the box, and that zero lies within |I - A H| r of c - A g(c).

A is made as W diag(signs) W'. Every matrix between its inverse and H(x) is symmetric and, by the same inequality,
invertible. So H(x) has as many negative eigenvalues as there are negative signs.
"""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from jbias._enclosure.ball import TINY, Ball, rounding, upward
from jbias._enclosure.derivatives import Enclosed, Region, Status
from jbias._proof.rigorous import apply, times, weighted
from jbias._solve.family import Curvature

_LEAST_RADIUS = 2.0**-400
_ATTEMPTS = 8


class Failure(enum.Enum):
    NOT_FINITE = enum.auto()
    KINK = enum.auto()
    SINGULAR = enum.auto()
    NO_CONTRACTION = enum.auto()


@dataclasses.dataclass(frozen=True)
class Located:
    """A passed test."""

    centre: np.ndarray
    error: np.ndarray  # the box that holds the point
    last: Ball  # a box that holds the point at the greatest weight
    curvature: Curvature
    regions: list[Region]  # each loss on a larger box, in which the point is unique

    @property
    def box(self) -> Ball:
        return Ball(self.centre, self.error)


class _Inverse:
    def __init__(self, curvature: Curvature) -> None:
        root, signs = curvature.factors
        self.matrix = root @ root.T if (signs > 0).all() else (root * signs) @ root.T
        self.size = len(root)
        self.root, self.magnitude, self.hessian = abs(root), abs(self.matrix), abs(curvature.matrix)
        self.residual = abs(np.eye(self.size) - self.matrix @ curvature.matrix)

    def contraction(self, r: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Bound |I - A H| r, given |H - float Hessian| r, both for the float A and for the exact W diag(signs) W'."""
        reach = upward(times(self.hessian, r) + deviation)
        products = rounding(times(self.root, times(self.root.T, reach)), 3 * self.size)
        underflow = self.size * TINY * (r.sum() + reach.sum())
        return upward(times(self.residual, r) + times(self.magnitude, deviation) + products + underflow)


def locate(
    losses: Sequence[Enclosed],
    centre: np.ndarray,
    curvature: Curvature,
    *,
    weights: tuple[float, float] | None = None,
    holding: Sequence[Ball] = (),
    precise: bool = False,
) -> Located | Failure:
    """Run the test on a box round `centre` that contains the boxes in `holding`.

    `weights` defaults to the one weight of `curvature`. With `precise`, the gradient is taken in extended precision.
    """
    low, high = weights or (curvature.weight, curvature.weight)
    parts = [(loss, *curvature.part(which)) for which, loss in enumerate(losses[: 2 if high else 1])]
    if not curvature.finite:
        return Failure.NOT_FINITE
    if precise:
        statuses, gradients = zip(*(loss.precise_gradient(centre) for loss, _, _ in parts), strict=True)
    else:
        at_centre = [loss.box(centre, np.zeros_like(centre), computed) for loss, _, computed in parts]
        statuses, gradients = zip(*((region.status, region.gradient) for region in at_centre), strict=True)
    if failure := _trouble(statuses):
        return failure
    if curvature.singular:
        return Failure.SINGULAR

    inverse = _Inverse(curvature)
    steps = [
        apply(inverse.matrix, weighted(gradients[0], gradients[-1], w, w) if w else gradients[0]) for w in (low, high)
    ]
    newton = upward(np.maximum(steps[0].magnitude, steps[1].magnitude))  # convex in w, so greatest at an end
    r = (2 if weights else 4) * newton + _LEAST_RADIUS
    for box in holding:
        r = np.maximum(r, upward(abs(box.mid - centre) + box.rad))
    for attempt in range(_ATTEMPTS):
        if not np.isfinite(r).all():
            break
        regions = [loss.box(centre, r, computed, is_point=weights is None) for loss, _, computed in parts]
        if failure := _trouble([region.status for region in regions]):
            return failure if failure is Failure.KINK and not attempt else Failure.NO_CONTRACTION
        deviation = regions[0].times(r)
        if high:  # the minority's own deviation, the spread of weights, and the rounding of the weighted sum
            spread = upward(max(high - curvature.weight, curvature.weight - low))
            majority, minority = (times(abs(hessian), r) for _, hessian, _ in parts)
            deviation = deviation + high * regions[1].times(r) + spread * minority + rounding(majority + minority, 2)
            deviation = upward(deviation + TINY * r.sum())
        drift = inverse.contraction(r, deviation)
        image = upward(newton + drift)
        if (image < r).all():
            last = centre - steps[1].mid
            return Located(
                centre, image, Ball(last, upward(steps[1].rad + drift + rounding(abs(last)))), curvature, regions
            )
        if not (drift < r).any() or (attempt and not drift.max() < r.max()):
            break
        r = np.maximum(r, 1.5 * image)
    return Failure.NO_CONTRACTION


def _trouble(statuses: Sequence[Status]) -> Failure | None:
    if not all(status.finite for status in statuses):
        return Failure.NOT_FINITE
    return None if all(status.decided for status in statuses) else Failure.KINK

"""Theorem 1, Corollary 1 and Theorem 3 with constants proved on a whole box."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from jbias._core.result import Result
from jbias._enclosure import cells
from jbias._enclosure.ball import Ball, upward
from jbias._enclosure.derivatives import Enclosed
from jbias._proof import rigorous
from jbias._proof.bisection import Step, bisect
from jbias._proof.boxes import grid, take, to_ball, to_corners
from jbias._proof.certificate import Verdict
from jbias._proof.rigorous import float_above, float_below
from jbias._proof.roots import Roots, eigenvalues

_GRID_CELLS = 1400


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Box(Result):
    """The points between `lower` and `upper`, which have the structure of theta."""

    lower: Any
    upper: Any

    def __str__(self) -> str:
        return f"box from {self.lower} to {self.upper}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class BoxVerdict(Verdict):
    """Theorem 1 on a box. There, |g1| <= c implies rho_min(H1) >= delta, |g0| <= tau0, and |H0| <= tau1.

    `holds` also needs a complete census, and the ball of radius tau0 / delta round every point to lie in the box:
    otherwise a partner could be outside. `bound` is then 4 tau / delta, for every pair and both Hausdorff distances.

    Attributes:
        sharp_bound: tau0 / delta, which bounds the same distances. It needs only tau0 <= c, tau1 < delta and the
            same room, and is None unless those are proved.
        separation: the paper's delta / (32 M) between two stereotypes or two representatives. None unless `holds`.
        sharp_separation: (delta - tau1) / M, and twice as much or more between stereotypes. None unless `sharp_bound`.
        adverse_radius: Theorem 3's 2 tau / delta. None unless `holds`. Every majority-adverse point at least
            `sharp_bound` inside the box lies within it, and indeed within `sharp_bound`, of a stereotype.
    """

    c: float | None = None
    tau0: float | None = None
    tau1: float | None = None
    sharp_bound: float | None = None
    separation: float | None = None
    sharp_separation: float | None = None
    adverse_radius: float | None = None


def theorem1(
    losses: Sequence[Enclosed], box: np.ndarray, region: Box, roots: Sequence[Roots], budget: int
) -> BoxVerdict:
    """`roots` must be all the critical points of L1, and of L, in the box."""
    size = box.shape[-1]
    tiles = to_ball(grid(box, [max(1, int(min(_GRID_CELLS, budget) ** (1 / size)))] * size)[1])
    minority = cells.derivatives(losses[1], tiles)
    bounds = (
        rigorous.norm_above(minority.gradient.magnitude),
        upward(eigenvalues(minority.hessian).magnitude),
        np.array([cells.lipschitz(loss, tiles) for loss in losses]),
    )
    if not (len(roots[0].indices) and minority.smooth.all() and all(np.isfinite(bound).all() for bound in bounds)):
        return BoxVerdict()
    tau0, tau1, M = (float(bound.max()) for bound in bounds)

    # delta can be no larger than at the stereotypes. Take the c that this would make use of, and failing that, less.
    best = float(rigorous.least_magnitude(roots[0].eigenvalues).min())
    useful = 2 * min(best / 8, best * (best / (32 * M)))
    c = max(useful, tau0)
    delta = _least_curvature(losses[0], box, c, best, budget)
    if not delta and (smaller := min(useful, 2.02 * max(tau0, tau1))) < c:
        c, delta = smaller, _least_curvature(losses[0], box, smaller, best, budget)
    corners = np.concatenate([to_corners(points.tight) for points in roots])
    room = math.nextafter(float(np.minimum(corners[:, 0] - box[0], box[1] - corners[:, 1]).min()), -math.inf)
    return _verdict(region, *map(Fraction, (c, delta, M, tau0, tau1, max(room, 0.0))))


def _least_curvature(majority: Enclosed, box: np.ndarray, c: float, best: float, budget: int) -> float:
    """Bound rho_min(H1) from below wherever |g1| <= c, to within a fifth or so."""
    least, hopeless = math.inf, False

    def settle(step: Step) -> np.ndarray:
        nonlocal least, hopeless
        # Eigenvalues are costly, so leave the boxes on which the Hessian is far from known.
        known = step.hessian.rad.max((-2, -1), initial=0) < abs(step.hessian.mid).max((-2, -1), initial=0)
        values = eigenvalues(take(step.hessian, known))
        bound, centre = rigorous.least_magnitude(values), abs(values.mid).min(-1)
        good = (bound > 0) & (bound >= 0.8 * np.minimum(centre, best))
        least = min(least, bound[good].min(initial=math.inf))
        hopeless |= bool((values.rad.max(-1)[~good] < 1e-3 * best).any())  # all but singular, and not discarded
        known[known] = good
        return known | hopeless

    outcome = bisect([majority], box, c, settle, budget)
    return 0.0 if hopeless or len(outcome.undecided) else float(min(least, best))


def _verdict(
    region: Box, c: Fraction, delta: Fraction, M: Fraction, tau0: Fraction, tau1: Fraction, room: Fraction
) -> BoxVerdict:
    tau = max(tau0, tau1)
    margin = min(c / 2, delta / 8, delta**2 / (32 * M)) / tau
    if (covered := room * delta / tau0) <= 1:
        margin = min(margin, covered)
    holds, sharp = float_below(margin) > 1, tau0 <= c and tau1 < delta and covered > 1
    return BoxVerdict(
        holds=holds,
        region=region,
        bound=float_above(4 * tau / delta) if holds else None,
        margin=float_below(margin),
        delta=float(delta),
        M=float(M),
        tau=float(tau),
        c=float(c),
        tau0=float(tau0),
        tau1=float(tau1),
        sharp_bound=float_above(tau0 / delta) if sharp else None,
        separation=float_below(delta / (32 * M)) if holds else None,
        sharp_separation=float_below((delta - tau1) / M) if sharp else None,
        adverse_radius=float_above(2 * tau / delta) if holds else None,
    )


def hausdorff(first: Roots, second: Roots) -> tuple[float, float]:
    """Bound the Hausdorff distance, whichever of the points on the boundary turn out to be in the box."""
    lo = hi = 0.0
    for source, target in ((first, second), (second, first)):
        for row, interior in enumerate(source.interior):
            near, far = rigorous.separation(Ball(source.tight.mid[row], source.tight.rad[row]), target.tight)
            lo = max(lo, near.min(initial=math.inf) if interior else 0.0)
            hi = max(hi, far[target.interior].min(initial=math.inf))
    return float(lo), float(hi)

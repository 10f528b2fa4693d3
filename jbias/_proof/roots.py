"""Every zero of a gradient in a box, each once, and the branches that join those of L1 to those of L."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbias._enclosure import cells
from jbias._enclosure.ball import Ball, upward
from jbias._enclosure.derivatives import Enclosed
from jbias._proof import rigorous
from jbias._proof.bisection import Krawczyk, Outcome, Step, bisect, derivatives
from jbias._proof.boxes import inside, take, to_corners

_PAIRING_ROUNDS = 500


class Roots(NamedTuple):
    """One row for each point."""

    tight: Ball  # holds it
    eigenvalues: Ball  # of its Hessian
    indices: np.ndarray
    interior: np.ndarray  # proved to lie in the searched box; otherwise its enclosure meets the boundary


def find_roots(losses: Sequence[Enclosed], box: np.ndarray, budget: int) -> tuple[Roots, Outcome]:
    size = box.shape[-1]
    nothing = Ball(np.zeros((0, size)), np.zeros((0, size)))
    kept = [Step(nothing, Ball(np.zeros((0, size, size)), np.zeros((0, size, size))), nothing)]

    def keep(step: Step) -> np.ndarray:
        kept.append(take(step, isolating := step.isolating))
        return isolating

    outcome = bisect(losses, box, 0.0, keep, budget)
    wide, hessian, tight = jax.tree.map(lambda *parts: np.concatenate(parts), *kept)
    if len(wide.mid):
        tight, hessian = _tightened(losses, tight, hessian)
    corners = to_corners(tight)
    touches = ((corners[:, 1] >= box[0]) & (corners[:, 0] <= box[1])).all(-1)
    interior = ((corners[:, 0] >= box[0]) & (corners[:, 1] <= box[1])).all(-1)

    # The index survives a change of scale, and a power of two changes it exactly.
    rows = 2.0 ** np.clip(-np.frexp(abs(hessian.mid).max(-1, initial=0))[1] // 2, -200, 200)
    scale = rows[:, :, None] * rows[:, None, :]
    balanced = eigenvalues(Ball(hessian.mid * scale, upward(hessian.rad * scale)))
    roots = Roots(tight, eigenvalues(hessian), (balanced.mid < 0).sum(-1), interior)
    certain = rigorous.least_magnitude(balanced) > 0

    distinct, unclear = _distinct(tight, wide, np.flatnonzero(touches & certain))
    order = distinct[np.lexsort(tight.mid[distinct].round(9).T[::-1])]
    undecided = np.concatenate([outcome.undecided, corners[touches & ~certain], corners[unclear]])
    return take(roots, order), outcome._replace(undecided=undecided)


def _distinct(tight: Ball, wide: Ball, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one row for each point, and the rows that may or may not repeat one of those."""
    corners, distinct, unclear = to_corners(tight), [], []
    while len(rows):
        first, rows = rows[0], rows[1:]
        distinct.append(first)
        meets = ((corners[rows, 0] <= corners[first, 1]) & (corners[rows, 1] >= corners[first, 0])).all(-1)
        if meets.any():  # a point in a box that holds only one is that one
            mine, others, rows = take((tight, wide), first), take((tight, wide), near := rows[meets]), rows[~meets]
            unclear += list(near[~(inside(mine[0], others[1]) | inside(others[0], mine[1]))])
    return np.array(distinct, int), np.array(unclear, int)


def eigenvalues(hessian: Ball) -> Ball:
    """Enclose the eigenvalues of the symmetric matrices in each ball."""
    finite = np.isfinite(hessian.magnitude).all((-2, -1), keepdims=True)
    deviation = upward(np.where(finite, hessian.rad, np.inf).sum(-1), hessian.mid.shape[-1])
    return rigorous.eigenvalues(np.where(finite, hessian.mid, 0), deviation)


def _tightened(losses: Sequence[Enclosed], boxes: Ball, hessian: Ball) -> tuple[Ball, Ball]:
    """Iterate Krawczyk's operator, which never loses the zero, until rounding stops it."""
    enough = 1e-13 * boxes.rad
    for _ in range(100):
        found = derivatives(losses, boxes)
        image = Krawczyk(boxes, found.hessian).image(found.at_centre)
        better = found.smooth[:, None] & (image.rad < boxes.rad)  # each coordinate is an enclosure of its own
        gaining = better & (image.rad < 0.99 * boxes.rad) & (boxes.rad > enough)
        boxes = Ball(np.where(better, image.mid, boxes.mid), np.where(better, image.rad, boxes.rad))
        hessian = _where(found.smooth, found.hessian, hessian)
        if not gaining.any():
            break
    return boxes, hessian


def _where(rows: np.ndarray, first: Ball, second: Ball) -> Ball:
    return jax.tree.map(lambda a, b: np.where(rows.reshape(-1, *[1] * (a.ndim - 1)), a, b), first, second)


def pair_up(losses: Sequence[Enclosed], stereotypes: Roots, representatives: Roots) -> list[tuple[int, int]]:
    """Validated continuation, as in `continuation`, from all stereotypes at once. Return (stereotype, partner) rows."""
    count, pairs = len(stereotypes.indices), []
    if not (count and len(representatives.indices)):
        return []
    rows, known, low, stride = np.arange(count), stereotypes.tight, np.zeros(count), np.ones(count)
    for _ in range(_PAIRING_ROUNDS):
        high = np.minimum(1, low + stride)
        # A first look predicts the move and tightens the known point. The box is then laid round that piece.
        look = _Family(losses, known)
        ahead = look.test(high, high).image(look.at_centre(high, high)).mid
        here = look.test(low, low).image(look.at_centre(low, low))
        known = _where(look.smooth & (here.rad.max(-1) < known.rad.max(-1)), here, known)
        move = np.nan_to_num(ahead - known.mid)
        radius = 1.5 * (abs(move) + 0.25 * abs(move).max(-1, keepdims=True) + known.rad) + 1e-12 * (1 + abs(known.mid))
        boxes = Ball(known.mid + move / 2, radius)
        family = _Family(losses, boxes)
        test = family.test(low, high)
        passed = family.smooth & inside(known, boxes) & inside(test.image(family.at_centre(low, high)), boxes)
        for row in np.flatnonzero(passed & (high == 1)):
            partners = np.flatnonzero(inside(representatives.tight, take(boxes, row)))
            pairs += [(int(rows[row]), int(partner)) for partner in partners]
        last = family.test(high, high).image(family.at_centre(high, high))
        known = _where(passed, last, known)
        low, stride = np.where(passed, high, low), (high - low) * np.where(passed, 1.25, 0.5)
        rows, known, low, stride = take((rows, known, low, stride), (low < 1) & (stride > 1e-5))
        if not len(rows):
            break
    return sorted(pairs)


class _Family:
    """L1 + w L0 on a batch of boxes, with a range of w for each."""

    def __init__(self, losses: Sequence[Enclosed], boxes: Ball) -> None:
        self.boxes = boxes
        self.first, self.second = (cells.derivatives(loss, boxes) for loss in losses)
        self.smooth = self.first.smooth & self.second.smooth

    def at_centre(self, low: np.ndarray, high: np.ndarray) -> Ball:
        return rigorous.weighted(self.first.at_centre, self.second.at_centre, low[:, None], high[:, None])

    def test(self, low: np.ndarray, high: np.ndarray) -> Krawczyk:
        weights = low[:, None, None], high[:, None, None]
        return Krawczyk(self.boxes, rigorous.weighted(self.first.hessian, self.second.hessian, *weights))

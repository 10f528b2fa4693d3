"""Branch and bound over a box: discard what cannot hold a small gradient, and shrink and split the rest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jbias._enclosure import cells
from jbias._enclosure.ball import TINY, Ball, rounding, upward
from jbias._enclosure.cells import Derivatives
from jbias._enclosure.derivatives import Enclosed
from jbias._proof import rigorous
from jbias._proof.boxes import inside, take, to_ball, to_corners
from jbias._proof.rigorous import times

_INFLATION = 1.0625  # boxes overlap, so that a point on a cut is inside one of them
_FINEST = 2.0**-40  # of the whole box's width
_CHUNK = 2**14  # boxes in memory at once


def derivatives(losses: Sequence[Enclosed], boxes: Ball) -> Derivatives:
    """Enclose L1 if given one loss, and L1 + L0 if given two."""
    parts = [cells.derivatives(loss, boxes) for loss in losses]
    return added(*parts) if len(parts) == 2 else parts[0]


def added(first: Derivatives, second: Derivatives) -> Derivatives:
    return Derivatives(first.smooth & second.smooth, *(a + b for a, b in zip(first[1:], second[1:], strict=True)))


class Krawczyk:
    """The test of `existence`, on a batch. Here the whole Hessian is enclosed, which is tighter on wide boxes."""

    def __init__(self, boxes: Ball, hessian: Ball) -> None:
        self.boxes, size = boxes, boxes.mid.shape[-1]
        scale = abs(hessian.mid).max(-1, keepdims=True) + TINY
        scaled = np.nan_to_num(hessian.mid / scale)
        scaled[~(abs(np.linalg.det(scaled)) > 1e-100)] = np.eye(size)  # any matrix will do
        self.inverse = np.linalg.inv(scaled) / scale.mT
        spread = times(upward(hessian.rad + rounding(abs(hessian.mid), size)), boxes.rad)
        residual = abs(np.eye(size) - self.inverse @ hessian.mid) + size * TINY
        self.drift = upward(times(residual, boxes.rad) + times(abs(self.inverse), spread))

    def image(self, gradient: Ball) -> Ball:
        """A box that holds every zero in the box. If it lies strictly inside, there is exactly one."""
        step = rigorous.apply(self.inverse, gradient)
        mid = self.boxes.mid - step.mid
        return Ball(mid, upward(step.rad + self.drift + rounding(abs(mid))))


class Step(NamedTuple):
    """The smooth boxes of one round that could not be discarded."""

    boxes: Ball
    hessian: Ball
    image: Ball

    @property
    def isolating(self) -> np.ndarray:
        return inside(self.image, self.boxes)


class Outcome(NamedTuple):
    undecided: np.ndarray  # corners
    rough: bool  # some of them hold a kink, or points where the loss is undefined
    examined: int


def bisect(
    losses: Sequence[Enclosed], box: np.ndarray, slack: float, settle: Callable[[Step], Any], budget: int
) -> Outcome:
    """Cover every point of `box` where no entry of the gradient exceeds `slack` in size.

    `settle(step)` says which boxes need no more work, and keeps what it wants of them.
    """
    width = box[1] - box[0]
    # After its two corners, each box has a margin to look beyond them: room for the rounding of its Newton step.
    queue, stuck, examined, rough = np.stack([*box, 0 * width])[None], [], 0, False
    while len(queue) < 64:  # a round of few boxes costs as much as a round of these
        queue = _halves(queue, np.argmax((queue[:, 1] - queue[:, 0]) / width, -1))
    while len(queue) and examined < budget:
        count = min(_CHUNK, budget - examined)
        corners, queue = queue[:count], queue[count:]
        examined += len(corners)
        ball = to_ball(corners)
        boxes = Ball(ball.mid, _INFLATION * ball.rad + corners[:, 2] + _FINEST / 4 * (width + abs(ball.mid)))
        found = derivatives(losses, boxes)
        reach = upward(times(found.hessian.magnitude, boxes.rad) + found.at_centre.rad + slack)
        away = (abs(found.gradient.mid) > upward(found.gradient.rad + slack)) | (abs(found.at_centre.mid) > reach)
        finite = np.isfinite(reach + found.at_centre.mid).all(-1)
        rows = np.flatnonzero(found.smooth & finite & ~away.any(-1))
        blind = ~found.smooth | (~finite & ~away.any(-1))

        boxes, (_, centre, _, hessian) = take((boxes, found), rows)
        test = Krawczyk(boxes, hessian)
        image = test.image(Ball(centre.mid, upward(centre.rad + slack)))
        # As arrays, these would take mypy minutes to match against NumPy's overloads.
        old: Any = corners[rows]
        limits: Any = to_corners(image)
        widest = np.fmax(old[:, 1] - old[:, 0], 2.0**-28 * (width + abs(old[:, 0]))) / 4  # or boxes never shrink
        margin = np.fmin(4 * times(abs(test.inverse), centre.rad), widest)
        lower, upper = np.fmax(old[:, 0], limits[:, 0]), np.fmin(old[:, 1], limits[:, 1])  # a NaN cuts nothing off
        new: Any = np.stack([lower, upper, margin], 1)
        alive = np.asarray((new[:, 0] <= new[:, 1]).all(-1))
        alive[alive] = ~settle(take(Step(boxes, hessian, image), alive))

        sides = new[:, 1] - new[:, 0]
        shrunk = (sides / width).max(-1) < 0.5 * ((old[:, 1] - old[:, 0]) / width).max(-1)
        again, unshrunk, unknown = new[alive & shrunk], new[alive & ~shrunk], corners[blind]
        cut = np.concatenate([unshrunk, unknown])
        sides = (cut[:, 1] - cut[:, 0]) / (width + abs(cut[:, 0]) / 2**10)
        fine = sides.max(-1, initial=0) <= _FINEST
        stuck.append(cut[fine])
        rough |= bool(fine[len(cut) - blind.sum() :].any() or (blind.any() and examined >= budget))
        halves = _halves(cut[~fine], np.argmax(sides[~fine], -1))
        queue = np.concatenate([queue, again, halves])
    return Outcome(np.concatenate([*stuck, queue])[:, :2], rough, examined)


def _halves(corners: np.ndarray, axes: np.ndarray) -> np.ndarray:
    rows, left, right = np.arange(len(corners)), corners.copy(), corners.copy()
    left[rows, 1, axes] = right[rows, 0, axes] = corners[rows, 0, axes] / 2 + corners[rows, 1, axes] / 2
    return np.concatenate([left, right])

"""A proved map of the adverse zone, cell by cell."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jbias._core.result import Result
from jbias._dynamics.arrays import read_only
from jbias._enclosure import cells as enclosures
from jbias._enclosure.ball import Ball, rounding, upward
from jbias._enclosure.cells import Derivatives
from jbias._enclosure.derivatives import Enclosed
from jbias._enclosure.interpreter import Unsupported
from jbias._proof.bisection import added
from jbias._proof.boxes import grid, read_box, to_ball
from jbias._proof.entry import assumptions, enclose, host_call, obstacle
from jbias._proof.own_call import compare_on_box
from jbias._proof.refusals import describe_missing_rule

CELL_LIMIT = 2**22
_CHUNK = 2**14
_FIRST_BLOCKS = 512
_GROUPS = ("majority", "minority")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ZoneMap(Result):
    """Boolean arrays with one axis for each parameter. Each cell is in exactly one of the three.

    Attributes:
        group: "majority" or "minority".
        edges: the cells' edges along each axis.
        adverse: it is proved that grad L . grad L_group <= 0 at every point of the closed cell.
        not_adverse: it is proved that the product is positive there.
        undecided: the zone's boundary or a kink may cross the cell, or the loss may be undefined in it.
        reason: why no cell could be examined, or None.
        assumptions: what the proof takes for granted.
    """

    group: str
    edges: tuple[np.ndarray, ...]
    adverse: np.ndarray
    not_adverse: np.ndarray
    undecided: np.ndarray
    reason: str | None
    assumptions: tuple[str, ...]

    def __post_init__(self) -> None:
        read_only(self)

    def __str__(self) -> str:
        counts = f"{self.adverse.sum():,} proved {self.group}-adverse, {self.not_adverse.sum():,} proved not"
        summary = f"Of {self.adverse.size:,} cells: {counts}, {self.undecided.sum():,} undecided"
        return f"{summary}, because {self.reason}" if self.reason else f"{summary}."


def zone_map(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    lower: Any,
    upper: Any,
    *,
    cells: int | Sequence[int] | None = None,
    group: str = "majority",
    args: tuple[Any, ...] = (),
) -> ZoneMap:
    """Cut a box into cells, and prove for each that it lies in the group's adverse zone or outside it.

    `zones` looks at points, in floats. This looks at whole cells, with all rounding counted, so it also rules out a
    piece of the zone too small for any grid. It tries large blocks of cells first and halves those that it cannot
    decide, so the work goes to the zone's boundary. It runs in float64, and not under `jit`.

    Args:
        L1: the majority's loss, `L1(theta, *args)` -> scalar.
        L0: the minority's loss.
        lower: one corner, in the structure of theta, with at most 10 parameters.
        upper: the opposite corner.
        cells: how many along each axis, at most 2^22 in all. The default makes about 65,536 in all.
        group: "majority" or "minority".
        args: passed on to both losses.

    >>> import jbias
    >>> jbias.zone_map(lambda x: x**2 / 2, lambda x: -x, -0.95, 2.05, cells=30)
    Of 30 cells: 9 proved majority-adverse, 19 proved not, 2 undecided.
    """
    if group not in _GROUPS:
        raise ValueError(f"group must be 'majority' or 'minority', but is {group!r}.")
    with host_call("zone_map", lower, upper) as x64:
        parameters, box = read_box(lower, upper)
        shape = _shape(cells, parameters.size)
        losses = enclose("zone_map", L1, L0, parameters, args, x64)
        edges = tuple(grid(box[:, [axis]], [count])[0][0] for axis, count in enumerate(shape))
        signs = np.zeros(shape, np.int8)
        try:
            # The zones are those of the gradient that trains, so a caution is a refusal here.
            if not (reason := obstacle(losses) or next(filter(None, compare_on_box(losses, box)), None)):
                signs = _refined(functools.partial(_signs, losses, _GROUPS.index(group)), edges)
        except Unsupported as error:
            reason = describe_missing_rule(losses, error)
    return ZoneMap(group, edges, signs < 0, signs > 0, signs == 0, reason, assumptions(losses))


def _refined(decide: Callable[[Ball], np.ndarray], edges: Sequence[np.ndarray]) -> np.ndarray:
    """The sign on each cell. Those of a block of twice the side are found first, and hold on all that it contains."""
    shape = tuple(len(axis) - 1 for axis in edges)
    signs = np.zeros(shape, np.int8)
    if signs.size > _FIRST_BLOCKS:
        coarse = _refined(decide, [np.append(axis[:-1:2], axis[-1]) for axis in edges])
        signs = coarse[np.ix_(*(np.arange(count) // 2 for count in shape))]
    undecided = np.flatnonzero(signs == 0)
    for start in range(0, len(undecided), _CHUNK):
        cells = np.unravel_index(undecided[start : start + _CHUNK], shape)
        sides = [(axis[index], axis[index + 1]) for axis, index in zip(edges, cells, strict=True)]
        signs[cells] = decide(to_ball(np.transpose(sides)))
    return signs


def _shape(cells: Any, size: int) -> tuple[int, ...]:
    counts = np.asarray(int(65536.5 ** (1 / size)) if cells is None else cells)
    if counts.dtype.kind not in "iu" or counts.shape not in ((), (size,)) or (counts < 1).any():
        raise ValueError(f"cells must be a positive whole number, or {size} of them, but is {cells!r}.")
    shape = tuple(np.broadcast_to(counts, size).tolist())
    if math.prod(shape) > CELL_LIMIT:
        raise ValueError(f"cells makes {math.prod(shape):,} cells in all, and the limit is {CELL_LIMIT:,}. Use fewer.")
    return shape


def _signs(losses: Sequence[Enclosed], which: int, boxes: Ball) -> np.ndarray:
    """The proved sign of g . h on each box, or 0. The product is enclosed directly, and by the mean value theorem."""
    parts: list[Derivatives] = [enclosures.derivatives(loss, boxes) for loss in losses]
    total, part = added(*parts), parts[which]
    across = lambda x: Ball(x.mid[:, None], x.rad[:, None])
    slope = _dot(total.hessian, across(part.gradient)) + _dot(part.hessian, across(total.gradient))
    centre, change = _dot(total.at_centre, part.at_centre), _dot(slope, Ball(0 * boxes.mid, boxes.rad))
    forms = _dot(total.gradient, part.gradient), centre + change
    positive, negative = (np.any([side * form.mid > form.rad for form in forms], 0) for side in (1, -1))
    return np.where(total.smooth, positive.astype(int) - negative, 0)


def _dot(a: Ball, b: Ball) -> Ball:
    """Multiply the ends of each pair of intervals, which keeps the sign of a product of wide ones."""
    products = [(a.mid + i * a.rad) * (b.mid + j * b.rad) for i in (-1, 1) for j in (-1, 1)]
    lo, hi = np.min(products, 0).sum(-1), np.max(products, 0).sum(-1)
    size = a.mid.shape[-1]
    error = rounding((upward(a.magnitude) * upward(b.magnitude)).sum(-1), size + 6)
    return Ball(lo / 2 + hi / 2, upward(hi / 2 - lo / 2 + error, size))

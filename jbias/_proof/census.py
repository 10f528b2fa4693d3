"""`critical_points`: every critical point of L1 and of L in a box."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jbias._core.checks import check_counts
from jbias._core.result import Interval, Result, format_up
from jbias._core.threads import one_blas_thread
from jbias._enclosure import cells
from jbias._enclosure.derivatives import Enclosed
from jbias._enclosure.interpreter import Unsupported
from jbias._losses.parameters import Parameters
from jbias._proof import rigorous
from jbias._proof.boxes import read_box, take
from jbias._proof.certificate import ASSUMPTIONS
from jbias._proof.entry import assumptions, enclose, host_call, obstacle
from jbias._proof.landscape import Box, BoxVerdict, hausdorff, theorem1
from jbias._proof.own_call import compare_on_box, compare_with_own_call
from jbias._proof.refusals import describe_missing_rule, format_locations, list_kinks
from jbias._proof.roots import Roots, find_roots, pair_up

_MOST_BOXES = 500_000
_COMPARED_POINTS = 16  # with more than twice as many, only a sample has its values compared with the user's call
_WORK = 4e9  # array entries touched; some seconds


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CriticalPoint(Result):
    """A nondegenerate critical point of this `index` is proved to lie within `radius` of `theta`.

    With `on_boundary`, it is too near the edge of the box to tell on which side it lies.
    """

    theta: Any
    radius: float
    index: int
    on_boundary: bool

    def __str__(self) -> str:
        return f"critical point of index {self.index} within {format_up(self.radius)} of {self.theta}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Census(Result):
    """The outcome of `critical_points`. Every listed point and pair is proved, even if the census is not complete.

    Attributes:
        complete: it is proved that no critical point in the box is missing.
        reason: if not, why.
        stereotypes: the distinct critical points of L1, in lexicographic order.
        representatives: those of L.
        pairs: (i, j) where one branch of nondegenerate critical points of L1 + w L0 is proved to join
            `stereotypes[i]` to `representatives[j]`.
        gap: the Hausdorff distance between the two sets, infinite if just one is empty. None unless `complete`.
        minimiser_gap: the same between the local minimisers, as in Corollary 1.
        theorem1: the paper's Theorem 1, Corollary 1 and Theorem 3, with constants proved on the box.
        undecided_stereotypes: boxes that hold any missing critical point of L1, as a read-only array of shape
            (boxes, 2, parameters) with each lower and upper corner, flattened.
        undecided_representatives: the same for L.
        boxes: how many boxes the two searches examined.
        caution: as in `Certificate`.
    """

    complete: bool
    reason: str | None
    undecided_stereotypes: np.ndarray
    undecided_representatives: np.ndarray
    stereotypes: list[CriticalPoint] = dataclasses.field(default_factory=list)
    representatives: list[CriticalPoint] = dataclasses.field(default_factory=list)
    pairs: tuple[tuple[int, int], ...] = ()
    gap: Interval | None = None
    minimiser_gap: Interval | None = None
    theorem1: BoxVerdict = dataclasses.field(default_factory=BoxVerdict)
    boxes: int = 0
    assumptions: tuple[str, ...] = ASSUMPTIONS
    caution: str | None = None

    def __str__(self) -> str:
        def tally(points: list[CriticalPoint]) -> str:
            counts = sorted(collections.Counter(point.index for point in points).items())
            return ", ".join(f"{count} of index {index}" for index, count in counts) or "none"

        rows = {"stereotypes": tally(self.stereotypes), "representatives": tally(self.representatives)}
        rows["pairs"] = f"{len(self.pairs)} proved"
        if self.complete:
            rows |= {"Hausdorff gap": str(self.gap), "Theorem 1": str(self.theorem1)}
        title = (
            "Complete: no critical point in the box is missing." if self.complete else f"Not complete: {self.reason}"
        )
        title += f"\nCaution: {self.caution}" if self.caution else ""
        return "\n".join([title, *(f"  {label:<15} {text}" for label, text in rows.items())])


def critical_points(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    lower: Any,
    upper: Any,
    *,
    args: tuple[Any, ...] = (),
    max_boxes: int | None = None,
) -> Census:
    """Find every critical point of L1 and of L = L1 + L0 in a box, and prove that none is missing.

    The box is cut up until each piece is proved to hold no critical point or exactly one. The work grows
    exponentially with the number of parameters, which may be at most 10. It runs in float64, and not under `jit`.

    Args:
        L1: the majority's loss, `L1(theta, *args)` -> scalar.
        L0: the minority's loss.
        lower: one corner, in the structure of theta. A list of numbers is read as a vector.
        upper: the opposite corner.
        args: passed on to both losses.
        max_boxes: the budget of each search. The default is up to 500,000, and less for a costly loss.

    >>> import jbias
    >>> points = jbias.critical_points(lambda x: (x**2 - 1) ** 2, lambda x: x / 100, -2.0, 2.0)
    >>> points.complete, [point.index for point in points.stereotypes], points.pairs
    (True, [0, 1, 0], ((0, 0), (1, 1), (2, 2)))
    """
    if max_boxes is not None:
        check_counts(max_boxes=max_boxes)
    with host_call("critical_points", lower, upper) as x64, one_blas_thread(0):
        parameters, box = read_box(lower, upper)
        losses = enclose("critical_points", L1, L0, parameters, args, x64)
        try:
            if not (reason := obstacle(losses) or (verdict := compare_on_box(losses, box)).reason):
                budget = max_boxes or min(_MOST_BOXES, max(1000, int(_WORK / sum(map(cells.cost, losses)))))
                if not isinstance(census := _census(losses, parameters, box, budget), str):
                    return dataclasses.replace(census, caution=verdict.caution or census.caution)
                reason = census
        except Unsupported as error:
            reason = describe_missing_rule(losses, error)
    return Census(False, reason, _frozen(box[None]), _frozen(box[None]))


def _census(losses: Sequence[Enclosed], parameters: Parameters, box: np.ndarray, budget: int) -> Census | str:
    """Return the census, or the reason why its points are not those of the user's own call."""
    roots, outcomes = zip(*(find_roots(losses[:count], box, budget) for count in (1, 2)), strict=True)
    centres = np.concatenate([points.tight.mid for points in roots])
    verdict = compare_with_own_call(losses, centres[:: max(1, len(centres) // _COMPARED_POINTS)])
    if verdict.reason:
        return verdict.reason
    failed = [outcome for outcome in outcomes if len(outcome.undecided)]
    result = Census(
        complete=not failed,
        reason=_reason(losses, failed, budget) if failed else None,
        undecided_stereotypes=_frozen(outcomes[0].undecided),
        undecided_representatives=_frozen(outcomes[1].undecided),
        stereotypes=_points(parameters, roots[0]),
        representatives=_points(parameters, roots[1]),
        pairs=tuple(pair_up(losses, *roots)),
        boxes=sum(outcome.examined for outcome in outcomes),
        assumptions=assumptions(losses),
        caution=verdict.caution,
    )
    if failed:
        return result
    return dataclasses.replace(
        result,
        gap=Interval(*hausdorff(*roots)),
        minimiser_gap=Interval(*hausdorff(*(take(points, points.indices == 0) for points in roots))),
        theorem1=theorem1(losses, box, Box(*map(parameters.to_result, box)), roots, budget),
    )


def _reason(losses: Sequence[Enclosed], failed: Sequence[Any], budget: int) -> str:
    start = f"{sum(len(outcome.undecided) for outcome in failed):,} boxes are undecided"
    if any(outcome.rough for outcome in failed):
        kinks = f" ({format_locations(locations)})" if (locations := list_kinks(losses)) else ""
        return f"{start}. A loss has a kink in some{kinks}, or is not finite there. Choose a box that avoids them."
    if any(outcome.examined >= budget for outcome in failed):
        return f"{start}, and the budget of {budget:,} is spent. Raise max_boxes, or look for degenerate points there."
    return f"{start}, and are too small to split. A critical point there may be degenerate."


def _points(parameters: Parameters, roots: Roots) -> list[CriticalPoint]:
    rows = zip(roots.tight.mid, rigorous.norm_above(roots.tight.rad), roots.indices, roots.interior, strict=True)
    return [CriticalPoint(parameters.to_result(x), float(r), int(index), not inner) for x, r, index, inner in rows]


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array

"""Prove that one branch joins two critical points, by a chain of boxes that each hold it over a range of weights."""

import math
from collections.abc import Sequence

from jbias._enclosure.derivatives import Enclosed
from jbias._proof.existence import Located, locate
from jbias._solve.search import newton

_MOST_STEPS = 2000
_WORK = 5e9  # array entries touched; a few seconds


def default_steps(losses: Sequence[Enclosed]) -> int:
    """As many steps as fit a fixed amount of work. It does not depend on the clock, so results repeat."""
    programs = [loss.loss.structure.linearised.product.program for loss in losses]
    entries = sum(math.prod(var.shape) for program in programs for eqn in program.eqns for var in eqn.inputs)
    size = losses[0].loss.structure.size
    steps = min(_MOST_STEPS, int(_WORK / (entries * (size + 100) + size**3)))
    return steps if steps >= 10 else 0


def connect(losses: Sequence[Enclosed], start: Located, end: Located, steps: int) -> bool:
    """Each box contains the last one's enclosure at their shared weight, so by uniqueness the two pieces meet."""
    low, stride, known, x = 0.0, 1.0, start.box, start.centre
    family = start.curvature.family
    for remaining in range(steps, 0, -1):
        high = min(1.0, low + stride)
        found = newton(x, family.curvature((low + high) / 2, x), hessians=4)
        holding = [known, end.box] if high == 1 else [known]
        piece = found and locate(losses, *found, weights=(low, high), holding=holding)
        if not isinstance(piece, Located):
            stride = (high - low) / 2
            if 1 - low > 8 * remaining * stride or stride < 1e-9:
                return False
        elif high == 1:
            return True
        else:
            low, stride, known, x = high, 1.2 * stride, piece.last, piece.last.mid
    return False

"""Show that the user's own call has the discrete outcomes of real arithmetic on a whole region.

`sigmoid(x) < 1` is true for every real x, but false in float32 from x = 17. So the outcomes are enclosed once more,
with every operand widened by the rounding error that the user's dtypes allow. If they are still decided, the user's
call decides them in the same way. That is a backward error model: it takes an elementary function to be accurate to
`_FUNCTION_ERROR` epsilons, and a sum of n terms to n more.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbias._enclosure.ball import Ball, upward
from jbias._enclosure.balls import Balls
from jbias._enclosure.interpreter import MOVES, PRODUCTS, SUMS
from jbias._losses.outcome_check import compute_outcomes
from jbias._losses.own_trace import Precision
from jbias._losses.program import Eqn
from jbias._losses.structure import Derived, Structure

_FUNCTION_ERROR = 16


class _RoundedBalls(Balls):
    def __init__(self, precision: Precision) -> None:
        super().__init__()
        self.precision = precision

    def equation(self, eqn: Eqn, operands: list[Any]) -> Any:
        count_terms = SUMS.get(eqn.name) or PRODUCTS.get(eqn.name)
        is_arithmetic = count_terms or eqn.name in ("add", "sub") or eqn.name.startswith("jbias_")
        # A test of data alone that is left in the program belongs to a formula of ours, and may rely on an exact tie.
        if is_arithmetic or (eqn.varies and eqn.name not in (*MOVES, "scan", "cond", "neg")):
            error = self.precision.epsilon * (_FUNCTION_ERROR + (count_terms(eqn) if count_terms else 0))
            error += self.precision.product_epsilon if eqn.name in ("dot_general", "conv_general_dilated") else 0
            operands = [self._widen(x, error) if isinstance(x, Ball) else x for x in operands]
        return super().equation(eqn, operands)

    def _widen(self, x: Ball, relative_error: Array) -> Ball:
        is_exact = (x.radius == 0) & ((x.mid == 0) | ~jnp.isfinite(x.mid))
        self.require(is_exact | (x.magnitude < self.precision.largest / 2))
        error = relative_error * x.magnitude + self.precision.smallest_normal
        if x.joint:  # its semi-axes are equal
            return Ball(x.mid, upward(x.rad + jnp.linalg.norm(error), error.size), joint=True)
        return Ball(x.mid, jnp.where(is_exact, 0, upward(x.radius + error)))


def decide_outcomes(structure: Structure, data: list[Any], regions: Ball, precision: Precision) -> Array:
    """Return for each row of `regions` whether the outcomes that `structure` computes are decided under rounding."""

    def decide(region: Ball) -> Array:
        interpreter = _RoundedBalls(precision)
        interpreter.call(_derive_outcomes(structure), *data, region)
        return interpreter.decided

    return jax.vmap(decide)(regions)


@functools.lru_cache(maxsize=64)
def _derive_outcomes(structure: Structure) -> Derived:
    return Derived.of(functools.partial(compute_outcomes, structure), structure.data_shapes, structure.vector_shape)

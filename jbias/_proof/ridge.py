"""The quadratic terms of a convex loss, as a loss of their own.

A loss that `shape_of` calls convex is an affine function plus a nonnegative combination of atoms. With zero in the
place of each atom that is not a square, a quadratic is left, and what was taken away is convex. So the constant Hessian
of that quadratic lies below the loss's Hessian at every point. This finds a ridge however it is written.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jbias._losses.loss import Loss
from jbias._losses.program import Eqn
from jbias._losses.rewrite import apply, control_flow
from jbias._losses.structure import Structure


def quadratic_part(loss: Loss) -> Loss:
    """The result means nothing unless `shape_of` calls the loss convex."""
    return dataclasses.replace(loss, structure=_quadratic(loss.structure))


class _Quadratic(Structure):
    def __init__(self, whole: Structure) -> None:
        super().__init__(whole.program, whole.dtype)
        self.whole = whole

    def loss(self, data: Sequence[Any], theta: jax.Array, recompute: bool = True) -> jax.Array:
        value = self.whole.value  # the very program that `shape_of` reads
        return value.program.run([*value.constants, *data, theta], _without_atoms)[0]


def _without_atoms(eqn: Eqn, operands: list[Any]) -> Any:
    # The powers that `shape_of` admits are squares, and roots that are squared again. A stop_gradient marks a shift
    # that cancels, for which any constant will do.
    if eqn.varies and (eqn.name == "stop_gradient" or (eqn.name.startswith("jbias_") and eqn.name != "jbias_power")):
        return jnp.zeros(eqn.outputs[0].shape, eqn.outputs[0].dtype)
    if eqn.name in ("scan", "cond"):  # of data alone, or a cumulative log-sum-exp
        return control_flow(eqn, operands, lambda body, inputs: body.run(inputs, _without_atoms))
    return apply(eqn, operands)


_quadratic = functools.lru_cache(maxsize=64)(_Quadratic)

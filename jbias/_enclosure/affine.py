"""A loss as head(front(theta)), where the front is all of it that is affine in theta.

Then H = A' (the head's Hessian) A with a constant A. A bound that takes absolute values only inside the head keeps the
signs of the data, which on dense features is worth a factor of about their number.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._enclosure.ball import Ball, upward
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed, majorant, slopes, status_of
from jbias._enclosure.interpreter import MOVES, PRODUCTS, SUMS
from jbias._losses.loss import Loss
from jbias._losses.program import Eqn, Program, Var, needed
from jbias._losses.structure import Derived, Structure


class _Part(Structure):
    """A function of ours, of some data and a vector, with all that a `Structure` derives from a loss."""

    def __init__(self, function: Callable[..., Array], data_shapes: Sequence[Any], size: int) -> None:
        self.function = function
        vector = jax.ShapeDtypeStruct((size,), float)
        inputs = tuple(Var(0, shape.shape, shape.dtype, False) for shape in (*data_shapes, vector))
        super().__init__(Program(inputs, (), ()), np.dtype(float))

    def loss(self, data: Sequence[Any], theta: Array, recompute: bool = True) -> Array:
        return self.function(data, theta)


@dataclasses.dataclass(frozen=True)
class _Split:
    front: Derived  # (data, direction, theta) -> the front's values as one vector z, and their derivative
    head: Structure  # of z
    squares: Structure  # sum(weights z^2) / 2, of theta; the weights are its last datum


def comparison_loss(loss: Enclosed, centre: np.ndarray, radius: float) -> Loss | None:
    """Return a quadratic whose Hessian G has -G |x - y| <= H(x) - H(y) <= G |x - y| on the ball, in the matrix order.

    Let N bound the change in the head's Hessian, entry by entry, and a = A v. For any positive s,
    sum N_jk |a_j a_k| <= sum (N s)_j / s_j a_j^2. Return None if the front mixes no parameters, or N is not finite.
    """
    if (split := _split(loss.loss.structure)) is None:
        return None
    smooth, weights = loss.run(_weights, Ball(centre, np.full_like(centre, upward(radius)), joint=True))
    return Loss(loss.loss.name, split.squares, [*loss.loss.data, weights]) if smooth else None


def _weights(structure: Structure, data: list[Any], theta: Ball) -> tuple[Array, Array]:
    split, balls = _split(structure), Balls()
    assert split is not None
    z, change = balls.call(split.front, *data, Ball(0 * theta.mid, jnp.ones_like(theta.mid), joint=True), theta)
    lengths = upward(change.magnitude)  # of the rows of A
    status, coefficients = slopes(split.head, data, balls.filled(z), Ball(0 * lengths, lengths))
    s = jax.lax.optimization_barrier((lengths / lengths.max() + 2.0**-20) / (2 * len(lengths)))
    weights = upward(majorant(split.head, data, coefficients, s, jnp.zeros(())) / s)
    front = status_of(balls, Ball(weights.sum()))
    return status.decided & status.finite & front.decided & front.finite, weights


@functools.lru_cache(maxsize=64)
def _split(structure: Structure) -> _Split | None:
    value = structure.value
    *fixed, theta = value.program.inputs
    affine, inner, outer = {theta}, [], []
    for eqn in value.program.eqns:
        if _is_affine(eqn, affine):
            affine.update(eqn.outputs)
        inner += [eqn] if not eqn.varies or eqn.outputs[0] in affine else []
        outer += [eqn] if eqn.outputs[0] not in affine else []
    outer_eqns, used = needed(outer, value.program.outputs)
    frontier = tuple(sorted(used & affine))
    inner_eqns, _ = needed(inner, frontier)
    if not any(eqn.varies and eqn.name in PRODUCTS and PRODUCTS[eqn.name](eqn) > 1 for eqn in inner_eqns):
        return None
    first = Derived(Program(value.program.inputs, inner_eqns, frontier), value.constants)
    second = Derived(Program((*fixed, *frontier), outer_eqns, value.program.outputs), value.constants)
    ends = np.cumsum([math.prod(var.shape) for var in frontier]).tolist()

    def front(data: Sequence[Any], x: Array) -> Array:
        return jnp.concatenate([part.ravel() for part in first.in_floats(*data, x)])

    def head(data: Sequence[Any], z: Array) -> Array:
        parts = zip(jnp.split(z, ends[:-1]), frontier, strict=True)
        return second.in_floats(*data, *(part.reshape(var.shape) for part, var in parts))[0]

    def squares(data: Sequence[Any], x: Array) -> Array:
        z = front(data[:-1], x)
        return 0.5 * jnp.sum(data[-1] * (z * z))

    shapes, vector = structure.data_shapes, structure.vector_shape
    both = lambda data, pair: jax.jvp(functools.partial(front, data), (pair[1],), (pair[0],))
    return _Split(
        Derived.of(both, shapes, (vector, vector)),
        _Part(head, shapes, ends[-1]),
        _Part(squares, [*shapes, jax.ShapeDtypeStruct((ends[-1],), float)], structure.size),
    )


def _is_affine(eqn: Eqn, affine: set[Var]) -> bool:
    varying = [var for var in eqn.inputs if var.varies]
    if not varying or not affine.issuperset(varying):
        return False
    linear = eqn.name in MOVES or eqn.name in SUMS or eqn.name in ("neg", "add", "add_any", "sub")
    return linear or (eqn.name in PRODUCTS and len(varying) == 1)

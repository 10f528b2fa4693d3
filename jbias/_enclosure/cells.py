"""Enclosures on many boxes at once, for a loss with few parameters."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._enclosure.ball import Ball, upward
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed, majorant, slopes, status_of
from jbias._losses.structure import Structure

_BATCH_ENTRIES = 2**19  # in the largest array of a batch
_LARGEST_BATCH = 512


class Derivatives(NamedTuple):
    """One row for each box. The balls mean nothing in a row that is not `smooth`."""

    smooth: np.ndarray
    at_centre: Ball  # the gradient at the centre
    gradient: Ball
    hessian: Ball


def derivatives(loss: Enclosed, boxes: Ball) -> Derivatives:
    """A box counts as smooth only if the user's own call has the same discrete outcomes on all of it."""
    result = _in_batches(loss, _derivatives, boxes)
    if not loss.outcome_check.sites:
        return result
    batches = (Ball(boxes.mid[rows], upward(boxes.rad[rows])) for rows in _split_rows(loss, boxes))
    is_own = np.concatenate(list(map(loss.has_own_outcomes, batches)))
    return result._replace(smooth=result.smooth & is_own[: len(boxes.mid)])


def lipschitz(loss: Enclosed, boxes: Ball) -> np.ndarray:
    """For each box, a Lipschitz constant of the Hessian on it, or infinity."""
    return _in_batches(loss, _lipschitz, boxes)


def cost(loss: Enclosed) -> int:
    """Roughly, the array entries that one box touches."""
    return sum(_entries(loss)) * (loss.loss.structure.size + 10)


def _entries(loss: Enclosed) -> list[int]:
    program = loss.loss.structure.linearised.product.program
    return [loss.loss.structure.size, *(math.prod(var.shape) for eqn in program.eqns for var in eqn.outputs)]


def _split_rows(loss: Enclosed, boxes: Ball) -> np.ndarray:
    """Return the indices of the boxes in batches of one shape, so that a kernel is compiled once."""
    count, size = boxes.mid.shape
    width = min(_LARGEST_BATCH, max(1, _BATCH_ENTRIES // (size * max(_entries(loss)))))
    return np.arange(math.ceil(count / width) * width).reshape(-1, width) % count


def _in_batches(loss: Enclosed, kernel: Callable[..., Any], boxes: Ball) -> Any:
    count, rows = len(boxes.mid), _split_rows(loss, boxes)
    mid, rad = boxes.mid.T, upward(boxes.rad.T)
    batches = [loss.run(kernel, mid[:, batch], rad[:, batch]) for batch in rows]
    join = lambda *parts: np.moveaxis(np.concatenate(list(map(np.asarray, parts)), -1)[..., :count], -1, 0)
    return jax.tree.map(join, *batches)


def _derivatives(structure: Structure, data: list[Any], centres: Array, radii: Array) -> Derivatives:
    linearised = structure.linearised

    def expand(centre: Array, radius: Array) -> Any:
        balls = Balls()
        value, gradient, *computed = balls.call(linearised.expansion, *data, Ball(centre, radius))
        status = status_of(balls, value)
        return status.decided & status.finite, balls.filled(gradient), computed

    def column(computed: list[Any], unit: Array) -> Ball:
        balls = Balls()
        return balls.filled(balls.call(linearised.product, *linearised.coefficients(data, computed), Ball(unit))[0])

    # The boxes lie along the last axis, where XLA vectorises. The centres are a second half of tiny boxes.
    both = jnp.concatenate([centres, centres], -1), jnp.concatenate([radii, upward(0 * radii)], -1)
    expanded = jax.vmap(expand, -1, -1)(*both)
    smooth, gradient, computed = jax.tree.map(lambda x: x[..., : centres.shape[-1]], expanded)
    at_centre = jax.tree.map(lambda x: x[..., centres.shape[-1] :], expanded[1])
    smooth &= expanded[0][centres.shape[-1] :]
    matrix = lambda computed, _: jax.vmap(column, (None, 0))(computed, jnp.eye(structure.size))
    return Derivatives(smooth, at_centre, gradient, jax.vmap(matrix, -1, -1)(computed, smooth))


def _lipschitz(structure: Structure, data: list[Any], centres: Array, radii: Array) -> Array:
    def bound(centre: Array, radius: Array) -> Array:
        status, coefficients = slopes(structure, data, Ball(centre, radius))
        share = 2.0 ** -structure.size.bit_length()
        rows = majorant(structure, data, coefficients, jnp.full_like(centre, share), jnp.zeros(()))
        return jnp.where(status.decided & status.finite & jnp.isfinite(rows).all(), rows.max() / share, jnp.inf)

    return jax.vmap(bound, -1, -1)(centres, radii)

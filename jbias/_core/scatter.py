"""A scatter whose result is defined where indices repeat."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def scatter_in_order(
    operand: Array, indices: Array, updates: Array, *, dimension_numbers: lax.ScatterDimensionNumbers, **params: Any
) -> Array:
    """Evaluate `lax.scatter` so that the last update of an entry is kept, as on a CPU.

    On a GPU the updates race, so two kernels of one proof could keep different ones and describe different losses.
    """
    if updates.size == 0:
        return operand
    window_axes = dimension_numbers.update_window_dims
    axis_order = [*(axis for axis in range(updates.ndim) if axis not in window_axes), *window_axes]
    ordered = jnp.transpose(updates, axis_order)
    positions = jnp.arange(updates.size).reshape(ordered.shape).transpose(np.argsort(axis_order))
    last = lax.scatter_max(jnp.full(operand.shape, -1), indices, positions, dimension_numbers, **params)
    return jnp.where(last >= 0, jnp.take(ordered.ravel(), last, mode="clip"), operand)

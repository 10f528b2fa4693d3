"""One theta or a batch of them, on the way into a computation on vectors and out of it."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._dynamics.paths import Path
from jbias._dynamics.pointwise import Function
from jbias._losses.loss import normalise
from jbias._losses.parameters import Parameters


class Starts:
    """A batch of thetas.

    Attributes:
        shape: the batch axes.
        leaves: the float leaves as given, with those axes in front.
        dtypes: theirs.
        dtype: the one that the work is done in.
        parameters: the layout of one theta.
    """

    def __init__(self, theta: Any, batch_ndim: int, args: tuple[Any, ...]) -> None:
        batch = Parameters(theta)
        self.leaves, self.dtypes, self.args = list(batch.floats.values()), batch.dtypes, args
        self.shape = _batch_shape([np.shape(leaf) for leaf in self.leaves], batch_ndim)
        self.dtype = jnp.promote_types(jnp.result_type(*set(self.dtypes)), jnp.float32)
        self._shapes = tuple(np.shape(leaf)[batch_ndim:] for leaf in self.leaves)
        self.parameters = Parameters(batch.replace_floats(list(map(_blank, self._shapes, self.dtypes))))

    def vectors(self) -> Array:
        """The batch axes, then one axis for theta."""
        return joined(self.leaves, len(self.shape), self.dtype)

    def function(self, name: str, function: Callable[..., Any]) -> Function:
        return Function.of(normalise(name, function, self.parameters, self.args, self.dtype))

    def event(self, until: Callable[..., Any] | None) -> Function | None:
        if until is None:
            return None

        def checked(*arguments: Any) -> Any:
            value = until(*arguments)
            if getattr(value, "dtype", type(value)) in (bool, np.dtype(bool)):
                raise TypeError("until must return a number that falls to zero, not a Boolean. For a <= b write a - b.")
            return value

        return self.function("until", checked if callable(until) else until)

    def path(self, flat: Path) -> Path:
        """Put the points of `flat` in the structure of theta."""
        pieces = _split((flat.thetas, flat.stop_theta), self._shapes, tuple(self.dtypes))
        thetas, stop_theta = (self.parameters.replace_floats(floats) for floats in pieces)
        return dataclasses.replace(flat, thetas=thetas, stop_theta=stop_theta)


def _batch_shape(shapes: list[tuple[int, ...]], batch_ndim: int) -> tuple[int, ...]:
    if isinstance(batch_ndim, bool) or not isinstance(batch_ndim, int | np.integer) or batch_ndim < 0:
        raise ValueError(f"batch_ndim must be 0 for one point, 1 for a list or 2 for a grid, but is {batch_ndim!r}.")
    if min(map(len, shapes)) < batch_ndim or len({shape[:batch_ndim] for shape in shapes}) > 1:
        raise ValueError(
            f"every float leaf must start with the same batch_ndim={batch_ndim} axes, but the shapes are "
            f"{shapes[:8]}. Stack the points leaf by leaf, or pass batch_ndim=0 for a single point."
        )
    return shapes[0][:batch_ndim]


def _blank(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)


# Each of these two is one kernel: leaf by leaf, a deep pytree would compile and launch hundreds.
@functools.partial(jax.jit, static_argnums=(1, 2))
def joined(leaves: list[Any], batch_ndim: int, dtype: Any) -> Array:
    rows = [leaf.reshape(*leaf.shape[:batch_ndim], math.prod(leaf.shape[batch_ndim:])) for leaf in leaves]
    return jnp.concatenate(rows, -1, dtype)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _split(arrays: tuple[Array, ...], shapes: Any, dtypes: Any) -> list[list[Array]]:
    layout = Parameters(list(map(_blank, shapes, dtypes)))
    return [layout.unflatten(vectors, dtypes) for vectors in arrays]

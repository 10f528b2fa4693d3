"""Convolutions of maps with the axes (height, width, batch, channels), padded so that stride 1 keeps their size.

On a CPU, XLA multiplies matrices at the processor's peak. Its weight gradients of convolutions run at half that, those
inside loops dozens of times slower, and so do convolutions of maps smaller than their kernel. So there, small maps
are convolved by matrix products. A GPU gets XLA's own convolution, which calls cuDNN.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

TAPS = tuple(itertools.product(range(3), range(3)))
_LARGEST_SIDE = 64  # Winograd's transforms are dense matrices here, whose cost for each pixel grows with the side
_POINTS = (0, 1, -1, 2, -0.5)  # where Winograd's algorithm interpolates, with infinity; 2 and -2 would round worse


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Apply a `kernel` of shape (size, size, inputs, outputs) and of the type of `x`, where the size is 1 or 3."""
    if jax.default_backend() == "cpu" and max(x.shape[:2]) <= _LARGEST_SIDE:
        return _by_products(x, kernel, stride)
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=("HWNC", "HWIO", "HWNC"))


@functools.partial(jax.jit, static_argnums=2)
def _by_products(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    dtype = x.dtype
    x, kernel = (array.astype(jnp.promote_types(dtype, jnp.float32)) for array in (x, kernel))
    if len(kernel) == 1:
        y = _product(lax.slice(x, (0,) * 4, x.shape, (stride, stride, 1, 1)), kernel[0, 0])
    elif x.shape[-1] < 16:
        y = _product(_patches(x, stride), lax.collapse(kernel, 0, 3))
    elif stride > 1 or min(x.shape[:2]) <= 2:
        y = _tap_by_tap(x, kernel, stride)
    else:
        y = _winograd(x, kernel)
    return y.astype(dtype)


def _product(a: jax.Array, b: jax.Array, shared: int = 0) -> jax.Array:
    """Contract the last axis of `a` with the first of `b` after the `shared` leading axes that both have."""
    if jax.device_count() > 1:  # merging axes would gather a sharded batch
        return lax.dot_general(a, b, (((a.ndim - 1,), (shared,)), (tuple(range(shared)),) * 2))
    # Only for plain matrices and stacks of them does XLA fold away the transposes in a gradient.
    stack, inner = (math.prod(a.shape[:shared]),) * bool(shared), a.shape[-1]
    rows, columns = a.shape[shared:-1], b.shape[shared + 1 :]
    y = a.reshape(*stack, math.prod(rows), inner) @ b.reshape(*stack, inner, math.prod(columns))
    return y.reshape(*a.shape[:-1], *columns)


def _patches(x: jax.Array, stride: int) -> jax.Array:
    """Put each pixel's 3x3 neighbourhood in its channels, an axis at a time, which copies longer runs."""
    height, width = x.shape[:2]
    x = jnp.pad(x, ((1, 1), (1, 1), (0, 0), (0, 0)))
    for axis, length in ((1, width), (0, height)):
        x = jnp.concatenate([lax.slice_in_dim(x, tap, tap + length, stride, axis) for tap in range(3)], -1)
    return x


def _tap_by_tap(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Multiply each tap with the pixels it reaches. On a 2x2 map, five ninths of the full work would go to padding."""

    def reach(length: int, tap: int) -> tuple[int, int, tuple[int, int]]:
        """The bounds of the pixels, and how many outputs before and after them see only padding."""
        pixels = range(tap - 1, tap - 1 + length, stride)
        before, after = int(pixels[0] < 0), int(pixels[-1] >= length)
        return pixels[0] + before * stride, pixels[-1] - after * stride + 1, (before, after)

    terms = []
    for (i, j), weights in zip(TAPS, jnp.unstack(lax.collapse(kernel, 0, 2)), strict=True):
        (top, bottom, rows), (left, right, columns) = reach(x.shape[0], i), reach(x.shape[1], j)
        if top < bottom and left < right:
            seen = lax.slice(x, (top, left, 0, 0), (bottom, right, *x.shape[2:]), (stride, stride, 1, 1))
            terms.append(jnp.pad(_product(seen, weights), (rows, columns, (0, 0), (0, 0))))
    return functools.reduce(jnp.add, terms)


def _winograd(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Make each 4x4 tile of the output with 36 products in place of 144: F(4x4, 3x3) of Lavin and Gray (2016)."""

    def transform(matrix: ArrayLike, array: jax.Array, axis: int = 0) -> jax.Array:
        matrix = jnp.asarray(matrix, array.dtype)
        return _product(jnp.broadcast_to(matrix, array.shape[:axis] + matrix.shape), array, axis)

    (into_rows, from_rows), (into_columns, from_columns) = (_transforms(length) for length in x.shape[:2])
    weights = transform(np.kron(_values(3), _values(3)), lax.collapse(kernel, 0, 2))
    if max(x.shape[:2]) <= 4:  # one tile, so both axes are transformed at once
        tiles = _product(transform(np.kron(into_rows, into_columns), lax.collapse(x, 0, 2)), weights, 1)
        return transform(np.kron(from_rows, from_columns), tiles).reshape(*x.shape[:3], -1)

    down, across = len(into_rows) // 6, len(into_columns) // 6
    tiles = transform(into_columns, transform(into_rows, x), 1).reshape(6, down, 6, across, *x.shape[2:])
    # Repeating the weights for each row of tiles is cheaper than moving that axis of the tiles.
    weights = jnp.broadcast_to(weights.reshape(6, 1, 6, *kernel.shape[2:]), (6, down, 6, *kernel.shape[2:]))
    tiles = _product(tiles, weights, 3).reshape(6 * down, 6 * across, x.shape[2], -1)
    return transform(from_rows, transform(from_columns, tiles, 1))


def _values(terms: int) -> np.ndarray:
    """The matrix from the coefficients of a polynomial with so many `terms` to its values at the six points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(length: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrices from a line of pixels to six values for each tile of four, point by point, and back."""
    tiles = -(-length // 4)
    into, back = np.zeros((6, tiles, 4 * tiles + 2)), np.zeros((4 * tiles, 6, tiles))
    for tile in range(tiles):
        into[:, tile, 4 * tile : 4 * tile + 6] = np.linalg.inv(_values(6)).T
        back[4 * tile : 4 * tile + 4, :, tile] = _values(4).T
    return into[:, :, 1 : length + 1].reshape(-1, length), back[:length].reshape(length, -1)

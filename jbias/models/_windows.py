"""Max-pools and depthwise convolutions of maps with the axes (height, width, batch, channels), made of slices.

XLA's own forms of both have gradients that are many times slower on a CPU.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jbias.models._convolution import TAPS


@functools.partial(jax.jit, static_argnames=("size", "ceil"))
def max_pool(x: jax.Array, size: int, ceil: bool = True) -> jax.Array:
    """Halve the map with 2x2 windows, or with 3x3 windows and a padding of 1. An odd side rounds up if `ceil`.

    As in PyTorch, a NaN is kept, and the gradient of a tie goes to the first pixel.
    """
    larger = lambda a, b: jnp.where((a >= b) | jnp.isnan(a), a, b)
    for axis in (1, 0):
        odd_side = x.shape[axis] % 2
        even, odd = _phases(_pad(x, axis, 0, odd_side if ceil else -odd_side, -jnp.inf), axis, 2)
        x = larger(even if size == 2 else larger(_pad(odd, axis, 1, -1, -jnp.inf), even), odd)
    return x


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    height, width, *rest = x.shape
    x = jnp.pad(x, ((1, 1), (1, 1), (0, 0), (0, 0)))
    seen = lambda i, j: lax.slice(x, (i, j, 0, 0), (i + height, j + width, *rest), (stride, stride, 1, 1))
    return functools.reduce(jnp.add, (seen(i, j) * kernel[i, j] for i, j in TAPS))


@_depthwise.defjvp
def _depthwise_jvp(
    stride: int, primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """The product rule, only for speed. Sums of slices are fast and sums of pads slow, and a transpose swaps them."""
    (x, kernel), (dx, dkernel) = primals, tangents
    return _depthwise(x, kernel, stride), _by_pads(dx, kernel, stride) + _by_pads(x, dkernel, stride)


def _by_pads(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The same convolution, with each tap's product moved to where it belongs."""
    for axis in (0, 1):
        x = _pad(x, axis, 0, -x.shape[axis] % stride, 0)
    phases, terms = [_phases(rows, 1, stride) for rows in _phases(x, 0, stride)], []
    for i, j in TAPS:
        (up, row), (left, column) = divmod(i - 1, stride), divmod(j - 1, stride)
        padding = (1 - up, 1 + up), (1 - left, 1 + left), (0, 0), (0, 0)
        terms.append(jnp.pad(phases[row][column] * kernel[i, j], padding))
    return functools.reduce(jnp.add, terms)[1:-1, 1:-1]


@functools.partial(jax.jit, static_argnums=2)
def depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolve each channel with its own part of a `kernel` of shape (3, 3, 1, channels), with a padding of 1."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    return _depthwise(x.astype(wide), kernel.astype(wide), stride).astype(x.dtype)


def _phases(x: jax.Array, axis: int, count: int) -> tuple[jax.Array, ...]:
    """Every `count`-th entry, from each start. Unlike strided slices, this has a gradient that pads nothing."""
    return jnp.unstack(x.reshape(*x.shape[:axis], x.shape[axis] // count, count, *x.shape[axis + 1 :]), axis=axis + 1)


def _pad(x: jax.Array, axis: int, before: int, after: int, value: float) -> jax.Array:
    """Pad one axis, or with negative widths crop it."""
    widths = [(before, after, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return lax.pad(x, jnp.array(value, x.dtype), widths)

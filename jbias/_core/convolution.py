"""Convolution as a gather and a matrix product, for the kernels whose rounding errors are counted.

XLA hands its own convolution to cuDNN, which may use an FFT or Winograd's algorithm. Their errors are not bounded by
those of a sum of products. Here each output is one dot product of length (window size) x (input features per group).
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MAX_EXPANSION = 32  # the patches held at one time have at most this many entries per entry of the largest operand


def convolve_directly(
    image: Array,
    kernel: Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    preferred_element_type: Any = None,
    **_: Any,
) -> Array:
    """Evaluate the primitive `conv_general_dilated`, given its operands and parameters."""
    image = jnp.transpose(image, dimension_numbers.lhs_spec)  # batch, feature, spatial axes
    kernel = jnp.transpose(kernel, dimension_numbers.rhs_spec)  # output feature, input feature, spatial axes
    output_features, input_features, *window_shape = kernel.shape
    group_count, batch_size = feature_group_count * batch_group_count, len(image) // batch_group_count
    dtype = preferred_element_type or image.dtype
    padded_shape = [
        _dilate(length, dilation) + low + high
        for length, dilation, (low, high) in zip(image.shape[2:], lhs_dilation, padding, strict=True)
    ]
    spatial_shape = [
        max(0, (length - _dilate(side, dilation)) // stride + 1) if length > 0 else 0
        for length, side, dilation, stride in zip(padded_shape, window_shape, rhs_dilation, window_strides, strict=True)
    ]
    output_shape = (*spatial_shape, batch_size, output_features)
    output_order = np.array([-2, -1, *range(len(spatial_shape))])[np.argsort(dimension_numbers.out_spec)]
    if 0 in (*output_shape, kernel.size):
        return jnp.zeros(output_shape, dtype).transpose(output_order)

    edges = [(low, high, dilation - 1) for (low, high), dilation in zip(padding, lhs_dilation, strict=True)]
    padded = lax.pad(image, jnp.zeros((), image.dtype), [(0, 0, 0), (0, 0, 0), *edges])
    pixels = padded.reshape(batch_group_count, batch_size, feature_group_count, input_features, -1)
    pixels = pixels.transpose(0, 2, 1, 4, 3).reshape(group_count, batch_size, -1, input_features)
    weights = kernel.reshape(group_count, output_features // group_count, input_features, -1)
    weights = weights.transpose(0, 3, 2, 1).reshape(group_count, -1, output_features // group_count)
    offsets = _compute_flat_indices(window_shape, rhs_dilation, padded_shape)

    def convolve_windows(starts: Array) -> Array:
        patches = jnp.take(pixels, starts[:, None] + offsets, axis=2, mode="clip")
        rows = patches.reshape(group_count, batch_size * len(starts), -1)
        sums = lax.dot_general(rows, weights, (((2,), (1,)), ((0,), (0,))), lax.Precision.HIGHEST, dtype)
        return sums.reshape(group_count, batch_size, len(starts), -1).transpose(2, 1, 0, 3)

    starts = _compute_flat_indices(spatial_shape, window_strides, padded_shape)
    patch_entries = len(starts) * group_count * batch_size * weights.shape[1]
    max_entries = _MAX_EXPANSION * max(padded.size, kernel.size, math.prod(output_shape))
    chunk_count = math.ceil(patch_entries / max_entries)
    if chunk_count == 1:
        return convolve_windows(starts).reshape(output_shape).transpose(output_order)
    chunks = jax.lax.map(convolve_windows, jnp.pad(starts, (0, -len(starts) % chunk_count)).reshape(chunk_count, -1))
    return lax.collapse(chunks, 0, 2)[: len(starts)].reshape(output_shape).transpose(output_order)


def _dilate(length: int, dilation: int) -> int:
    return (length - 1) * dilation + 1 if length else 0


def _compute_flat_indices(grid_shape: Sequence[int], steps: Sequence[int], array_shape: Sequence[int]) -> Array:
    """Return the row-major indices in `array_shape` of a grid that starts at the origin and has spacing `steps`."""
    indices = np.zeros(1, np.int64)
    for count, step, length in zip(grid_shape, steps, array_shape, strict=True):
        indices = np.add.outer(indices * length, np.arange(count) * step).ravel()
    return jnp.asarray(indices)

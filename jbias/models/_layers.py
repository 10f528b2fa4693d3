"""Layers with PyTorch's conventions. Each computes in the type of its input.

Inside a network, images have the axes (height, width, batch, channels), so that a pixel of the batch is one matrix.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jbias.models._convolution import convolve
from jbias.models._windows import depthwise

# PyTorch's Kaiming rules. Flax's `he_normal` truncates the normal distribution, and these do not.
FAN_OUT_NORMAL = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
FAN_IN_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
SMALL_NORMAL = nn.initializers.normal(0.01)


def relu(x: jax.Array) -> jax.Array:
    """Its slope at 0 is 0 as written, whereas `jax.nn.relu` needs a custom rule for that."""
    return jnp.where(x <= 0, 0, x)


def dense(x: jax.Array, features: int, kernel_init: Callable[..., jax.Array], **options: Any) -> jax.Array:
    return nn.Dense(features, dtype=x.dtype, kernel_init=kernel_init, **options)(x)


def flatten(x: jax.Array) -> jax.Array:
    """Make a row of each image."""
    return jax.lax.collapse(x.transpose(2, 0, 1, 3), 1)


class Conv(nn.Module):
    """A 1x1 convolution, or a 3x3 one with a padding of 1 on every side, whatever the stride."""

    features: int
    size: int = 3
    stride: int = 1
    use_bias: bool = False
    kernel_init: Callable[..., jax.Array] = FAN_OUT_NORMAL

    def __call__(self, x: jax.Array) -> jax.Array:
        y, bias = self.apart(x)
        return y + bias

    @nn.compact
    def apart(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the convolution and the bias, for a caller that can add it after pooling, or not at all."""
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32) if self.use_bias else 0
        return convolve(x, kernel.astype(x.dtype), self.stride), jnp.asarray(bias, x.dtype)


class Depthwise(nn.Module):
    """A 3x3 convolution of each channel by itself."""

    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return depthwise(x, self.param("kernel", FAN_OUT_NORMAL, (3, 3, 1, x.shape[-1]), jnp.float32), self.stride)


class BatchNorm(nn.Module):
    """Normalise the last axis. Unlike Flax's layer, it keeps the unbiased variance, as PyTorch's does.

    With `ghost`, a table is normalised in near-equal runs of at most that many rows, whose statistics are averaged.
    """

    momentum: float = 0.9
    ghost: int | None = None

    @nn.compact
    def __call__(
        self, x: jax.Array, train: bool, offset: ArrayLike = 0, pool: Callable[[jax.Array], jax.Array] | None = None
    ) -> jax.Array:
        """Return `pool(normalised(x + offset))` for a max-pool, in fewer passes over `x` than those steps take."""
        shape, dtype = x.shape[-1:], x.dtype
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)

        x = x.astype(jnp.promote_types(dtype, jnp.float32))
        if train and not self.is_initializing():
            mean, var, (overall, unbiased) = _statistics(x, self.ghost)
            for kept, new in ((running_mean, overall + offset), (running_var, unbiased)):
                kept.value = (self.momentum * kept.value + (1 - self.momentum) * new).astype(kept.value.dtype)
        else:
            mean, var = running_mean.value.astype(x.dtype) - offset, running_var.value.astype(x.dtype)

        if pool is not None:  # the largest output comes from the largest input, or with a negative scale the smallest
            sign = jnp.where(scale < 0, -1, 1).astype(x.dtype)
            x = pool(x * sign) * sign
        gain = scale * jax.lax.rsqrt(var + 1e-5)
        return ((x - mean) * gain + bias if x.ndim == 2 else x * gain + (bias - mean * gain)).astype(dtype)


def _statistics(x: jax.Array, ghost: int | None) -> tuple[jax.Array, jax.Array, tuple[jax.Array, jax.Array]]:
    """Return the mean and the variance that normalise `x`, and the pair that goes into the running statistics."""
    count, axes = x.size // x.shape[-1], tuple(range(x.ndim - 1))
    if ghost is not None and count > ghost:
        runs = -(-count // ghost)
        run = np.arange(count) * runs // count
        sizes = np.bincount(run)[:, None].astype(x.dtype)
        average = lambda x: jax.ops.segment_sum(x, run, runs, indices_are_sorted=True) / sizes
        mean = average(x)
        var = average(jnp.square(x - mean[run]))
        return mean[run], var[run], (mean.mean(0), (var * (sizes / np.maximum(sizes - 1, 1))).mean(0))

    mean = x.mean(axes)
    # Maps take one pass, as in Flax. A table's column may lie far from 0, where that formula cancels.
    var = jnp.square(x - mean).mean(axes) if x.ndim == 2 else relu((x * x).mean(axes) - mean * mean)
    return mean, var, (mean, var * (count / max(count - 1, 1)))

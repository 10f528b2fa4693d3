"""SqueezeNet (Iandola et al., 2016) as the paper's authors built it for small images."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jbias.models._base import Classifier
from jbias.models._layers import SMALL_NORMAL, Conv, relu
from jbias.models._windows import max_pool


class SqueezeNet(Classifier):
    """A 3x3 stem and a fire module for each `squeeze` width, with max-pools after the stem and modules 2 and 4.

    There is no BatchNorm. The head ends in a ReLU and an average, so no logit is negative.
    """

    squeeze: tuple[int, ...] = (16, 16, 32, 32, 48, 48, 64, 64)
    width: int = 64
    dropout: float = 0.5

    counts = ("squeeze", "width")
    fractions = ("dropout",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classes == 1:
            raise ValueError("SqueezeNet's logits are never negative, so one cannot tell two classes. Use classes=2.")

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        def layer(x: jax.Array, features: int, size: int, pool: bool = False) -> jax.Array:
            x, bias = Conv(features, size, use_bias=True, kernel_init=nn.initializers.he_uniform()).apart(x)
            return relu((max_pool(x, 2) if pool else x) + bias)  # pooling first is the same, and cheaper

        x = layer(x, self.width, 3, pool=True)
        for module, width in enumerate(self.squeeze, 1):
            x = layer(x, width, 1)
            x = jnp.concatenate([layer(x, 4 * width, size, pool=module in (2, 4)) for size in (1, 3)], -1)
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return relu(Conv(self.classes, 1, use_bias=True, kernel_init=SMALL_NORMAL)(x)).mean((0, 1))

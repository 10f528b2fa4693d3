"""The network that the paper calls MobileNetV2, and MobileNetV2."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jbias.models._base import Classifier
from jbias.models._layers import SMALL_NORMAL, BatchNorm, Conv, Depthwise, dense, relu


class AuthorsMobileNet(Classifier):
    """The MobileNet of the paper's Table 2. It is in the style of version 1: no residuals and no expansion layers.

    After a 3x3 stem, each of `widths` is a 3x3 depthwise layer and a 1x1 layer. Every second pair halves the map.
    """

    widths: tuple[int, ...] = (64, 128, 128, 256, 256, 512, 512)
    stem: int = 32

    counts = ("widths", "stem")

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        finish = lambda x: relu(BatchNorm()(x, train))
        x = finish(Conv(self.stem)(x))
        for pair, width in enumerate(self.widths):
            x = finish(Depthwise(stride=1 + pair % 2)(x))
            x = finish(Conv(width, 1)(x))
        return dense(x.mean((0, 1)), self.classes, SMALL_NORMAL)


class MobileNetV2(Classifier):
    """MobileNetV2 (Sandler et al., 2018): inverted residuals, linear bottlenecks and ReLU6. The paper did not use it.

    Stage i has `blocks[i]` blocks of `widths[i]` channels, the first with `strides[i]`. Blocks expand sixfold, except
    in the first stage. The default strides suit small images; those for ImageNet are `stem_stride=2` and
    `strides=(1, 2, 2, 2, 1, 2, 1)`.
    """

    widths: tuple[int, ...] = (16, 24, 32, 64, 96, 160, 320)
    blocks: tuple[int, ...] = (1, 2, 3, 4, 3, 3, 1)
    strides: tuple[int, ...] = (1, 1, 2, 2, 1, 2, 1)
    stem: int = 32
    stem_stride: int = 1
    head: int = 1280
    dropout: float = 0.2

    counts = ("widths", "blocks", "strides", "stem", "stem_stride", "head")
    fractions = ("dropout",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.widths) == len(self.blocks) == len(self.strides):
            raise ValueError("widths, blocks and strides must each have one entry for every stage.")

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        def finish(x: jax.Array) -> jax.Array:
            x = relu(BatchNorm()(x, train))
            return jnp.where(x >= 6, 6, x)

        x = finish(Conv(self.stem, 3, self.stem_stride)(x))
        for stage, (width, blocks, stride) in enumerate(zip(self.widths, self.blocks, self.strides, strict=True)):
            for block in range(blocks):
                y = finish(Conv(6 * x.shape[-1], 1)(x)) if stage > 0 else x
                y = finish(Depthwise(stride if block == 0 else 1)(y))
                y = BatchNorm()(Conv(width, 1)(y), train)
                x = x + y if x.shape == y.shape else y
        x = finish(Conv(self.head, 1)(x)).mean((0, 1))
        return dense(nn.Dropout(self.dropout, deterministic=not train)(x), self.classes, SMALL_NORMAL)

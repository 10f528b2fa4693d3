"""ResNets (He et al., 2016) as the paper's authors built them for small images."""

import jax

from jbias.models._base import Classifier
from jbias.models._layers import BatchNorm, Conv, dense, relu
from jbias.models._windows import max_pool


class ResNet(Classifier):
    """A 3x3 stem, a 3x3 max-pool, and stages of residual `blocks` that double `width` and halve the map.

    The usual CIFAR variant has no max-pool, and costs four times as much. A `bottleneck` block widens fourfold and
    strides in its 3x3 layer. No convolution has a bias, with `batch_norm` or without.
    """

    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False
    width: int = 64
    batch_norm: bool = True

    counts = ("blocks", "width")

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        def layer(x: jax.Array, features: int, size: int, stride: int = 1) -> jax.Array:
            x = Conv(features, size, stride)(x)
            return BatchNorm()(x, train) if self.batch_norm else x

        x = relu(max_pool(layer(x, self.width, 3), 3))  # pooling before the ReLU is the same, and cheaper
        for stage, blocks in enumerate(self.blocks):
            width = self.width * 2**stage
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                if self.bottleneck:
                    y = layer(relu(layer(relu(layer(x, width, 1)), width, 3, stride)), 4 * width, 1)
                else:
                    y = layer(relu(layer(x, width, 3, stride)), width, 3)
                x = relu(y + (x if x.shape == y.shape else layer(x, y.shape[-1], 1, stride)))

        bound = x.shape[-1] ** -0.5
        uniform = lambda key, shape, dtype: jax.random.uniform(key, shape, dtype, -bound, bound)
        return dense(x.mean((0, 1)), self.classes, uniform, bias_init=uniform)

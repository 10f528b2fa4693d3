"""Two networks small enough to train on a CPU."""

import flax.linen as nn
import jax

from jbias.models._base import Classifier
from jbias.models._layers import FAN_IN_NORMAL, Conv, dense, flatten, relu
from jbias.models._windows import max_pool

HEAD = nn.initializers.lecun_normal()


class MLP(Classifier):
    """Fully connected ReLU layers of the `hidden` widths on the flattened input. With none, a linear model."""

    hidden: tuple[int, ...] = (128, 128)

    input_ndim = None
    counts = ("hidden",)

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        x = jax.lax.collapse(x, 1)
        for width in self.hidden:
            x = relu(dense(x, width, FAN_IN_NORMAL))
        return dense(x, self.classes, HEAD)


class ConvNet(Classifier):
    """A 3x3 convolution, a 2x2 max-pool and a ReLU for each of `widths`, then a hidden layer.

    It has no BatchNorm and no dropout, so a row's loss does not depend on its batch or on the mode.
    """

    widths: tuple[int, ...] = (16, 32, 64)
    hidden: int = 128

    counts = ("widths", "hidden")

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        for width in self.widths:
            x, bias = Conv(width, use_bias=True, kernel_init=FAN_IN_NORMAL).apart(x)
            x = relu(max_pool(x, 2) + bias)
        x = relu(dense(flatten(x), self.hidden, FAN_IN_NORMAL))
        return dense(x, self.classes, HEAD)

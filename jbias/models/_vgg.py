"""VGG networks (Simonyan and Zisserman, 2015) with BatchNorm and one linear head."""

import functools

import jax

from jbias.models._base import Classifier
from jbias.models._layers import SMALL_NORMAL, BatchNorm, Conv, dense, flatten, relu
from jbias.models._windows import max_pool


class VGG(Classifier):
    """Groups of 3x3 `layers`, each ended by a 2x2 max-pool. Widths double from `width` up to eight times that."""

    layers: tuple[int, ...] = (1, 1, 2, 2, 2)
    width: int = 64
    batch_norm: bool = True

    counts = ("layers", "width")

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        if min(x.shape[:2]) < (side := 2 ** len(self.layers)):
            raise ValueError(
                f"VGG needs images of at least {side}x{side}, not {x.shape[0]}x{x.shape[1]}. "
                "Put the channels last, or give it fewer groups in layers=."
            )
        pool = functools.partial(max_pool, size=2, ceil=False)  # before the ReLU, which is the same and cheaper
        for group, layers in enumerate(self.layers):
            for layer in range(1, layers + 1):
                x, bias = Conv(self.width * min(2**group, 8), use_bias=True).apart(x)
                if self.batch_norm:
                    x = relu(BatchNorm()(x, train, bias, pool if layer == layers else None))
                else:
                    x = relu((pool(x) if layer == layers else x) + bias)
        return dense(flatten(x), self.classes, SMALL_NORMAL)

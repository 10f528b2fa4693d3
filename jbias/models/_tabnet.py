"""The network that the paper calls TabNet, and TabNet."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from jbias.models._base import Classifier
from jbias.models._layers import FAN_IN_NORMAL, BatchNorm, dense, relu


class AuthorsTabNet(Classifier):
    """The TabNet of the paper's Adult experiment. Its masks come from a softmax, so they select nothing.

    It has no gated units, shared layers, ghost batches or sparsity penalty. Each block is twice (linear, ReLU,
    BatchNorm), and its output is split into `decision` and `attention` features. The head sees all decision features.
    """

    decision: int = 32
    attention: int = 32
    steps: int = 5
    relaxation: float = 1.5

    input_ndim = 2
    counts = ("decision", "attention", "steps")

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        def block(y: jax.Array) -> list[jax.Array]:
            for _ in range(2):
                y = BatchNorm()(relu(dense(y, self.decision + self.attention, FAN_IN_NORMAL)), train)
            return jnp.split(y, [self.decision], -1)

        decision, attention = block(x)
        decisions, prior = [decision], jnp.ones_like(x)
        for _ in range(self.steps):
            mask = prior * jax.nn.softmax(BatchNorm()(dense(attention, x.shape[-1], FAN_IN_NORMAL), train))
            prior *= self.relaxation - mask
            decision, attention = block(mask * x)
            decisions.append(decision)
        return dense(jnp.concatenate(decisions, -1), self.classes, FAN_IN_NORMAL)


class SparsemaxTabNet(Classifier):
    """TabNet (Arik and Pfister, 2021), with sparsemax masks, gated units, shared layers and ghost batches.

    The paper on majority rules did not use it. Each block has two gated layers whose weights all steps share, and two
    of its own. Columns enter as numbers: encode categories first. With `mutable=["intermediates"]` it also gives
    "masks", of shape (steps, rows, columns), and their mean "entropy", which is the original's sparsity penalty.
    """

    decision: int = 16
    attention: int = 16
    steps: int = 5
    relaxation: float = 1.5
    ghost_batch: int = 128
    momentum: float = 0.9

    input_ndim = 2
    counts = ("decision", "attention", "steps", "ghost_batch")
    fractions = ("momentum",)

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        linear = functools.partial(nn.Dense, use_bias=False, dtype=x.dtype, kernel_init=nn.initializers.glorot_normal())
        normalise = lambda y: BatchNorm(self.momentum, self.ghost_batch)(y, train)
        gates = 2 * (self.decision + self.attention)
        first, second = linear(gates), linear(gates)

        def block(y: jax.Array) -> list[jax.Array]:
            y = jax.nn.glu(normalise(first(y)))
            for layer in (second, linear(gates), linear(gates)):
                y = (y + jax.nn.glu(normalise(layer(y)))) * 0.5**0.5
            return jnp.split(y, [self.decision], -1)

        x = BatchNorm(self.momentum)(x, train)
        _, attention = block(x)
        decisions, masks, prior = [], [], jnp.ones_like(x)
        for _ in range(self.steps):
            masks.append(mask := sparsemax(prior * normalise(linear(x.shape[-1])(attention))))
            prior *= self.relaxation - mask
            decision, attention = block(mask * x)
            decisions.append(relu(decision))

        stacked = jnp.stack(masks).astype(jnp.promote_types(x.dtype, jnp.float32))
        self.sow("intermediates", "masks", stacked)
        self.sow("intermediates", "entropy", -(stacked * jnp.log(stacked + 1e-15)).sum(-1).mean())
        return linear(self.classes)(functools.reduce(jnp.add, decisions))


def sparsemax(logits: jax.Array) -> jax.Array:
    """Return the nearest point of the probability simplex, along the last axis (Martins and Astudillo, 2016).

    >>> sparsemax(jnp.array([1.0, 0.5, -1.0])).tolist()
    [0.75, 0.25, 0.0]
    """
    z = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    z -= jax.lax.stop_gradient(z).max(-1, keepdims=True)
    # Sorting only finds the support. On it the map is affine, so that derivatives need not pass through the sort.
    totals = jnp.cumsum(jnp.sort(jax.lax.stop_gradient(z), descending=True), -1)
    dropped = z <= ((totals - 1) / jnp.arange(1, z.shape[-1] + 1, dtype=z.dtype)).max(-1, keepdims=True)
    threshold = (jnp.where(dropped, 0, z).sum(-1, keepdims=True) - 1) / (~dropped).sum(-1, z.dtype, keepdims=True)
    return jnp.where(dropped, 0, relu(z - threshold)).astype(logits.dtype)

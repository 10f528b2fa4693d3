"""Everyday losses and layers can be enclosed, and the enclosure agrees with JAX's own gradient."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jbias._enclosure.ball import Ball
from jbias._enclosure.balls import Balls
from jbias._losses.loss import normalise
from jbias._losses.parameters import Parameters

POINT = np.random.default_rng(0).normal(size=(4, 3))
CLASSES = np.array([0, 2, 1, 0])
HOT = np.eye(3)[CLASSES]
ALLOWED = (HOT + np.eye(4, 3)) > 0
losses = optax.losses


def layer(module, shape=(4, 3), **options):
    def apply(z):
        with jax.ensure_compile_time_eval():
            variables = module.init(jax.random.key(0), jnp.zeros(shape), **options)
        return module.apply(variables, z.reshape(shape), **options) ** 2

    return apply


CASES = {
    **{
        name: lambda z, name=name: getattr(losses, name)(z, HOT)
        for name in (
            *("cosine_distance", "cosine_similarity", "dice_loss", "binary_dice_loss", "huber_loss", "l2_loss"),
            *("log_cosh", "poly_loss_cross_entropy", "ranking_softmax_loss", "safe_softmax_cross_entropy"),
            *("sigmoid_binary_cross_entropy", "sigmoid_focal_loss", "softmax_cross_entropy", "squared_error"),
        )
    },
    **{
        name: lambda z, name=name: getattr(losses, name)(z, CLASSES)
        for name in ("multiclass_hinge_loss", "multiclass_perceptron_loss", "multiclass_sparsemax_loss", "ntxent")
    },
    **{
        name: lambda z, name=name: getattr(losses, name)(z, 2 * HOT - 1)
        for name in ("hinge_loss", "perceptron_loss", "sparsemax_loss")
    },
    "kl_divergence": lambda z: losses.kl_divergence(jax.nn.log_softmax(z), HOT),
    "smooth_labels": lambda z: losses.softmax_cross_entropy(z, losses.smooth_labels(HOT, 0.1)),
    "triplet_margin_loss": lambda z: losses.triplet_margin_loss(z, HOT, z[::-1]),
    "ctc_loss": lambda z: losses.ctc_loss(z[None], np.zeros((1, 4)), np.array([[1, 2]]), np.zeros((1, 2))),
    "masked with -inf": lambda z: losses.softmax_cross_entropy_with_integer_labels(
        jnp.where(ALLOWED, z, -jnp.inf), CLASSES
    ),
    "masked with where": lambda z: jax.nn.softmax(z, where=ALLOWED) ** 2 + jax.nn.logsumexp(z, where=ALLOWED),
    "activations": lambda z: sum(
        getattr(jax.nn, name)(z)
        for name in ("elu", "selu", "celu", "leaky_relu", "relu6", "hard_swish", "mish", "soft_sign", "standardize")
    ),
    "attention": layer(nn.SelfAttention(1), (1, 4, 3), mask=np.tri(4) > 0),
    "batch norm": layer(nn.BatchNorm(use_running_average=True)),
    "group norm": layer(nn.GroupNorm(1)),
    "transposed convolution": layer(nn.ConvTranspose(2, (2,), (2,)), (1, 4, 3)),
    "recurrence": layer(nn.RNN(nn.GRUCell(2, param_dtype=jnp.float64)), (1, 4, 3)),
    "max pool": lambda z: nn.max_pool(nn.relu(z[None]), (2,), padding="SAME") ** 2,
    "statistics": lambda z: z.std() + jnp.median(z) + jnp.sort(z)[0, 1] ** 2 + jax.lax.top_k(z, 2)[0].prod(),
    "checkpoint": jax.checkpoint(lambda z: jax.lax.fori_loop(0, 3, lambda i, x: jnp.sin(x) * i + z, z)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_enclosed(name):
    function = lambda z: jnp.sum(CASES[name](z))
    with jax.enable_x64():
        loss = normalise("L1", function, Parameters(POINT), (), np.float64)

        @jax.jit
        def enclose(data, x):
            balls = Balls()
            data = [Ball(array) if array.dtype == float else array for array in data]
            value, gradient, *_ = balls.call(loss.structure.linearised.expansion, *data, Ball(x, 1e-9 + 0 * x))
            return balls.decided & jnp.isfinite(value.magnitude), gradient

        smooth, gradient = jax.device_get(enclose(loss.data, POINT.ravel()))
        expected = np.ravel(jax.jit(jax.grad(function))(POINT))
    assert smooth and expected.any() and gradient.radius.max() < 1e-4
    assert (abs(gradient.mid - expected) <= 1e-6 * (1 + abs(expected))).all()  # layers keep some work in float32

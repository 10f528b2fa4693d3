"""Models as people write them. The oracle is Newton's step with JAX's own derivatives of the untouched function."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

import jbias

RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(40, 16)).astype(np.float32)
LABELS = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)
MINORITY = np.arange(40) < 4


def assert_agrees_with_jax(cert, L1, L0):
    assert cert.proved, cert.reason
    points = (
        (L1, cert.stereotype, cert.index),
        (lambda p: L1(p) + L0(p), cert.representative, cert.representative_index),
    )
    with jax.enable_x64():
        for loss, point, index in points:
            x, unravel = ravel_pytree(point)
            flat = lambda v, loss=loss, unravel=unravel: loss(unravel(v))
            gradient, hessian = jax.jit(lambda v, flat=flat: (jax.grad(flat)(v), jax.hessian(flat)(v)))(x)
            assert np.linalg.norm(np.linalg.solve(hessian, gradient)) < 1e-10
            assert (np.linalg.eigvalsh(hessian) < 0).sum() == index
    assert cert.gap.lo > 1e-4 and cert.gap.width < 1e-7


def check(apply, theta, ridge=0.03):
    loss = lambda p, batch: optax.softmax_cross_entropy_with_integer_labels(apply(p, batch[0]), batch[1])
    L1, L0 = jbias.group_losses(loss, (X.astype(float), LABELS), MINORITY, ridge)
    assert_agrees_with_jax(jbias.certify(L1, L0, theta, pairing_steps=0), L1, L0)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.silu(nn.Conv(2, (2, 2), padding="VALID")(x.reshape(-1, 4, 4, 1)))
        x = nn.avg_pool(x, (2, 2))
        return nn.Dense(2)(nn.gelu(x.reshape(len(x), -1)))


def test_a_linen_convolutional_network():
    model = Convolutional()
    check(model.apply, model.init(jax.random.key(0), X))


def test_an_nnx_network_with_layer_norm():
    rngs = nnx.Rngs(0)
    exact_gelu = lambda x: nnx.gelu(x, approximate=False)
    layers = nnx.Linear(16, 3, rngs=rngs), nnx.LayerNorm(3, epsilon=0.5, rngs=rngs), exact_gelu
    graph, state = nnx.split(nnx.Sequential(*layers, nnx.Linear(3, 2, rngs=rngs)))
    check(lambda p, x: nnx.merge(graph, p)(x), state, ridge=0.01)


def test_an_equinox_network_with_its_functions_as_leaves():
    model = eqx.nn.MLP(16, 2, 2, 1, jnp.tanh, key=jax.random.key(0))
    loss = lambda p, batch: optax.softmax_cross_entropy_with_integer_labels(jax.vmap(p)(batch[0]), batch[1])
    L1, L0 = jbias.group_losses(loss, (X, LABELS), MINORITY, 0.03)
    cert = jbias.certify(L1, L0, model, pairing_steps=0)
    assert cert.proved and cert.stereotype.activation is jnp.tanh
    assert max(abs(g).max() for g in jax.tree.leaves(eqx.filter_grad(L1)(cert.stereotype))) < 1e-5
    assert np.shape(cert.to_dict()["stereotype"]["layers.0.weight"]) == (2, 16)


def test_a_recurrent_network():
    def apply(p, x):
        step = lambda h, column: (jnp.tanh(h @ p["U"] + column[:, None] * p["v"]), None)
        return jax.lax.scan(step, jnp.zeros((len(x), 2)), x.T[:3])[0]

    check(apply, {"U": np.eye(2), "v": np.array([0.5, -0.3])})


@pytest.mark.parametrize("loss", [optax.huber_loss, optax.log_cosh, optax.sigmoid_focal_loss])
def test_other_losses_of_optax(loss):
    L1, L0 = jbias.group_losses(lambda w, b: loss(b[0] @ w, b[1]), (X.astype(float), LABELS * 1.0), MINORITY, 0.01)
    assert_agrees_with_jax(jbias.certify(L1, L0, np.zeros(16), pairing_steps=0), L1, L0)


def test_a_relu_network_away_from_its_kinks_and_on_them():
    inputs = np.array([-2.0, -1.0, 1.0, 2.0, 3.0])
    loss = lambda p, x: (jax.nn.relu(p[0] * x + p[1]) * p[2] - jnp.maximum(x, 0)) ** 2
    L1, L0 = jbias.group_losses(loss, inputs, inputs == 3, 0.1)
    assert_agrees_with_jax(jbias.certify(L1, L0, np.array([1.0, 0.0, 1.0])), L1, L0)
    L1, L0 = jbias.group_losses(loss, inputs, inputs == 3)  # rescaling the two layers changes nothing
    cert = jbias.certify(L1, L0, np.array([1.0, 0.1, 2.0]))
    assert not cert.proved and "singular" in cert.reason and cert.gap_estimate < 1e-6

"""The bound on M that keeps the signs of the data, against Hessians from JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jbias
from jbias._losses.parameters import Parameters
from jbias._proof.entry import enclose
from jbias._proof.theorems import Theorems, _signed_lipschitz

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(600, 30)), RANDOM.integers(0, 2, 600)


def logistic(w, batch):
    return optax.sigmoid_binary_cross_entropy(batch[0] @ w, batch[1])


@pytest.mark.parametrize(
    ("loss", "tight"),
    [
        (lambda w: jnp.exp(X[0] @ w / 5 + 1) + w @ w, True),
        (lambda w: jax.nn.logsumexp(X[:, :10] @ w.reshape(10, 3) + w[:3], -1).mean(), False),
        (lambda w: jnp.mean((jnp.tanh(X[:, :9] @ w[:27].reshape(9, 3)) @ w[27:] - Y) ** 2), False),
    ],
)
def test_it_bounds_every_sampled_slope(loss, tight):
    centre, radius = np.linspace(-0.3, 0.3, 30), 0.05
    directions = np.concatenate([X[:1], np.random.default_rng(1).normal(size=(99, 30))])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    with jax.enable_x64():
        bound = _signed_lipschitz(enclose("test", loss, loss, Parameters(centre), (), True)[0], centre, radius)
        hessians = jax.jit(jax.vmap(jax.hessian(loss)))
        change = hessians(centre + radius * directions) - hessians(centre + 0.99 * radius * directions)
    slope = np.linalg.norm(change, 2, (1, 2)).max() / (0.01 * radius)
    assert slope <= bound < (1.06 * slope if tight else 1e3 * slope)


def test_it_turns_a_verdict_on_dense_features(monkeypatch):
    problem = *jbias.group_losses(logistic, (X, Y), np.arange(600) < 6, ridge=0.3), np.zeros(30)
    signed = jbias.certify(*problem).proposition4
    monkeypatch.setattr(Theorems, "_signs_may_decide", lambda *_: False)
    plain = jbias.certify(*problem).proposition4
    assert signed.holds and not plain.holds and signed.M < plain.M / 5

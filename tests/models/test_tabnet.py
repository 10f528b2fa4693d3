"""Sparsemax and the true TabNet against NumPy."""

import jax
import numpy as np

from jbias.models._tabnet import sparsemax
from tests.models.reduced import quickly, reduced


def by_bisection(z):
    low, high = z.max(-1, keepdims=True) - 1, z.max(-1, keepdims=True)
    for _ in range(60):
        middle = (low + high) / 2
        over = np.maximum(z - middle, 0).sum(-1, keepdims=True) > 1
        low, high = np.where(over, middle, low), np.where(over, high, middle)
    return np.maximum(z - high, 0)


def test_sparsemax_is_the_projection_and_has_its_jacobian():
    z = np.random.default_rng(0).normal(size=(20, 6))
    z[0], z[1], z[2] = 3, [1, 1, 1, -5, -5, -5], z[2] + 1e5
    with jax.enable_x64():
        found, jacobians = quickly(lambda z: (sparsemax(z), jax.vmap(jax.jacrev(sparsemax))(z)), z)
    np.testing.assert_allclose(found, by_bisection(z), atol=1e-10)
    supports = np.asarray(found) > 0
    assert 0.2 < supports.mean() < 0.6
    np.testing.assert_allclose(jacobians, [np.diag(s) - np.outer(s, s) / s.sum() for s in supports], atol=1e-12)


def test_sparsemax_keeps_a_nan():
    assert np.isnan(quickly(sparsemax, np.array([1, np.nan, -9]))).all()


def test_the_network_follows_its_equations():
    model, variables, x = reduced("tabnet_sparsemax")
    params = variables["params"]
    kernels = (params[f"Dense_{i}"]["kernel"] for i in range(100))
    norms = (params[f"BatchNorm_{i}"] for i in range(100))
    shared = [next(kernels), next(kernels)]

    def normalise(y, ghosts=2):
        y = np.concatenate([(part - part.mean(0)) / np.sqrt(part.var(0) + 1e-5) for part in np.split(y, ghosts)])
        return y * (norm := next(norms))["scale"] + norm["bias"]

    def block(y):
        for depth, kernel in enumerate([*shared, next(kernels), next(kernels)]):
            value, gate = np.split(normalise(y @ kernel), 2, 1)
            y = (y + value / (1 + np.exp(-gate))) / np.sqrt(2) if depth else value / (1 + np.exp(-gate))
        return y

    columns, masks, total = normalise(x, 1), [], 0
    features = block(columns)
    for _ in range(model.steps):
        prior = np.prod([1.5 - mask for mask in masks], 0)
        masks.append(by_bisection(prior * normalise(features[:, 3:] @ next(kernels))))
        features = block(masks[-1] * columns)
        total += np.maximum(features[:, :3], 0)

    with jax.enable_x64():
        logits, state = quickly(lambda x: model.apply(variables, x, train=True, mutable=True), x)
    np.testing.assert_allclose(logits, total @ next(kernels), atol=1e-9)
    np.testing.assert_allclose(state["intermediates"]["masks"][0], masks, atol=1e-9)
    used = np.array(masks)[np.array(masks) > 0]
    assert used.size < np.size(masks)
    np.testing.assert_allclose(state["intermediates"]["entropy"][0], -(used @ np.log(used)) / (model.steps * len(x)))

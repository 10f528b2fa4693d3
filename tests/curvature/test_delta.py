import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbias
from tests.curvature.spectra import LARGE, diagonal, padded


def quadratic(matrix):
    return lambda x: x @ matrix @ x / 2


@pytest.mark.parametrize("wide", [False, True])
def test_singular_values_in_the_dtype_of_theta(wide):
    with jax.enable_x64(wide):
        theta = jnp.ones(3)
        ratio = jbias.delta_ratio(quadratic(np.diag([5, 0.01, -2])), quadratic(np.diag([0.1, -0.3, 0])), theta)
        assert ratio.dtype == theta.dtype and float(ratio) == pytest.approx(30, rel=1e-12 if wide else 1e-5)


def test_many_blocks_against_dense_algebra():
    random = np.random.default_rng(0)
    X, theta = random.normal(size=(3000, 7)), {"W": random.normal(size=(7, 31)) / 3}
    loss = lambda p, rows: jnp.tanh(rows @ p["W"]).prod(1).sum() + (jax.nn.softplus(rows @ p["W"]) ** 2).sum()
    L1, L0 = lambda p, X: loss(p, X[100:]), lambda p, X: loss(p, X[:100])
    with jax.enable_x64():
        first, second = (jax.jit(jax.hessian(L))(theta, X)["W"]["W"].reshape(217, 217) for L in (L1, L0))
        expected = np.linalg.norm(second, 2) / np.linalg.norm(first, -2)
        assert float(jbias.delta_ratio(L1, L0, theta, args=(X,))) == pytest.approx(expected, rel=1e-8)


def test_under_jit_and_vmap():
    ratio = lambda x, c: jbias.delta_ratio(lambda t: jnp.exp(t), lambda t: c * t**2, x)
    xs = jnp.array([0.0, 1.0, -2.0])
    for mapped in (jax.vmap(ratio), jax.jit(jax.vmap(ratio))):
        assert np.allclose(mapped(xs, xs + 3), 2 * (xs + 3) * np.exp(-xs), rtol=1e-5)


def test_singular_and_undefined():
    assert jbias.delta_ratio(lambda x: x[0] ** 2, lambda x: x @ x, jnp.ones(2)) == np.inf
    assert np.isnan(jbias.delta_ratio(lambda x: x @ x, lambda x: jnp.linalg.norm(x) ** 2, jnp.zeros(2)))


@pytest.mark.parametrize(
    ("majority", "expected"),
    [
        (padded([9, 0.1], 1, 2), 30),
        (-padded([9, 0.1], 1, 2), 30),
        (padded([-3, -2, -1, 0.5], 1, 2), 6),  # rho_min is interior
        (padded([0], 1, 2), np.inf),
        (padded([], -1, 1.0001), np.nan),  # Lanczos would give a rho_min hundreds of times too large
    ],
)
def test_above_the_dense_limit(majority, expected):
    minority = padded([-3, 2], 0, 1)
    ratio = jbias.delta_ratio(diagonal(majority), diagonal(minority), np.zeros(LARGE, "float32"))
    assert ratio.dtype == np.float32 and float(ratio) == pytest.approx(expected, rel=1e-3, nan_ok=True)


def test_a_spent_budget_gives_nan():
    losses = diagonal(padded([], 1e-3, 1)), diagonal(padded([], 0, 1))
    assert np.isnan(jbias.delta_ratio(*losses, np.zeros(LARGE, "float32"), max_products=20))

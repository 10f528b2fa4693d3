import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jbias
from tests.curvature.spectra import LARGE, diagonal, padded, reflect

START = np.zeros(LARGE, "float32")
CASES = {
    "repeated": padded([5, 5, 5, 3, 3, 3, -2, -2, -2, -2, -2, -2], -1, 1),
    "nearly repeated": padded([5, 4.98, 4.96, 4.9, 4.89, 4.88, -3, -3.01, -3.02, -3.03, -3.04], -1, 1),
    "a multiple of the identity": padded([], 2, 2),
    "zero": padded([], 0, 0),
    "rank one": padded([3], 0, 0),
    "opposite extremes": padded([1, -1], 0.5, 0.5),
    "an outlier, which plain Lanczos repeats": padded([100], 0.1, 1),
    "no gaps, so many restarts": padded([], 1, 2),
    "squares that would vanish": 1e-25 * np.random.default_rng(0).normal(size=LARGE),
    "squares that would overflow": 1e25 * np.random.default_rng(0).normal(size=LARGE),
}


def check(s, values, k=5):
    values = np.sort(values)
    floor = 16 * np.finfo(s.largest.dtype).eps * abs(values).max()
    assert s.converged
    np.testing.assert_allclose(s.largest, values[::-1][:k], rtol=1e-3, atol=floor)
    np.testing.assert_allclose(s.smallest, values[:k], rtol=1e-3, atol=floor)
    np.testing.assert_allclose(s.rho_max, abs(values).max(), rtol=1e-3)
    if not np.isnan(s.rho_min):
        np.testing.assert_allclose(s.rho_min, abs(values).min(), rtol=1e-3, atol=floor)


@pytest.mark.parametrize("name", CASES)
def test_matrix_free_in_float32(name):
    for seed in range(3):
        s = jbias.spectrum(diagonal(CASES[name]), START, seed=seed)
        check(s, CASES[name])
        assert s.largest.dtype == np.float32 and s.products < LARGE


def test_random_clusters_are_never_missed():
    random = np.random.default_rng(0)
    for seed in range(25):
        centres = random.uniform(1, 4, 6) * [1, 1, 1, -1, -1, -1]
        outliers = np.repeat(centres, random.integers(2, 5, 6))
        values = padded(outliers * (1 + 10 ** random.uniform(-6, -1) * random.normal(size=len(outliers))), -0.9, 0.9)
        check(jbias.spectrum(diagonal(values), START, seed=seed), values)


def test_rho_min_is_known_where_it_can_be():
    rho = lambda values: float(jbias.spectrum(diagonal(values), START).rho_min)
    assert rho(padded([0.2], 1, 2)) == pytest.approx(0.2, rel=1e-3)
    assert rho(padded([-2, 0.01], 1, 2)) == pytest.approx(0.01, rel=1e-3)
    assert rho(padded([3], 0, 0)) == 0
    assert np.isnan(rho(CASES["repeated"])) and np.isnan(rho(padded([1e3, 3e-3], 1, 2)))


def test_vectors_and_residuals_are_true():
    values = CASES["repeated"]
    loss = lambda p: diagonal(values)(jnp.concatenate([p["a"].ravel(), p["b"]]))
    theta = {"a": np.zeros((100, 2), "float32"), "b": START[200:], "step": 7}
    s = jbias.spectrum(loss, theta, 4, which="largest", vectors=True)
    assert s.smallest is None and s.smallest_vectors is None and s.largest_vectors["step"] == 7
    vectors = np.hstack([s.largest_vectors["a"].reshape(4, 200), s.largest_vectors["b"]])
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(4), atol=1e-5)
    residuals = np.linalg.norm(reflect(values * reflect(vectors)) - s.largest[:, None] * vectors, axis=1)
    np.testing.assert_allclose(s.largest_residuals, residuals, rtol=1e-2, atol=1e-5)
    np.testing.assert_allclose(s.largest, [5, 5, 5, 3], rtol=1e-3)


def test_a_spent_budget_and_a_nan_say_so():
    s = jbias.spectrum(diagonal(padded([], 1, 2)), START, max_products=12)
    assert not s.converged and s.products == 12 and np.isnan(s.rho_max) and "NOT converged" in str(s)
    assert (s.largest < 2).all() and (s.largest_residuals > 1e-3).all()
    for size in (3, LARGE):
        s = jbias.spectrum(diagonal(padded([np.nan], 1, 2, size)), START[:size])
        assert not s.converged and np.isnan(s.largest).all() and np.isnan(s.rho_min)


def test_softmax_regression_has_repeated_eigenvalues():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 110)) / np.arange(1, 111), random.integers(4, size=300)
    loss = lambda W: optax.softmax_cross_entropy_with_integer_labels(X @ W, y).mean()
    with jax.enable_x64():
        s = jbias.spectrum(loss, np.zeros((110, 4)), 5, which="largest", rtol=1e-9)
    assert s.converged and s.products < 440 and s.largest.dtype == np.float64
    np.testing.assert_allclose(s.largest, np.repeat(np.linalg.eigvalsh(X.T @ X / 1200)[::-1], 3)[:5], rtol=1e-9)


def test_small_cases():
    s = jbias.spectrum(diagonal(np.array([5, 0.01, -2])), START[:3], vectors=True)
    check(s, [5, 0.01, -2])
    assert s.rho_min == pytest.approx(0.01, rel=1e-3) and s.largest_residuals.max() < 1e-5
    np.testing.assert_allclose(abs(s.smallest_vectors), abs(reflect(np.eye(3)))[::-1], atol=1e-5)
    assert json.loads(json.dumps(s.to_dict()))["converged"] is True and "rho_min" in str(s)
    unused = jbias.spectrum(lambda p: p["a"] ** 2, {"a": 1.0, "b": 1.0, "step": 7})
    assert unused.largest.tolist() == [2, 0] and unused.rho_min == 0
    assert jbias.spectrum(lambda x: x**2, jnp.bfloat16(1)).largest.dtype == jnp.bfloat16


@pytest.mark.parametrize("size", [6, LARGE])
def test_under_jit_and_vmap(size):
    values = padded([9, 7, 0.3], 1, 1.5, size)
    both = jax.jit(jax.vmap(lambda c: jbias.spectrum(lambda x: c * diagonal(values)(x), START[:size], 2)))
    s = both(jnp.array([1.0, -2.0]))
    for row, factor in enumerate((1, -2)):
        check(jax.tree.map(lambda x, row=row: np.asarray(x)[row], s), factor * values, 2)
    np.testing.assert_allclose(s.rho_min, [0.3, 0.6], rtol=1e-3)


def test_an_operation_that_fixes_its_own_dtype():
    noise = lambda: jax.random.normal(jax.random.key(0), (3,), jnp.bfloat16)
    found = jbias.spectrum(lambda x: noise() @ x**2 / 2, START[:3]).smallest
    np.testing.assert_allclose(found, np.sort(np.float32(noise())), rtol=2e-2)


def test_new_data_compiles_nothing(compilations):
    jbias.spectrum(diagonal(CASES["repeated"]), START)
    compilations.clear()
    jbias.spectrum(diagonal(2 * CASES["nearly repeated"]), START + 1, rtol=1e-2, seed=5)
    assert not compilations


def test_progress(capsys):
    jbias.spectrum(diagonal(CASES["rank one"]), START, progress=True)
    assert "product" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": 2.5}, "k must"),
        ({"k": 4000}, "too many"),
        ({"which": "top"}, "which must"),
        ({"rtol": 0}, "rtol must"),
        ({"gauss_newton": True}, "model_output"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(ValueError, match=message):
        jbias.spectrum(jnp.sum, START, **options)

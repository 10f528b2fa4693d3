import jax
import numpy as np
import pytest
import scipy.linalg

import jbias
from tests.curvature.spectra import LARGE, diagonal, padded

START = np.zeros(LARGE, "float32")


def quadratic(matrix):
    return lambda x: x @ matrix @ x / 2


def test_it_survives_a_change_of_parameters():
    a, b, change = np.random.default_rng(0).normal(size=(3, 6, 6))
    A, B, change = a @ a.T, b + b.T, change * np.geomspace(1e-3, 1e3, 6)
    expected = abs(scipy.linalg.eigvalsh(B, A)).max()
    with jax.enable_x64():
        for T in (np.eye(6), change):
            ratio = jbias.generalised_ratio(quadratic(T.T @ A @ T), quadratic(T.T @ B @ T), np.zeros(6))
            assert ratio.value == pytest.approx(expected, rel=1e-8) and ratio.damping == 0 and ratio.converged


def test_a_diagonal_entry_at_the_level_of_rounding_is_not_believed():
    ratio = jbias.generalised_ratio(quadratic(np.diag([1, 1e-8])), quadratic(np.diag([0.1, 1e-8])), START[:2])
    assert ratio.damping == pytest.approx(1e-3) and ratio.value == pytest.approx(0.1 / 1.001)


@pytest.mark.parametrize("size", [6, LARGE])
@pytest.mark.parametrize("least", [0.05, 0, -0.5])
@pytest.mark.parametrize("sign", [1, -1])
def test_against_a_low_rank_minority(size, least, sign):
    values = padded([20, 9, least], max(least, 0), 1, size)
    factor = np.random.default_rng(0).normal(size=(size, 3)) / np.sqrt(size)
    weights = sign * np.array([1, 0.8, -0.6])
    L1, L0 = lambda x: values @ x**2 / 2, lambda x: weights @ (x @ factor) ** 2 / 2
    ratio = jbias.generalised_ratio(L1, L0, START[:size])
    assert ratio.damping == pytest.approx(0 if least > 0 else 0.02 - 2 * least, rel=0.1)
    exact = abs(np.linalg.eigvals(factor.T / (values + ratio.damping) @ factor * weights)).max()
    assert ratio.value == pytest.approx(exact, rel=1e-2) and f"damping {ratio.damping:.4g}" in str(ratio)


@pytest.mark.parametrize("size", [6, LARGE])
def test_no_number_where_there_is_none(size):
    ratio = lambda first, second, **options: jbias.generalised_ratio(
        diagonal(padded(*first, size)), diagonal(padded(*second, size)), START[:size], **options
    )
    indefinite = ratio(([-1], 1, 2), ([], 1, 2), damping=0.5)
    assert np.isnan(indefinite.value) and "not positive definite" in indefinite.reason
    assert "not finite" in ratio(([np.nan], 1, 2), ([], 1, 2)).reason
    assert ratio(([], 1, 2), ([], 0, 0)).value == 0
    if size == LARGE:
        spent = ratio(([], 1e-3, 2), ([], 2, 1), damping=0, max_products=30)
        assert np.isnan(spent.value) and 0 < spent.at_least < 2000
    with pytest.raises(ValueError, match="damping must"):
        ratio(([], 1, 2), ([], 1, 2), damping=-1)

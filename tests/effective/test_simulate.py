import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from jbias.effective import risks, simulate
from tests.effective.settings import DIATOMIC, ISOTROPIC, REFERENCE, SINGLE, arguments, random_matrices


def both(r):
    return np.array([[model.bias, model.variance] for model in (r.joint, r.separate)])


def assert_within_two_percent(s, r):
    assert_allclose([s.joint.risk, s.separate.risk], [r.joint.risk, r.separate.risk], rtol=0.02)


def dense_problem(d):
    """Nothing commutes, the majority is singular, and the true weights have a fixed part."""
    first, second, common, *shifts = random_matrices(1, d, [d // 2, 3 * d, d, d, d // 3])
    means = np.random.default_rng(0).normal(size=(2, d)) / np.sqrt(d)
    return ([0.7, 0.3], [first, second], common, shifts, [0.3, 1.0]), {"true_weights": means, "group_weights": [1, 3]}


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_the_simulation_agrees_with_the_theory(case):
    s = simulate(**arguments(case), n=sum(case["n_per_group"]), draws=12 if case["lambda"] == 0 else 3)
    assert_within_two_percent(s, risks(**arguments(case)))


@pytest.mark.parametrize("setting", [{"ridge": 0.1}, {"psi": 1.2, "ridge": 0.02, "time": [0.3, 5.0]}], ids=str)
def test_matrices_weights_and_flow_together(setting):
    problem, options = dense_problem(120)
    options["true_weights"] /= 3  # fixed weights are not averaged over, so they make the draws noisy
    options |= setting
    assert_within_two_percent(simulate(*problem, 0.6, draws=40, **options), risks(*problem, 0.6, **options))


def test_against_plain_refits_with_sampled_weights_and_noise():
    """An oracle that shares nothing: whole rows, sampled labels, and gradient flow by its formula."""
    random, (Sigma, Theta, Delta, noise) = np.random.default_rng(0), map(np.array, DIATOMIC[1:])
    groups, a, expand = np.repeat([0, 1], [120, 40]), np.array([1.0, 3.0]), lambda x: np.repeat(x, 20, -1)
    errors, residuals = [], []
    for _ in range(150):
        X = random.normal(size=(160, 40)) * np.sqrt(expand(Sigma))[groups]
        S = random.normal(size=(40, 60)) / np.sqrt(40)
        w = random.normal(size=(40, 30)) * np.sqrt(expand(Theta) / 40)[:, None]
        w = w + random.normal(size=(2, 40, 30)) * np.sqrt(expand(Delta) / 40)[..., None]
        y = np.einsum("nd,ndk->nk", X, w[groups]) + random.normal(size=(160, 30)) * np.sqrt(noise)[groups, None]
        pull = (X @ S).T * a[groups] / 160
        rates, basis = np.linalg.eigh(pull @ X @ S + 0.1 * np.eye(60))
        fit = S @ (basis * -np.expm1(-2 * rates) / rates) @ basis.T @ pull @ y
        errors.append((expand(Sigma)[..., None] * (fit - w) ** 2).sum(1).mean(1))
        residuals.append([((X @ fit - y)[groups == j] ** 2).mean() for j in (0, 1)])
    setting = {"phi": 0.25, "psi": 0.375, "ridge": 0.1, "time": 2.0, "group_weights": a}
    assert_allclose(simulate(*DIATOMIC, **setting, n=160, draws=150).joint.risk, np.mean(errors, 0), rtol=0.02)
    assert_allclose(risks(*DIATOMIC, **setting).joint.train_error, np.mean(residuals, 0), rtol=0.03)


@pytest.mark.parametrize(("phi", "psi"), [(0.4, None), (1.2, None), (3, None), (0.4, 0.2), (0.4, 2), (3, 0.4), (3, 2)])
@pytest.mark.parametrize("dense", [False, True])
def test_inverting_and_diagonalising_give_the_same_numbers(phi, psi, dense):
    problem, options = dense_problem(48)
    if not dense:
        problem = (problem[0], *(np.diagonal(x, 0, -2, -1) for x in problem[1:4]), problem[4])
    one, many = (simulate(*problem, phi, psi, ridge, draws=2, **options) for ridge in (0.1, [0.1] * 4))
    assert_allclose(both(one), both(many)[:, :, 0], rtol=1e-9)


def test_the_standard_errors_are_the_spread_between_seeds():
    runs = [simulate(*DIATOMIC, 0.5, ridge=0.1, n=40, draws=30, seed=seed) for seed in range(100)]
    values = [[*s.joint.risk, *s.separate.variance, s.odd, s.edd, s.add] for s in runs]
    errors = [[*s.joint.risk_se, *s.separate.variance_se, s.odd_se, s.edd_se, s.add_se] for s in runs]
    assert_allclose(np.mean(errors, 0), np.std(values, 0), rtol=0.25)


def test_the_exact_mean_of_least_squares_at_a_tiny_size():
    s = simulate(*SINGLE, 0.25, n=20, draws=3000)
    assert s.joint.risk[0] == approx(0.7 * 5 / 14, abs=4 * s.joint.risk_se[0]) and s.joint.risk_se[0] < 0.005


def test_grids_round_their_sizes_and_flag_thresholds():
    s = simulate(*ISOTROPIC, [[0.2], [0.999]], [0.33, 3.0], n=50, draws=10)
    assert s.phi[:, 0].tolist() == [0.2, 1.0] and s.psi[0].tolist() == [0.32, 3.0]
    assert s.divergent.tolist() == [[False, False], [False, True]] and np.isinf(s.joint.risk[1, 1]).all()
    assert s.edd_vanishes[0].all() and np.isnan(s.add_se[0]).all() and "DIVERGENT at 1 of 4" in str(s)
    assert s.odd[1, 0] == simulate(*ISOTROPIC, 1.0, 0.32, n=50, draws=10).odd


@pytest.mark.parametrize("setting", [{"ridge": 0.1}, {"time": 2.0}], ids=str)
def test_compiled_fits_see_the_same_draws(setting, compilations):
    options = {"n": 40, "draws": 3, **setting}
    compiled = simulate(*ISOTROPIC, 0.3, 0.5, jit=True, **options)
    assert_allclose(both(compiled), both(simulate(*ISOTROPIC, 0.3, 0.5, **options)), rtol=1e-10)
    count = len(compilations)
    simulate(*ISOTROPIC[:4], 2.0, 0.3, 0.5, jit=True, seed=1, **options)
    assert 0 < count == len(compilations)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (DIATOMIC, {"draws": 1}, "draws must be a whole number of at least 2"),
        (DIATOMIC, {"n": 10.5}, "n must be a whole number"),
        (DIATOMIC, {"seed": -1}, "seed must be"),
        (([1.0], [[1, 1e-20]], 1, 0, 1), {"n": 20}, "cannot resolve"),
        (DIATOMIC, {"n": 6}, "cannot be shared"),
        (([0.999, 0.001], *DIATOMIC[1:]), {}, "rounds to zero"),
        (dense_problem(6)[0], {"n": 100}, "fix d = 6"),
    ],
)
def test_bad_input(problem, options, message):
    with pytest.raises(ValueError, match=message):
        simulate(*problem, 0.5, **options)

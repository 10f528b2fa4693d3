import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from jbias.effective import risks
from tests.effective.precise import gram, joint_risks
from tests.effective.settings import DIATOMIC, ISOTROPIC, REFERENCE, SINGLE, arguments, random_matrices, random_problem

SETTINGS = [{"ridge": 0.1}, {"psi": 0.6}, {"psi": 2.5, "ridge": 1e-3}, {"time": 3.0}, {"psi": 0.6, "time": 30.0}]
everywhere = pytest.mark.parametrize("setting", SETTINGS, ids=str)
PHIS = np.array([0.3, 1.7])


def parts(model):
    return np.array([model.bias, model.variance, model.train_error])


def both(r):
    return np.array([parts(r.joint), parts(r.separate)])


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_the_reference_values(case):
    r = risks(**arguments(case))
    assert r.converged and not r.divergent
    for model in ("joint", "separate"):
        for name, expected in case[model].items():
            found = getattr(getattr(r, model), name)
            assert_allclose(found, expected["theory"], rtol=1e-7, atol=1e-9)
            assert (abs(found - expected["mc_mean"]) <= 0.015 * found + 4 * np.array(expected["mc_se"]) + 1e-4).all()


def test_amplification_against_size_ridge_and_noise():
    sizes = risks(*ISOTROPIC, 2.0, [0.1, 0.45, 0.9, 1.1, 10], 1e-6)
    assert_allclose(sizes.add, [0.898, 0.197, 4.345, 5.928, 1.328], atol=5e-4)
    ridges = risks(*ISOTROPIC, 2.0, 0.9, [10, 1, 0.1, 0.01, 0.001])
    assert_allclose(ridges.add, [1.016, 0.877, 0.814, 1.491, 3.112], atol=5e-4)
    noises = risks(*ISOTROPIC[:4], [[1, c] for c in (0.1, 0.5, 0.9, 1.1, 2, 10)], 0.2, 2.0, 1e-6)
    assert_allclose(noises.add, [0.060, 0.231, 1.771, 2.080, 0.347, 0.176], atol=5e-4)
    spurious = risks([0.9, 0.1], [[2, 0], [2, 0.2]], 1, 0, 1, 1.0, [2, 10, 1000], 1e-6)
    assert_allclose(spurious.joint.risk.T, [[1.25] * 3, [2.123, 1.927, 1.893]], atol=5e-4)


def test_marchenko_pastur():
    phi, ridge = np.geomspace(0.1, 10, 21)[:, None], np.geomspace(1e-8, 10, 19)
    b = phi - 1 + ridge
    root = np.sqrt(b**2 + 4 * ridge)
    k = np.where(b > 0, (b + root) / 2, 2 * ridge / (root + abs(b)))
    r, denominator = risks(*SINGLE, phi, None, ridge).joint, k * (2 + k) + (1 - phi)
    assert_allclose(r.bias[..., 0], k**2 / denominator, rtol=1e-9)
    assert_allclose(r.variance[..., 0], 0.7 * phi / denominator, rtol=1e-9)


def test_the_ridgeless_closed_forms_up_to_a_millionth_from_a_threshold():
    phi = np.array([1e-6, 0.2, 0.5, 1 - 1e-6, 1 + 1e-6, 3, 1e6])[:, None]
    psi = np.array([1e-6, 0.2, 0.7, 1 - 2e-6, 1 + 1e-6, 4, 1e6])
    regimes = [(phi < 1) & (phi <= psi), (psi < 1) & (psi < phi), (phi > 1) & (psi > 1)]
    bias = np.select(regimes, [0, (phi - psi) / phi / (1 - psi), (phi - 1) / phi * psi / (psi - 1)])
    variance = np.select(regimes, [phi / (1 - phi), psi / (1 - psi), 1 / (phi - 1) + 1 / (psi - 1)])
    r = risks(*SINGLE, phi, psi)
    assert_allclose(r.joint.bias[..., 0], bias, rtol=1e-9, atol=1e-9)
    assert_allclose(r.joint.variance[..., 0], 0.7 * variance, rtol=1e-9)
    plain = risks(*SINGLE, phi).joint
    assert_allclose(plain.bias[..., 0], np.maximum((phi - 1) / phi, 0), rtol=1e-9)
    assert_allclose(plain.variance[..., 0], 0.7 * np.minimum(phi, 1) / abs(1 - phi), rtol=1e-9)


@pytest.mark.parametrize("phi", [0.3, 2.0])
@pytest.mark.parametrize("decay", [0.0, 0.2])
def test_gradient_flow_against_integrals_over_the_spectrum(phi, decay):
    angles, times = (np.arange(4000) + 0.5) * np.pi / 4000, np.geomspace(1e-6, 1e6, 13)
    s = 1 + phi + 2 * np.sqrt(phi) * np.cos(angles)
    mass = 2 * np.sin(angles) ** 2 / s / 4000
    f = -np.expm1(-(s + decay) * times[:, None]) / (s + decay)
    r = risks(*SINGLE, phi, None, decay, times).joint
    assert_allclose(r.bias[:, 0], (1 - s * f) ** 2 @ mass + max(0, 1 - 1 / phi), atol=1e-9)
    assert_allclose(r.variance[:, 0], 0.7 * phi * (s * f**2) @ mass, rtol=1e-8)
    training = (1 - s * f) ** 2 @ (mass * (s + 0.7 * phi)) + 0.7 * max(0, 1 - phi)
    assert_allclose(r.train_error[:, 0], training, atol=1e-9)


def test_the_two_ends_of_time():
    r = risks(*DIATOMIC, 0.4, 0.7, time=[0, 1e-300, 1e15, 1e300, np.inf])
    assert_allclose(r.joint.risk[:2], [[1.3, 2.225]] * 2, rtol=1e-9)
    assert (r.joint.variance[0] == 0).all()
    assert_allclose(r.joint.risk[2:], [risks(*DIATOMIC, 0.4, 0.7).joint.risk] * 3, rtol=1e-8)
    assert_allclose(risks(*DIATOMIC, 0.4, 0.7, 1e200).joint.risk, [1.3, 2.225], rtol=1e-12)


def test_the_thresholds():
    r = risks(*ISOTROPIC, phi=[1, 1, 2, 1, 0.5, 2, 0.3, 1], psi=[1, 3, 1, 1, 3, 0.5, 0.3, 0.3])
    joint, separate = np.isinf(r.joint.risk).all(1), np.isinf(r.separate.risk).all(1)
    assert joint.tolist() == [True] * 4 + [False] * 4 and separate.tolist() == [False] * 4 + [True] * 2 + [False] * 2
    assert (r.divergent == joint | separate).all() and (r.converged == ~r.divergent).all()
    assert np.isnan(r.add[:6]).all() and "DIVERGENT at 6 of 8" in str(r)
    assert risks(*DIATOMIC, 1.0).divergent and risks([1.0], [[1.0, 0.0]], 1, 0, 1, 2.0).divergent
    assert risks([0.9, 0.1], [[2, 0], [2, 0.2]], 1, 0, 1, 0.2).joint.risk[1] == np.inf  # rows of its own meet its rank
    assert risks(*SINGLE[:4], 0.0, 1.0).joint.risk == approx(0, abs=1e-12)  # no noise, no peak
    corner = risks(*SINGLE, [0.999, 1 - 1e-7], [0.999, 1 - 1e-7])  # on m = d, next to the triple point
    assert corner.joint.risk[0] == approx(0.7 * 999, rel=1e-9) and np.isnan(corner.joint.risk[1])


def test_a_ridge_too_small_to_resolve_a_threshold_is_not_a_number():
    r = risks(*SINGLE, 1.0, ridge=[1e-16, 1e-40])
    assert r.joint.variance[0] == approx(0.35e8, rel=1e-6) and np.isnan(r.joint.risk[1])
    assert r.converged.tolist() == [True, False] and not r.divergent.any() and "NOT CONVERGED at 1 of 2" in str(r)
    late = risks(*SINGLE, 1.0, time=1e40)
    assert not late.converged and np.isnan(late.joint.risk).all()


def test_running_out_of_steps_is_not_a_number(monkeypatch):
    monkeypatch.setattr("jbias.effective._solver._STEPS", 1)
    for setting in SETTINGS:
        r = risks(*DIATOMIC, 0.9, **setting)
        assert not r.converged and np.isnan([*r.joint.risk, r.odd, r.add]).all()


def test_a_whole_phase_diagram_converges():
    rates = np.geomspace(0.1, 10, 201)[:200]
    rates[np.argmin(abs(rates - 0.5))] = 0.5
    r = risks(*ISOTROPIC, rates[:, None], rates, 1e-8)
    assert 1 in rates and r.converged.all() and r.odd.shape == (200, 200) and r.joint.risk.shape == (200, 200, 2)


def test_add_says_when_edd_vanishes():
    r = risks(*ISOTROPIC, 0.2, 2.0, [0, 1e-8, 1e-6, 0.1])
    assert r.edd_vanishes.tolist() == [True] * 3 + [False] and (np.isnan(r.add) == r.edd_vanishes).all()
    assert "ADD undefined, because EDD vanishes" in str(risks(*ISOTROPIC, 0.2))
    assert risks(*ISOTROPIC[:4], 0.0, 0.2, ridge=1e-8).edd_vanishes  # the separate risks vanish with it
    assert 1e4 < risks(*ISOTROPIC, 0.2, 2.0, 1e-6, edd_tol=0).add < np.inf
    assert risks(*ISOTROPIC, 2.0, 1.0, 1e-12).add > 1e4  # a real peak of ODD


@pytest.mark.parametrize(
    ("phi", "psi", "ridge"),
    [(1, 1, 1e-12), (0.7, None, 0), (0.7, 0.9, 0), (1e-9, 1e-7, 1e-14), (1e9, 1e-3, 0), (3, 1e8, 1e9)],
)
@pytest.mark.parametrize("p", [[0.6, 0.3, 0.1], [0.7, 0.3 - 1e-9, 1e-9]])
def test_extremes_against_200_digits(p, phi, psi, ridge):
    problem = (p, [[1e3, 0, 0], [1e-3, 2, 0], [0, 1, 1e-4]], [1, 2, 3], [[0, 0, 0], [1, 1, 0], [2, 0, 1]], [1, 0, 3])
    r = risks(*problem, phi, psi, ridge).joint
    assert_allclose([r.bias, r.variance], joint_risks(*problem, phi, psi, ridge or 1e-60), rtol=1e-8, atol=1e-20)


@pytest.mark.parametrize(("phi", "psi", "ridge"), [(0.6, None, 0), (0.6, 2, 1e-13), (3, 0.2, 0), (3, 5, 1e-3)])
def test_singular_matrices_against_200_digits(phi, psi, ridge):
    factors = [np.random.default_rng(rank).normal(size=(5, rank)) for rank in (3, 1)]  # one direction is in neither
    rest = (np.arange(5.0), [np.zeros(5), np.ones(5)], [0.5, 1.0], phi, psi)
    r = risks([0.1, 0.9], [x @ x.T for x in factors], *rest, ridge).joint
    expected = joint_risks([0.1, 0.9], [gram(x) for x in factors], *rest, ridge or 1e-60)
    assert_allclose([r.bias, r.variance], expected, rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("seed", range(3))
@everywhere
def test_relabelling_splitting_and_rescaling(seed, setting):
    p, Sigma, Theta, Delta, noise = random_problem(seed)
    r, order = risks(p, Sigma, Theta, Delta, noise, PHIS, **setting), [2, 0, 1]
    relabelled = risks(p[order], Sigma[order], Theta, Delta[order], noise[order], PHIS, **setting)
    assert_allclose(both(relabelled), both(r)[..., order], rtol=1e-8, atol=1e-10)
    assert_allclose(relabelled.add, r.add, rtol=1e-8)

    Delta[0], twice = 0, [0, 0, 1, 2]  # the halves of a group must keep one set of true weights
    halves = risks(p[twice] * [0.3, 0.7, 1, 1], Sigma[twice], Theta, Delta[twice], noise[twice], PHIS, **setting)
    r = risks(p, Sigma, Theta, Delta, noise, PHIS, **setting)
    assert_allclose(parts(halves.joint), parts(r.joint)[..., twice], rtol=1e-8, atol=1e-10)

    for x, y in ((1e-30, 1e8), (1e30, 1e-8)):  # the units of the features and of the labels, squared
        moved = {name: value * {"ridge": x, "time": 1 / x, "psi": 1}[name] for name, value in setting.items()}
        scaled = risks(p, Sigma * x, Theta * y / x, Delta * y / x, noise * y, PHIS, **moved)
        assert_allclose(both(scaled) / y, both(r), rtol=1e-8, atol=1e-10)


@everywhere
def test_rotating_eigenvalues_into_matrices(setting):
    p, Sigma, Theta, Delta, noise = random_problem(5)
    Sigma[0, :2] = 0
    random = np.random.default_rng(0)
    Q, means = np.linalg.qr(random.normal(size=(4, 4)))[0], random.normal(size=(3, 4))
    turn = lambda x: (Q * x[..., None, :]) @ Q.T
    options = {**setting, "group_weights": [1, 3, 0.5]}
    turned = risks(p, turn(Sigma), turn(Theta), turn(Delta), noise, PHIS, true_weights=means @ Q.T, **options)
    expected = risks(p, Sigma, Theta, Delta, noise, PHIS, true_weights=means, **options)
    assert_allclose(both(turned), both(expected), rtol=1e-8, atol=1e-10)


def test_fractions_many_groups_and_a_huge_projection():
    p, Sigma, Theta, Delta, noise = DIATOMIC
    repeated = risks(p, *(np.repeat(x, [3, 1], -1) for x in (Sigma, Theta, Delta)), noise, 0.8, ridge=0.1)
    assert_allclose(both(risks(*DIATOMIC, 0.8, ridge=0.1, fractions=[0.75, 0.25])), both(repeated), rtol=1e-12)
    wide = risks(*DIATOMIC, 0.8, 0.8e12, 0.1e12)
    assert_allclose(both(wide), both(risks(*DIATOMIC, 0.8, ridge=0.1)), rtol=1e-9)
    many = risks(np.full(100, 0.01), np.ones((100, 1)), 1, 0, 0.7, 0.8, 2.0, 0.1)
    assert_allclose(many.joint.risk, risks(*SINGLE, 0.8, 2.0, 0.1).joint.risk[0], rtol=1e-12)


def test_proportions_and_weights_broadcast_too():
    shares, weights = np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([[1, 1], [1, 5], [2, 1]])
    r = risks(shares[:, None], *DIATOMIC[1:], 0.8, ridge=0.1, group_weights=weights)
    one = risks(shares[1], *DIATOMIC[1:], 0.8, ridge=0.1, group_weights=weights[2])
    assert_allclose(both(r)[:, :, 1, 2], both(one), rtol=1e-12)
    assert one.joint.gaps[1, 0] == approx(one.odd) and risks(*DIATOMIC, []).odd.shape == (0,)


@pytest.mark.parametrize(
    ("problem", "setting"),
    [(SINGLE, {"psi": 0.7, "time": 2.0}), (([0.5, 0.5], random_matrices(0, 4, [2, 6]), 1, 1, 1), {"psi": 0.7})],
)
def test_the_compiled_solver_agrees_and_is_compiled_once(problem, setting, compilations):
    first = risks(*problem, PHIS, **setting, jit=True)
    count = len(compilations)
    second = risks(*problem, [0.2, 0.8, 3.0], **setting, jit=True)
    assert 0 < count == len(compilations) and first.joint.risk.dtype == np.float64 and not jax.config.jax_enable_x64
    assert_allclose(both(second), both(risks(*problem, [0.2, 0.8, 3.0], **setting)), rtol=1e-9, atol=1e-11)


def test_a_result_is_plain_json(compilations):
    fields = json.loads(json.dumps(risks(*ISOTROPIC, [1.0, 2.0]).to_dict(), allow_nan=False))
    assert fields["divergent"] == [True, False] and fields["joint"]["risk"][0] == [None, None] and not compilations


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"proportions": [1.0, 0.0]}, "proportions must be positive"),
        ({"proportions": [0.5, 0.6]}, "sum to 1, but sum to 1.1"),
        ({"proportions": 0.5}, "must be a list"),
        ({"feature_cov": [0.5, 1.0]}, r"feature_cov must have shape \(2, D\)"),
        ({"feature_cov": [[1, 1], [1, -0.1]]}, "feature_cov has a negative eigenvalue"),
        ({"feature_cov": [[0, 0], [1, 1]]}, "zero for a group"),
        ({"feature_cov": [[1, 1], [1]]}, "rectangular"),
        ({"weight_cov": [[1, 2], [2, 1]]}, "weight_cov has a negative eigenvalue, -1"),
        ({"weight_cov": [[1, 0.5], [0, 1]]}, "weight_cov is not symmetric"),
        ({"weight_cov": [1, 2, 3]}, r"weight_cov must have shape \(2,\)"),
        ({"shift_cov": [0, 1]}, r"shift_cov must have shape \(2, 2\)"),
        ({"noise_var": [1, 1, 1]}, "each of 2 groups"),
        ({"noise_var": [1, -1]}, "noise_var must be zero or more"),
        ({"phi": 0}, "phi must be positive"),
        ({"phi": None}, "phi must be a real number"),
        ({"psi": np.nan}, "psi must be finite"),
        ({"ridge": -1e-9}, "ridge must be zero or more"),
        ({"ridge": "0.1"}, "ridge must be a real number"),
        ({"time": -1}, "time must be zero or more"),
        ({"phi": [1, 2], "psi": [1, 2, 3]}, r"do not broadcast: phi \(2,\), psi \(3,\)"),
        ({"fractions": [1.0]}, "one an eigenvalue"),
        ({"fractions": [0.5, 0.5], "weight_cov": np.eye(2)}, "eigenvalues only"),
        ({"group_weights": [1, 0]}, "group_weights must be positive"),
        ({"true_weights": [1, 2]}, "a row a group"),
    ],
)
def test_bad_input(change, message):
    good = dict(zip(("proportions", "feature_cov", "weight_cov", "shift_cov", "noise_var"), DIATOMIC, strict=True))
    with pytest.raises((ValueError, TypeError), match=message):
        risks(**good | {"phi": 0.5} | change)


def test_tracers_are_refused():
    with pytest.raises(TypeError, match="ridge is traced"):
        jax.jit(lambda ridge: risks(*DIATOMIC, 0.5, ridge=ridge).odd)(0.1)

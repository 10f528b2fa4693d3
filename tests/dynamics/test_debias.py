"""`debias_time` and `unlucky_curve`, against closed forms and SciPy. The tests share shapes, and so compiled code."""

import dataclasses
import json
import math
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import brentq, root
from scipy.special import expit

import jbias
from benchmarks import problems
from benchmarks.debiasing import Reference
from jbias._proof.durations import Rates

norm = np.linalg.norm
seeds, shares = st.integers(0, 2**32), st.sampled_from([0.9, 0.5, 0.1, 0.01, 1e-4])
T11 = np.array([[1.0, -1], [-1, 2]]), np.array([[2.0, 1], [1, 4]]), np.array([0.0, 3])
T8 = np.diag([9.0, 9]), np.eye(2), np.array([10.0, 0])  # the second parameter stays at zero


def least_squares(A, B, centre):
    return lambda x: x @ A @ x / 2, lambda x: (x - centre) @ B @ (x - centre) / 2, np.zeros(2)


def random_least_squares(seed):
    random = np.random.default_rng(seed)
    A, B = (F @ F.T + 1e-2 * np.eye(2) for F in random.normal(size=(2, 2, 2)) * 10 ** random.uniform(-1, 1, (2, 1, 2)))
    return A, B, random.normal(size=2) * 10 ** random.uniform(-3, 3)


def first_time(slope, start, event):
    event.terminal = True
    return solve_ivp(lambda t, x: slope(x), (0, 1e9), start, "LSODA", events=event, rtol=1e-11, atol=1e-14).t[-1]


def first_step(slope, start, end, eps, size):
    x, count = start, 0
    while norm(x - end) > eps * norm(start - end):
        x, count = x + size * slope(x), count + 1
    return count


def check_steps(result, slope, start, end, sizes):
    for size in sizes:
        bounds = result.step_bounds(size)
        assert bounds.lower_bound <= first_step(slope, start, end, result.eps, size) <= (bounds.upper_bound or math.inf)


def test_t8_the_bounds_meet_at_the_time():
    result = jbias.debias_time(*least_squares(*T8))
    truth = -Decimal(0.01).ln() / 10  # noqa: RUF032
    assert result.lower_bound <= truth <= result.upper_bound < result.lower_bound * (1 + 1e-9)
    assert result.lower_bound <= result.time <= result.upper_bound
    assert json.dumps(result.to_dict(), allow_nan=False) and "at least 0.460, at most 0.461" in str(result)


def test_a_false_bound_would_show_beside_the_estimate(monkeypatch):
    monkeypatch.setattr(Rates, "least_time", lambda self, eps: math.log(1 / eps) / 10 * (1 + 1e-6))
    result = jbias.debias_time(*least_squares(*T8))
    assert result.time == pytest.approx(math.log(100) / 10, rel=1e-13) and result.time < result.lower_bound


def test_t13_the_bounds_on_steps_meet():
    result = jbias.debias_time(*least_squares(*T8), eps=0.25 + 1e-9)  # at 1/4 itself, rounding decides
    assert result.step_bounds(0.05).to_dict() == {"lower_bound": 2, "upper_bound": 2}
    assert result.step_bounds(0.15).lower_bound == 1 and result.step_bounds(0.2).upper_bound is None


def test_t14_the_minority_loss_overshoots_in_finite_time():
    L1, L0, start = least_squares(*T11)
    ratio = lambda t: np.polyval([8, 2, 7, -1, 0], np.exp(-3 * t)) / 16
    result = jbias.debias_time(L1, L0, start, eps=1e-6)
    assert result.loss_time == pytest.approx(brentq(lambda t: ratio(t) - 1e-6, 0, 0.7), rel=1e-5)
    np.testing.assert_allclose(result.losses, ratio(result.ts), atol=1e-5)
    assert result.losses.min() < 0 and result.time > 4
    with jax.enable_x64():
        path = jbias.flow(lambda x: L1(x) + L0(x), start, [1.0], until=lambda x: L0(x) - L0(np.array([1.0, 2.0])))
    assert float(path.stop_time) == pytest.approx(0.667844, abs=1e-6)


@settings(max_examples=40)
@given(seeds, shares)
def test_lemma_4_and_the_table_of_times_in_least_squares(seed, eps):
    A, B, centre = random_least_squares(seed)
    S, log = A + B, math.log(1 / eps)
    u, (mu, beta) = np.linalg.solve(S, B @ centre), np.linalg.eigvalsh(S)
    assert mu > 0 and norm(u) > 0 and norm(A @ B - B @ A) > 0
    truth = brentq(lambda t: norm(expm(-t * S) @ u) - eps * norm(u), 0, 2 * log / mu, xtol=1e-300, rtol=1e-14)
    result, rho = jbias.debias_time(*least_squares(A, B, centre), eps), u @ S @ u / (u @ u)
    assert result.time == pytest.approx(truth, rel=2e-5)
    assert result.lower_bound <= truth <= result.upper_bound
    # Each row of the table is reached, up to rounding: Lemma 4, its converse, and the Rayleigh quotient.
    assert result.lower_bound >= max(log / beta, log / rho) * (1 - 1e-4)
    assert result.upper_bound == pytest.approx(log / mu, rel=1e-6)
    check_steps(result, lambda x: S @ (u - x), np.zeros(2), u, np.array([0.3, 0.99, 1.9]) / beta)
    assert result.step_bounds(0.3 / beta).lower_bound >= log / -math.log(1 - 0.3 * rho / beta) * (1 - 1e-4)


def check_constants(result, hessian, end, gap, random):
    """The proved constants hold all over the ball, rim included."""
    directions = random.normal(size=(60, len(end)))
    points = end + gap * directions / norm(directions, axis=1, keepdims=True) * np.repeat([1, 0.6, 0.2], 20)[:, None]
    values = np.linalg.eigvalsh([hessian(x) for x in points])
    assert result.rates.mu <= values.min() and values.max() <= result.rates.beta
    return values.min()


def test_lemma_4_and_the_table_of_times_on_landscapes_with_several_wells():
    seen = set()

    @settings(max_examples=40)
    @given(seeds, shares)
    def check(seed, eps):
        random = np.random.default_rng(seed)
        W, pull = np.eye(2) + 0.3 * random.normal(size=(2, 2)), random.normal(size=2) * random.choice([0.01, 0.2, 0.5])
        slope = lambda x: pull - np.sin(W @ x) @ W - 0.05 * x
        hessian = lambda x: W.T * np.cos(W @ x) @ W + 0.05 * np.eye(2)
        result = jbias.debias_time(
            lambda x: 0.025 * x @ x - jnp.cos(W @ x).sum(), lambda x: -pull @ x, np.zeros(2), eps
        )
        if result.time is None:
            assert result.upper_bound is None and result.reason
            return
        end = root(slope, result.certificate.representative, jac=lambda x: -hessian(x), tol=1e-14).x
        truth = first_time(slope, np.zeros(2), lambda t, x: norm(x - end) - eps * norm(end))
        assert result.time == pytest.approx(truth, rel=1e-4)
        assert math.log(1 / eps) / result.rates.beta * (1 - 1e-12) <= result.lower_bound <= truth
        assert truth <= (result.upper_bound or math.inf)
        least = check_constants(result, hessian, end, norm(end), random)
        check_steps(result, slope, np.zeros(2), end, [0.5 / result.rates.beta])
        seen.add("both bounds" if result.upper_bound else "not convex" if least < 0 else "lower bound")

    check()
    assert {"both bounds", "not convex"} <= seen


@settings(max_examples=15)
@given(seeds, shares, st.sampled_from([1e-3, 0.1]))
def test_lemma_4_has_a_finite_converse_from_the_ridge_of_a_logistic_loss(seed, eps, ridge):
    random = np.random.default_rng(seed)
    X, minority = random.normal(size=(30, 3)), np.arange(30) < 3
    X[:, 2] *= minority  # the majority leaves this direction to the ridge
    L1, L0 = jbias.group_losses(lambda x, X: jax.nn.softplus(-(X @ x)), X, minority, ridge)
    slope = lambda x, X=X: expit(-X @ x) @ X / 30 - ridge * x
    hessian = lambda x: X.T * (expit(X @ x) * expit(-X @ x)) @ X / 30 + ridge * np.eye(3)
    result = jbias.debias_time(L1, L0, np.zeros(3), eps)
    start = root(slope, result.certificate.stereotype, (X[3:],), tol=1e-14).x
    end = root(slope, result.certificate.representative, tol=1e-14).x
    truth = first_time(slope, start, lambda t, x: norm(x - end) - eps * norm(start - end))
    assert result.time == pytest.approx(truth, rel=1e-4)
    assert result.lower_bound <= truth <= result.upper_bound <= math.log(1 / eps) / ridge * (1 + 1e-9)
    check_constants(result, hessian, end, norm(start - end), random)
    minority_loss = lambda x: np.logaddexp(0, -X[:3] @ x).sum()
    goal = minority_loss(end) + eps * (minority_loss(start) - minority_loss(end))
    assert result.loss_time == pytest.approx(first_time(slope, start, lambda t, x: minority_loss(x) - goal), rel=1e-4)


def test_a_kink_between_the_two_points_leaves_an_estimate_and_no_bound():
    # The curvature is 1 near the representative, but the slope is 100 times steeper for nearly all of the way.
    result = jbias.debias_time(lambda x: x**2 / 2, lambda x: -x + 100 * jax.nn.relu(0.99 - x), 0.0, eps=0.1)
    assert result.certificate.proved and result.time == pytest.approx(math.log(101 / 100.1), rel=1e-5)
    assert result.lower_bound is result.upper_bound is result.step_bounds(0.1).lower_bound is None


@pytest.mark.parametrize(
    ("problem", "options", "word"),
    [
        (T11, {"max_time": 0.1}, "max_time"),
        (T11, {"max_steps": 2}, "max_steps"),
        (T11, {"eps": 1e-16}, "Raise eps"),
        ((*T11[:2], np.zeros(2)), {}, "coincide"),
        ((*T11[:2], np.full(2, np.nan)), {}, "NaN"),
        ((np.diag([1.0, -2.0]), np.eye(2), np.ones(2)), {}, "flow from the stereotype"),  # a saddle
    ],
)
def test_an_unreached_time_is_none(problem, options, word):
    result = jbias.debias_time(*least_squares(*problem), **options)
    assert result.time is None and not result.reached and word in result.reason and "not reached" in str(result)
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_a_flow_that_leaves_a_saddle_by_a_hair_does_not_arrive():
    W, pull = np.diag([0.0, 1.005]), np.array([1e-15, 1e-5])  # the curvatures are -1 and 0.01
    result = jbias.debias_time(
        lambda x: -0.5 * x @ x - jnp.cos(W @ x).sum(), lambda x: -pull @ x, np.zeros(2), max_time=600
    )
    assert result.certificate.gap_estimate == pytest.approx(1e-3, rel=0.01) and result.time is None


def test_without_a_certificate_there_is_no_bound():
    result = jbias.debias_time(*least_squares(np.diag([9.0, 0]), np.diag([1.0, 0]), np.array([10.0, 0])))
    assert not result.certificate.proved and result.lower_bound is result.upper_bound is None
    assert result.time == pytest.approx(math.log(100) / 10, rel=1e-5)


def test_new_data_does_not_recompile_and_results_are_frozen(compilations):
    jbias.debias_time(*least_squares(*T11))
    compilations.clear()
    result = jbias.debias_time(*least_squares(*T8), eps=0.1)
    assert not compilations and not result.ts.flags.writeable and not jax.config.jax_enable_x64
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.time = 0


def test_wrong_calls():
    L1, L0, start = least_squares(*T8)
    for name, value in [("eps", 0), ("eps", 1), ("eps", np.nan), ("max_time", -1), ("max_steps", 0)]:
        with pytest.raises(ValueError, match=name):
            jbias.debias_time(L1, L0, start, **{name: value})
    with pytest.raises(TypeError, match="debias_time was called under jit"):
        jax.jit(lambda x: jbias.debias_time(L1, L0, x).time)(start)
    with pytest.raises(ValueError, match="distance must be more than the gap"):
        jbias.unlucky_curve(L1, L0, start, distance=0.5)


@settings(max_examples=15)
@given(seeds)
def test_proposition_2_on_the_unlucky_curve_which_is_the_flow_through_the_stereotype(seed):
    A, B, centre = random_least_squares(seed)
    S = A + B
    u = np.linalg.solve(S, B @ centre)
    curve = jbias.unlucky_curve(*least_squares(A, B, centre))
    truth = np.array([u - expm((curve.stereotype_time - t) * S) @ u for t in curve.ts[::10]])
    np.testing.assert_allclose(curve.thetas[::10], truth, atol=1e-4 * norm(u))
    assert norm(curve.start - u) == pytest.approx(10 * norm(u)) and curve.ts[0] == 0 and curve.ts[-1] == curve.time
    assert norm(curve.thetas[-1] - u) == pytest.approx(0.01 * norm(u), rel=1e-4)
    assert curve.stereotype_time >= math.log(10) / norm(S, 2) * (1 - 1e-5)


def test_an_unlucky_curve_of_a_curved_loss_agrees_with_scipy():
    W, pull = np.array([[1.0, 0.3], [-0.2, 1.4]]), np.array([0.1, 0.05])
    L1, L0 = lambda x: 0.025 * x @ x - jnp.cos(W @ x).sum(), lambda x: -pull @ x
    curve, slope = jbias.unlucky_curve(L1, L0, np.zeros(2)), lambda t, x: pull - np.sin(W @ x) @ W - 0.05 * x
    truth = solve_ivp(slope, (0, curve.time), curve.start, "DOP853", curve.ts, rtol=1e-12, atol=1e-14).y.T
    np.testing.assert_allclose(curve.thetas, truth, atol=1e-5 * norm(curve.representative))
    assert norm(truth[curve.ts == curve.stereotype_time]) < 1e-8 and not curve.thetas.flags.writeable


def test_an_unlucky_curve_that_comes_from_a_near_summit_says_so():
    W, pull = np.eye(2), np.array([0.5, 0.0])
    L1, L0 = lambda x: 0.025 * x @ x - jnp.cos(W @ x).sum(), lambda x: -pull @ x
    curve = jbias.unlucky_curve(L1, L0, np.zeros(2), distance=20.0)
    assert curve.start is curve.time is curve.thetas is None and "Lower distance" in str(curve)


def test_adult_agrees_with_a_stiff_solve_and_so_does_its_forecast(data_folder):
    reference, (L1, L0, start) = Reference(), problems.adult()
    within = 0.01 * reference.gap
    truth, result = reference.solve(reference.stereotype, within, 1e-6).t[-1], jbias.debias_time(L1, L0, start)
    assert (
        result.time == pytest.approx(truth, rel=1e-4) and 7.7 < result.lower_bound < truth < result.upper_bound < 4606
    )
    theta = reference.early_stop()[1]
    truth = reference.solve(theta, within, 1e-6).t[-1]
    assert jbias.forecast(lambda x: L1(x) + L0(x), theta, within=within).time == pytest.approx(truth, rel=0.05)

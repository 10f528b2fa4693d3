"""Each statement on random regressions, in the paper's form and the sharp one."""

import collections
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import cond, eigvalsh, norm, solve
from numpy.testing import assert_allclose
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.linalg import eigh, expm

import jbias
from tests.dynamics.regressions import ascending, cases, regression, seeds, sphere

epsilons = st.floats(-6, -0.01).map(lambda power: 10**power)


def close(actual, expected, tolerance=1e-7):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def flow_on_grid(case, start, hessian, optimum, ts):
    return optimum + expm(-ts[:, None, None] * hessian) @ (start - optimum)


def all_times(case, count=300):
    return np.geomspace(1e-3 / norm(case.S, 2), 30 / case.a, count)


def test_the_generated_cases_cover_every_regime():
    seen = collections.Counter()

    @given(cases)
    def count(case):
        p = case.p
        seen.update([("delta", p.delta_ratio > 1), ("bounded", p.adverse_zone().bounded)])
        seen.update([("minority", p.adverse_zone("minority").bounded), ("stays", p.proposition7().applies)])

    count()
    assert all(seen[key, value] >= 3 for key in ("delta", "bounded", "minority", "stays") for value in (False, True))


@given(cases)
def test_theorem_2(case):
    p, delta, distance = case.p, case.b / case.a, norm(case.x0 - case.x1)
    close([p.stereotype, p.representative, p.minority_optimum], [case.x1, case.x, case.x0])
    result = p.theorem2()
    assert result.applies and p.delta_ratio == approx(delta) and result.exact == p.gap == approx(case.gap)
    assert result.paper == approx(2 * delta * (1 + distance))
    assert result.sharp == approx(distance * (delta / (1 + delta) if delta <= 1 else math.sqrt(delta) / 2))
    assert ascending(case.gap, result.sharp, result.paper / 2)


@given(cases, seeds)
def test_theorem_2_invariant_form(case, seed):
    m, length = eigh(case.B, case.A, eigvals_only=True), lambda v: math.sqrt(v @ case.A @ v)
    result = case.p.invariant_gap()
    assert case.p.relative_curvatures == approx(m[::-1]) and result.exact == approx(length(case.x - case.x1))
    assert [result.opposite, result.sharp] == approx(m[[0, -1]] / (1 + m[[0, -1]]) * length(case.x0 - case.x1))
    assert ascending(result.opposite, result.exact, result.sharp)
    change = np.random.default_rng(seed).normal(size=case.A.shape)
    before, after = (jbias.LeastSquares(X, case.y, case.minority).invariant_gap() for X in (case.X, case.X @ change))
    assert (after.exact, after.sharp) == approx((before.exact, before.sharp))


@settings(max_examples=25)
@given(cases)
def test_lemma_3(case):
    for name, H, c in (("L", case.S, case.c1 + case.c0), ("L1", case.A, case.c1), ("L0", case.B, case.c0)):
        ts, atol = np.array([0, 0.1, 1, 30]) / norm(H, 2), 1e-11 * norm(case.start)
        field = lambda t, x, H=H, c=c: c - H @ x
        path = solve_ivp(field, ts[[0, -1]], case.start, "DOP853", ts, rtol=1e-11, atol=atol).y.T
        close(case.p.curve(case.start, ts, name), path)
        step, iterates = 1.7 / norm(H, 2), [case.start]
        for _ in range(20):
            iterates.append(iterates[-1] + step * field(0, iterates[-1]))
        close(case.p.curve(case.start, range(21), name, step=step), iterates)


@settings(max_examples=40)
@given(cases)
def test_proposition_1(case):
    ts, start = all_times(case), case.start
    paths = flow_on_grid(case, start, case.S, case.x, ts), flow_on_grid(case, start, case.A, case.x1, ts)
    distances, drift = norm(paths[0] - paths[1], axis=1), ts * case.b * np.exp(-ts * case.a)
    result, whole = case.p.proposition1(start, ts), case.p.proposition1(start)
    close(result.exact, distances)
    close(result.paper, case.gap + drift * (norm(case.x1) + norm(start)))
    close(result.sharp, (1 - np.exp(-ts * norm(case.S, 2))) * case.gap + drift * norm(start - case.x1))
    assert ascending(result.exact, result.sharp, result.paper, whole.paper)
    assert whole.paper == approx(case.gap + case.b / case.a / math.e * (norm(case.x1) + norm(start)))
    assert ascending(result.exact, whole.exact, 1.001 * distances.max()) and ascending(whole.exact, whole.sharp)
    assert ascending(result.sharp, whole.sharp, whole.paper)


@given(cases, st.floats(0.1, 10))
def test_proposition_2_on_an_unlucky_curve(case, scaled_time):
    time = scaled_time / norm(case.S, 2)
    start = case.p.unlucky_start(time)
    assert norm(case.flow(start, time) - case.x1) < 1e-6 * case.gap  # the hypothesis
    result = case.p.proposition2(start)
    assert result.exact == approx(time)
    assert result.paper == approx(math.log(norm(start - case.x) / case.gap) / norm(case.S, 2))
    assert ascending(result.paper, result.sharp, time, result.opposite)


@given(cases)
def test_proposition_2_from_any_start(case):
    result = case.p.proposition2(case.start)
    assert norm(case.flow(case.start, result.exact) - case.x) == approx(min(case.gap, norm(case.start - case.x)))
    assert ascending(0, result.paper, result.sharp, result.exact, result.opposite)
    assert case.p.proposition2((case.x + case.x1) / 2).exact == 0


@given(cases, epsilons)
def test_proposition_3(case, eps):
    result, u, folds = case.p.proposition3(eps), case.x - case.x1, math.log(1 / eps)
    assert norm(expm(-result.exact * case.S) @ u) / case.gap == approx(eps)
    assert result.paper == approx(folds / norm(case.S, 2))
    assert result.sharp == approx(folds * (u @ u) / (u @ case.S @ u))
    assert ascending(result.paper, result.sharp, result.exact, result.opposite, folds / case.a)


@given(cases, epsilons, st.floats(0.05, 1.95))
def test_proposition_3_for_gradient_descent(case, eps, scaled_step):
    step = scaled_step / norm(case.S, 2)
    result, update = case.p.descent_steps(step, eps), np.eye(len(case.S)) - step * case.S
    left = lambda k: norm(np.linalg.matrix_power(update, k) @ (case.x - case.x1)) / case.gap
    assert ascending(left(result.exact), eps, left(result.exact - 1))
    assert 1 <= result.sharp <= result.exact <= result.opposite and result.paper is None


@given(cases)
def test_proposition_5_in_least_squares(case):
    zone, tiny = case.p.adverse_zone(), 1e-6 * case.gap / cond(case.S)
    for point in (case.x1, case.x):
        g1, g0 = case.gradients(point)
        normal = case.S @ g1 + case.A @ (g1 + g0)
        step = tiny * normal / norm(normal)
        assert zone.contains([point - step, point + step]).tolist() == [True, False]


@given(cases, st.sampled_from(["majority", "minority"]))
def test_the_exact_adverse_zone(case, group):
    def cosine(points):
        g1, g0 = case.gradients(points)
        g, own = g1 + g0, g1 if group == "majority" else g0
        return (g * own).sum(-1) / (norm(g, axis=-1) * norm(own, axis=-1))

    zone, unit, H = case.p.adverse_zone(group), sphere(len(case.S)), case.A if group == "majority" else case.B
    points = case.x + case.gap * unit * np.geomspace(0.01, 100, len(unit))[:, None]
    assert (zone.contains(points) == (cosine(points) <= 0)).all()
    assert zone.bounded == (eigvalsh(H @ case.S + case.S @ H)[0] > 0)
    if zone.bounded:
        boundary = zone.center + unit * zone.semi_axes @ zone.axes
        assert abs(cosine(boundary)).max() < 1e-6 and cosine(zone.center) < 0
    else:
        assert (cosine(zone.optimum + np.geomspace(1e-3, 1e9)[:, None] * case.gap * zone.direction) < 0).all()
    if group == "majority" and case.b / case.a < 8:
        assert zone.radius_bound == approx(norm(case.B @ (case.x0 - case.x1)) / (case.a - case.b / 8))
        assert zone.bounded and ascending(norm(boundary - case.x1, axis=1), zone.radius_bound)
    else:
        assert zone.radius_bound is None


@given(cases)
def test_proposition_6(case):
    result, distance, unit = case.p.proposition6(), norm(case.x - case.x0), sphere(len(case.S))
    assert result.applies and result.paper == approx(distance / (33 * cond(case.S) * cond(case.B)))
    assert result.sharp == approx(distance / (math.sqrt(2) * (cond(case.S) + cond(case.B))))
    assert ascending(11.6 * result.paper, result.sharp, result.exact)
    for radius in (0, result.paper, result.sharp / 2, result.sharp):
        g1, g0 = case.gradients(result.center + radius * unit)
        assert (((g1 + g0) * g0).sum(1) < 0).all()
    Q = (case.S @ case.B + case.B @ case.S) / 2
    if eigvalsh(Q)[0] < 0:
        assert result.exact == math.inf
    else:
        linear = case.B @ case.S @ (case.x - case.x0)
        assert result.exact == approx(math.sqrt(linear @ solve(Q, linear) / 4 / eigvalsh(Q)[-1]), rel=1e-5)


@settings(max_examples=60)
@given(cases, epsilons)
def test_proposition_7(case, eps):
    result, L0 = case.p.proposition7(eps), lambda theta: case.loss(theta, case.minority)
    excess = lambda theta: (L0(theta) - L0(case.x)) / (L0(case.x1) - L0(case.x))
    assert excess(case.flow(case.x1, result.exact)) == approx(eps, rel=1e-4)
    earlier = np.geomspace(1e-4, 0.99, 60) * result.exact
    ratios = [excess(theta) for theta in flow_on_grid(case, case.x1, case.S, case.x, earlier)]
    assert min(ratios) > eps
    close(case.p.minority_excess(earlier), ratios, 1e-6)

    def cosines(ts):
        u = case.x - case.x1
        left = expm(-ts[:, None, None] * (case.S - eigvalsh(case.S)[0] * np.eye(len(u)))) @ u
        g, g1 = -left @ case.S, (u - left * np.exp(-ts * eigvalsh(case.S)[0])[:, None]) @ case.A
        return (g * g1).sum(1) / (norm(g, axis=1) * norm(g1, axis=1))

    if result.applies:
        assert (cosines(all_times(case)) < 0).all() and result.exit_time is None  # the hypothesis
        assert result.sharp == approx(max(0, math.log(1 / (2 * eps)) / (2 * norm(case.S, 2))))
        assert ascending(result.sharp, result.exact)
        times = [case.p.proposition7(small).exact for small in (1e-10, 1e-100)]  # the paper's claim: no limit
        assert result.exact < times[0] < times[1] / 5
    else:
        signs = np.sign(cosines(result.exit_time * np.append(np.geomspace(1e-3, 0.999), 1.001)))
        assert (signs[:-1] < 0).all() and signs[-1] > 0 and result.sharp is None


@given(cases)
def test_section_9_the_path_under_a_weight(case):
    ws = np.append(0, np.geomspace(1e-3, 1e3, 31))
    path = case.p.weight_path(ws)
    thetas = np.array([solve(case.A + w * case.B, case.c1 + w * case.c0) for w in ws])
    close(path.thetas, thetas)
    close(path.gap, norm(thetas - case.x1, axis=1))
    close(path.minority_loss, [case.loss(theta, case.minority) for theta in thetas])
    close(path.majority_loss, [case.loss(x, ~case.minority) + case.ridge * x @ x / 2 for x in thetas])
    close(path.paper, 2 * ws * case.b / case.a * (1 + norm(case.x0 - case.x1)))
    assert ascending(path.gap, path.sharp, path.paper)
    assert ascending(*path.majority_loss) and ascending(*path.minority_loss[::-1])
    assert ascending(*path.majority_norm_gap, math.sqrt((case.x0 - case.x1) @ case.A @ (case.x0 - case.x1)))
    away = (ws > 0) & (abs(ws - 1) > 0.1)
    assert (case.p.adverse_zone().contains(path.thetas[away]) == (ws[away] < 1)).all()
    heavier = case.p.reweighted(ws[20])
    assert (heavier.gap, heavier.theorem2().sharp) == approx((path.gap[20], path.sharp[20]))


@given(seeds, st.integers(2, 5), st.lists(st.just(0.0) | st.floats(0.01, 20), min_size=3, max_size=3))
def test_section_9_several_minorities(seed, size, weights):
    case = regression(seed, size).check_hypotheses()
    masks = {name: case.minority & (np.cumsum(case.minority) % 3 == index) for index, name in enumerate("abc")}
    named = dict(zip("abc", weights, strict=True))
    p = jbias.LeastSquares(case.X, case.y, masks, weights=named)
    roots = np.sqrt(~case.minority + sum(named[name] * mask for name, mask in masks.items()))
    close(p.representative, np.linalg.lstsq(case.X * roots[:, None], case.y * roots)[0])
    close(sum(p.pulls.values()), p.hessian() @ (p.representative - p.stereotype), 1e-6)
    assert ascending(p.gap, p.theorem2().sharp) and ascending(p.gap, sum(map(norm, p.pulls.values())) / case.a)
    for name, mask in masks.items():
        assert p.weight_path(1).group_losses[name] == approx(case.loss(p.representative, mask))
        assert p.balancing_weights[name] == (~case.minority).sum() / mask.sum()

"""Cases with known answers, hard data and wrong calls."""

import dataclasses
import json
import math
import pickle
from fractions import Fraction

import flint
import jax
import numpy as np
import pytest
from numpy.linalg import norm
from pytest import approx

import jbias
from jbias import LeastSquares
from tests.dynamics.regressions import T8, T9, T11, regression


def test_t8_one_dimension():
    p = LeastSquares.from_hessians(*T8)
    gap, zone, time, ball = p.theorem2(), p.adverse_zone(), p.proposition3(0.25), p.proposition6()
    assert (gap.exact, gap.sharp, gap.paper) == approx((1, 1, 22 / 9), rel=1e-14)
    assert (*zone.center, *zone.semi_axes) == approx((0.5, 0.5), rel=1e-14)
    assert [time.exact, time.sharp, time.paper, time.opposite] == approx([math.log(4) / 10] * 4, rel=1e-14)
    assert (ball.exact, ball.sharp, ball.paper) == approx((9 / 2, 9 / math.sqrt(8), 3 / 11), rel=1e-14)


def test_t9_the_gap_can_exceed_the_distance_between_the_optima():
    p = LeastSquares.from_hessians(*T9)
    assert p.representative == approx(np.array([100, 7]) / 57) and p.gap == approx(1.75868, abs=1e-5)
    assert p.delta_ratio == approx((41 + math.sqrt(1665)) / 4)
    assert p.relative_curvatures[0] == approx((7 + 3 * math.sqrt(5)) / 20)
    path = p.weight_path([1, 10, 100])
    assert path.thetas[1:] == approx(np.array([[10 / 3, 1 / 3], [100 / 57, 40 / 57]]))
    assert path.gap[0] < path.gap[1] > path.gap[2] and 1 < p.gap < p.theorem2().sharp


def test_t10_an_unbounded_zone():
    zone, t = LeastSquares.from_hessians(*T9).adverse_zone(), np.array([0.1, 1, 1e6])
    assert zone.matrix == approx(np.array([[6, 606], [606, 48000]])) and zone.bounded is False
    assert zone.alignment(t[:, None] * [101, -1]) == approx(6788 * t - 13206 * t**2)
    assert zone.center is zone.semi_axes is None and "unbounded" in str(zone)


def test_t11_an_ellipse():
    p = LeastSquares.from_hessians(*T11)
    zone = p.adverse_zone()
    assert p.representative == approx([1, 2]) and zone.matrix == approx(np.array([[3, -4.5], [-4.5, 12]]))
    assert zone.center == approx([-3 / 7, 5 / 7]) and zone.alignment(zone.center) == approx(-66 / 7)
    assert zone.semi_axes == approx(np.sqrt(66 / 7 / np.linalg.eigvalsh(zone.matrix)))


def test_t14_the_minority_s_loss_overshoots():
    p, ts = LeastSquares.from_hessians(*T11), np.linspace(0, 3, 20)
    q = np.exp(-3 * ts)
    assert p.minority_excess(ts) == approx((8 * q**4 + 2 * q**3 + 7 * q**2 - q) / 16)
    result = p.proposition7(1e-12)
    assert result.exact == approx(0.667844, abs=1e-6)
    assert not result.applies and result.sharp is None and "leaves" in str(result)


def test_t15_stopping_rules():
    p = LeastSquares.from_hessians(*T8)
    d = p.curve(p.stereotype, np.arange(50_000), step=1e-5)[:, 0]
    assert (d[1:] >= 0.99 * d[:-1]).all()
    assert np.argmax(d[:-1] >= 0.99 * d[1:]) == 99 and d[99] == approx(0.00985, abs=1e-5)
    assert np.argmax(d >= 0.99 * p.gap) == p.descent_steps(1e-5, 0.01).exact == 46050


def test_t17_pulls_cancel_and_lemma_1_protects_only_the_sum():
    # The linear losses -2x and x, with a curvature too small to matter.
    p = LeastSquares.from_hessians([[1]], {2: [[1e-12]], 3: [[1e-12]]}, {2: [2e12], 3: [-1e12]})
    assert p.pulls[2] == approx([2]) and p.pulls[3] == approx([-1]) and p.adverse_zone().contains([0.5])
    assert p.reweighted({3: 2}).gap < 1e-12
    points, L1 = np.array([0.5]), lambda x: x**2 / 2
    assert jbias.zones(L1, lambda x: -2 * x + x, points).majority_adverse[0]
    assert jbias.zones(lambda x: L1(x) - 2 * x, lambda x: x, points).minority_alignment[0] == -0.5


def test_descent_steps_at_the_edges():
    p = LeastSquares.from_hessians(*T8)
    tie = p.descent_steps(1 / 20, 1 / 4)
    assert tie.exact == tie.sharp == tie.opposite == 2 and p.descent_steps(1 / 10).exact == 1
    assert p.descent_steps(0.21).exact is None and "stable" in p.descent_steps(0.21).reason


def test_the_losses_are_those_of_the_rows_and_can_be_certified():
    case = regression(1, 3, ridge=0.1)
    p, theta = case.p, case.start
    with jax.enable_x64():
        assert float(p.L0(theta)) == approx(case.loss(theta, case.minority), rel=1e-13)
        assert float(p.L(theta)) == approx(case.loss(theta, case.y == case.y) + 0.05 * theta @ theta, rel=1e-13)
        assert float(p.reweighted(3).L0(theta)) == approx(3 * float(p.L0(theta)))
    case.X[:] = 0  # the problem has its own copy
    cert = jbias.certify(p.L1, p.L0, theta)
    assert cert.proved and cert.gap.lo * (1 - 1e-12) <= p.gap <= cert.gap.hi * (1 + 1e-12)


def exactly(X, y, rows):
    rational = lambda a: flint.fmpq_mat([[flint.fmpq(*Fraction(x).as_integer_ratio()) for x in row] for row in a])
    X, y = rational(X[rows]), rational(y[rows, None])
    return (X.transpose() * X).solve(X.transpose() * y)


@pytest.mark.parametrize("fault", ["units", "nearly collinear", "faint minority"])
def test_hard_data_against_rational_arithmetic(fault):
    case = regression(2, 4, spread=0.2)
    X, y, minority = case.X.copy(), case.y.copy(), case.minority
    if fault == "units":
        X *= [1e4, 1, 1e-4, 1]
    elif fault == "nearly collinear":
        X[:, 3] = X[:, 0] + 1e-4 * X[:, 3]
    else:
        X[minority], y[minority] = 1e-9 * X[minority], 1e-9 * y[minority]
    shift = np.array([float(x) for x in (exactly(X, y, y == y) - exactly(X, y, ~minority)).entries()])
    p = LeastSquares(X, y, minority)
    assert p.gap == approx(norm(shift), rel=1e-9, abs=0) and p.proposition3().applies


def test_a_zone_is_called_bounded_whatever_the_condition_number():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    X = np.concatenate([np.diag([1, 1e-2, 1e-5]) @ turn, np.diag([0.5, 1e-2, 1e-5]) @ turn])
    zone = LeastSquares(X, [0, 0, 0, *(X[3:] @ turn[2])], [0, 0, 0, 1, 1, 1]).adverse_zone()
    assert zone.bounded and zone.semi_axes[0] == approx(0.25, rel=1e-5)


def test_tiny_distances_and_far_starts_keep_their_digits():
    p = LeastSquares.from_hessians([[1]], [[1e-20]], [0])
    assert p.proposition1([1], 1).exact == approx(1e-20 / math.e, rel=1e-12, abs=0)
    p = LeastSquares.from_hessians(*T8)
    assert p.curve(p.unlucky_start(20), 20) == approx([0], abs=1e-12)
    assert p.proposition3(1 - 1e-12).exact == approx(-math.log(1 - 1e-12) / 10, rel=1e-9, abs=0)
    assert p.proposition3(1e-300).exact == approx(30 * math.log(10))


def test_a_singular_majority_needs_a_ridge_and_a_singular_minority_does_not():
    case = regression(3, 3)
    X = np.column_stack([case.X, case.X[:, 0]])
    for rows in (slice(None), [*np.flatnonzero(~case.minority)[:2], *np.flatnonzero(case.minority)]):
        with pytest.raises(ValueError, match=r"singular.*ridge"):
            LeastSquares(X[rows], case.y[rows], case.minority[rows])
    p = LeastSquares(X, case.y, case.minority, ridge=1e-3)
    assert p.representative == approx(np.linalg.solve(X.T @ X + 1e-3 * len(X) * np.eye(4), X.T @ case.y))
    X0, y0 = X[case.minority], case.y[case.minority]
    assert p.minority_optimum == approx(p.stereotype + np.linalg.pinv(X0) @ (y0 - X0 @ p.stereotype))
    assert p.minority_rank == 3 and p.adverse_zone("minority").bounded is False
    assert p.theorem2().paper is None and p.gap < p.theorem2().sharp and "singular" in p.theorem2().reason
    assert not p.proposition6().applies and p.proposition3().applies


@pytest.mark.parametrize("weights", [0, 1])
def test_no_gap_gives_no_times(weights):
    case = regression(4, 3)
    p = LeastSquares(case.X, case.X @ case.start if weights else case.y, case.minority, weights=weights)
    assert p.gap < 1e-12 * norm(p.stereotype) and np.isnan(p.minority_excess(1))
    for result in (p.proposition2(case.start), p.proposition3(), p.proposition6(), p.proposition7()):
        assert not result.applies and result.exact is result.paper is result.sharp is None


def test_results_are_immutable_and_print_and_convert():
    p = regression(5, 2).p
    results = [p, p.theorem2(), p.invariant_gap(), p.proposition1([1, 1], [0, 1]), p.proposition6(), p.proposition7()]
    for result in [*results, p.descent_steps(1e-3), p.adverse_zone(), p.weight_path(range(20)), p.weight_path(1)]:
        json.dumps(result.to_dict(), allow_nan=False)
        assert len(repr(result).splitlines()) < 10 and "proved" not in repr(result)
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, 0)
    with pytest.raises(ValueError, match="read-only"):
        p.stereotype[0] = 0
    assert "2.44445" in str(LeastSquares.from_hessians(*T8).theorem2())  # 22/9, rounded up


X, Y, MASK = np.array([[1.0, 0], [0, 1], [1, 1], [1, 2]]), np.arange(4.0), np.array([0, 0, 1, 1])
P = LeastSquares(X, Y, MASK)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LeastSquares(Y, Y, MASK), r"X must have shape \(n, d\)"),
        (lambda: LeastSquares(X, Y[:, None], MASK), r"y must have shape \(4,\)"),
        (lambda: LeastSquares(X, [0, 1, np.inf, 3], MASK), r"y must be finite.*\[2\]"),
        (lambda: LeastSquares(np.ma.masked_equal(X, 2), Y, MASK), "X must be finite"),
        (lambda: LeastSquares(X.astype(str), Y, MASK), "X must hold real numbers"),
        (lambda: LeastSquares(X * [1e7, 1e-7], Y, MASK), "scale"),
        (lambda: LeastSquares(X, Y, MASK[1:]), "minority must have one label for each"),
        (lambda: LeastSquares(X, Y, [0, 0, 1, np.nan]), "minority has a missing"),
        (lambda: LeastSquares(X, Y, 0 * MASK), "minority marks no row"),
        (lambda: LeastSquares(X, Y, {"a": MASK, "b": MASK}), "more than one group"),
        (lambda: LeastSquares(X, Y, {"a": MASK, "b": 1 - MASK}), "majority group is empty"),
        (lambda: LeastSquares(X, Y, MASK, ridge=-1), "ridge must"),
        (lambda: jax.jit(lambda X: LeastSquares(X, Y, MASK))(X), "X is traced"),
        (lambda: LeastSquares.from_hessians([[1, 2], [2, 1]], np.eye(2), [0, 1]), "A must be a Hessian"),
        (lambda: LeastSquares.from_hessians([[1, 1], [1, 1]], np.eye(2), [0, 1]), "singular"),
        (lambda: P.reweighted({"other": 1}), "weights names 'other'"),
        (lambda: P.weight_path([-1]), "ws must"),
        (lambda: P.proposition3(1), "eps must"),
        (lambda: P.proposition2([0]), "start must have shape"),
        (lambda: P.curve([0, 0], [0.5], step=0.1), "whole numbers"),
        (lambda: P.curve([0, 0], 1, "L2"), "loss must"),
        (lambda: P.unlucky_start(1e3), "time must be below"),
        (lambda: P.adverse_zone("all"), "group must"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("rows", [None, 30_000])  # so many rows are factored in blocks
def test_a_pickled_problem_keeps_its_numbers_and_its_losses(rows):
    if rows:
        X, y = np.split(np.random.default_rng(0).normal(size=(rows, 3)), [2], 1)
        p = LeastSquares(X, y[:, 0], np.arange(rows) < 100, 0.5)
        assert p.representative == approx(np.linalg.solve(X.T @ X + rows / 2 * np.eye(2), y[:, 0] @ X), rel=1e-12)
    else:
        p = LeastSquares.from_hessians(*T11)
    copy, theta = pickle.loads(pickle.dumps(p)), np.array([0.5, -2.0])
    assert copy.to_dict() == p.to_dict() and copy.reweighted(3).gap == p.reweighted(3).gap
    assert (copy.L1(theta), copy.L0(theta)) == (p.L1(theta), p.L0(theta))

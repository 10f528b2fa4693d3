"""`critical_points` against landscapes whose critical points are known."""

import itertools
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb, fmpq, fmpq_poly
from hypothesis import given, settings
from hypothesis import strategies as st

import jbias


def polynomial(x, coefficients):
    return sum(coefficients[k] * x ** (k + 1) / (k + 1) for k in range(6))


def census_of(first, second, lower=-2.0, upper=2.0, **options):
    """The gradients of L1 and L0 are polynomials with these coefficients, lowest first."""
    first, second = (np.pad(np.array(c, float), (0, 6 - len(c))) for c in (first, second))
    return jbias.critical_points(
        lambda x: polynomial(x, first), lambda x: polynomial(x, second), lower, upper, **options
    )


@settings(max_examples=40)
@given(st.lists(st.integers(-40, 40), min_size=1, max_size=5, unique=True), st.integers(-50, 50))
def test_planted_roots_and_arbs_roots(numerators, tilt):
    roots = sorted(n / 16 for n in numerators)  # dyadic, so the coefficients are exact and roots fall on cuts
    coefficients = np.poly(roots)[::-1]
    found = census_of(coefficients, [tilt / 997], -2.03, 2.03)
    assert found.complete
    within = [(root, (len(roots) - 1 - k) % 2) for k, root in enumerate(roots) if abs(root) < 2.03]
    assert [point.index for point in found.stereotypes] == [index for _, index in within]
    assert all(abs(p.theta - root) <= p.radius < 1e-7 for p, (root, _) in zip(found.stereotypes, within, strict=True))
    exact = fmpq_poly([fmpq(*c.as_integer_ratio()) for c in coefficients]) + fmpq(*(tilt / 997).as_integer_ratio())
    real = sorted(float(z.real) for z, _ in exact.complex_roots() if z.imag == 0 and abs(z.real) < 2.03)
    assert [point.theta for point in found.representatives] == pytest.approx(real, abs=1e-7)
    if within and real:
        distances = abs(np.array(real) - np.array(within)[:, :1])
        assert found.gap.lo - 1e-10 <= max(distances.min(0).max(), distances.min(1).max()) <= found.gap.hi + 1e-10


def test_81_points_in_four_dimensions():
    rotation = np.eye(4) - 0.5
    L1 = lambda x: jnp.sum(((rotation @ x) ** 2 - 1) ** 2) / 4
    found = jbias.critical_points(L1, lambda x: -x[0] / 100, [-2.2] * 4, [2.2] * 4)
    assert found.complete and len(found.stereotypes) == len(found.representatives) == len(found.pairs) == 81
    corners = {tuple(np.round(rotation @ p.theta)): p for p in found.stereotypes}
    assert set(corners) == set(itertools.product([-1, 0, 1], repeat=4))
    assert all(p.index == c.count(0) and np.linalg.norm(p.theta - rotation @ c) <= p.radius for c, p in corners.items())
    for i, j in found.pairs:
        first, second = found.stereotypes[i], found.representatives[j]
        assert first.index == second.index and np.linalg.norm(first.theta - second.theta) <= found.gap.hi < 0.011


def test_a_box_of_many_periods():
    found = jbias.critical_points(lambda x: -jnp.cos(x), lambda x: -x / 100, -100, 100)
    assert found.complete and [p.theta for p in found.stereotypes] == pytest.approx(np.arange(-31, 32) * math.pi)


def test_integer_corners_in_a_pytree_are_a_range_unless_equal():
    L1 = lambda p: (p["a"] ** 2 - 1) ** 2 + (p["b"] - p["n"]) ** 2
    found = jbias.critical_points(L1, lambda p: p["b"] / 100, {"a": -2, "b": -2.0, "n": 1}, {"a": 2, "b": 2, "n": 1})
    assert found.complete and [p.theta["a"] for p in found.stereotypes] == pytest.approx([-1, 0, 1], abs=1e-12)
    assert all(p.theta["n"] == 1 and p.theta["b"] == pytest.approx(1) for p in found.stereotypes)


def test_a_softmax_minority():
    X, y = np.random.default_rng(0).normal(size=(6, 2)), np.arange(6)[:, None] % 2
    L0 = lambda x: -jnp.take_along_axis(jax.nn.log_softmax(X * x), y, 1).sum() / 10
    found = jbias.critical_points(lambda x: x @ x, L0, [-1, -1], [1, 1])
    assert found.complete and abs(jax.grad(lambda x: x @ x + L0(x))(found.representatives[0].theta)).max() < 1e-6


def test_huge_curvature():
    assert census_of([0, 2e160], [-0.01]).complete


def test_two_points_closer_than_any_grid():
    found = census_of(np.poly([1.0, 1 + 2**-17])[::-1], [0])
    assert found.complete and [point.index for point in found.stereotypes] == [1, 0]


@pytest.mark.parametrize("gradient", [[1 / 2, -1, 1 / 2], [0, 0, 0, 4], [0]])
def test_t2_a_degenerate_point_is_left_undecided(gradient):
    found = census_of(gradient, [0], max_boxes=3000)
    boxes, point = found.undecided_stereotypes, 1.0 if gradient[0] else 0.0
    assert not found.complete and "degenerate" in found.reason and not found.stereotypes
    assert found.gap is None and not found.theorem1.holds and ((boxes[:, 0] <= point) & (point <= boxes[:, 1])).any()


@pytest.mark.parametrize("gradient", [[5 / 8, -1, 1 / 2], [1, 1, 0, 0, 1]])
def test_t3_it_is_proved_that_there_is_none(gradient):
    found = census_of(gradient, [0])
    assert found.complete and not found.stereotypes and not found.representatives and found.gap.hi == 0


def test_out_of_budget_the_undecided_boxes_hold_what_is_missing():
    roots = [-1.5, -0.25, 0.5, 1.0, 1.75]
    found = census_of(np.poly(roots)[::-1], [0], max_boxes=40)
    boxes = found.undecided_stereotypes[:, :, 0]
    assert not found.complete and "max_boxes" in found.reason and found.boxes == 80
    for root in roots:
        listed = any(abs(point.theta - root) <= point.radius for point in found.stereotypes)
        assert listed or ((boxes[:, 0] <= root) & (root <= boxes[:, 1])).any()


def test_t6_both_radii_and_a_point_that_is_not_the_partner():
    found = census_of([0, 2, -1 / 2], [-3 / 8, -1], -1.0, 5.0)
    assert [p.theta for p in found.stereotypes + found.representatives] == pytest.approx([0, 4, 0.5, 1.5])
    assert found.pairs == ((0, 0), (1, 1)) and 2.5 in found.gap and 0.5 in found.minimiser_gap


def test_a_fold_leaves_two_points_unpaired():
    found = census_of([0, -1, 0, 1], [-0.39])
    assert found.complete and found.pairs == ((2, 0),) and found.gap.lo > 2 and not found.theorem1.holds


def test_t7_a_partner_outside_the_box():
    found = census_of([0, 1], [-0.01], -1.0, 1 / 200)
    assert found.complete and found.gap.lo == math.inf and not found.pairs
    assert not found.theorem1.holds and found.theorem1.sharp_bound is None and found.theorem1.margin <= 0.5
    verdict = census_of([0, 1], [-0.01]).theorem1
    assert verdict.holds and (verdict.bound, verdict.sharp_bound) == pytest.approx((0.04, 0.01))


def test_a_point_on_the_boundary_is_listed_and_flagged():
    found = census_of([0, 1], [-0.01], 0.0, 1.0)
    assert found.complete and found.stereotypes[0].on_boundary and not found.representatives[0].on_boundary
    assert 0.01 in found.gap and found.gap.hi == math.inf


def test_t4_a_pytree_and_plain_values():
    found = jbias.critical_points(
        lambda p, n: -jnp.cos(p["x"]), lambda p, n: -p["x"] / n, {"x": -4.0}, {"x": 4.0}, args=(100,)
    )
    assert [p.theta["x"] for p in found.stereotypes] == pytest.approx([-math.pi, 0, math.pi], abs=1e-12)
    assert arb(found.gap.lo) <= (arb(1) / 100).asin() <= arb(found.gap.hi) and found.theorem1.holds
    assert found.theorem1.sharp_bound <= 1 / 80 and found.theorem1.separation >= 1 / 40
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["stereotypes"][0]["index"] == 1


def test_t5_local_minimisers_pair():
    found = census_of([1e-3, -1, 0, 1], [-2e-3])
    assert found.theorem1.M >= 12 and found.pairs == ((0, 0), (1, 1), (2, 2)) and found.minimiser_gap.hi < 1.01e-3


@pytest.mark.parametrize(
    ("L0", "word"),
    [
        (lambda x: abs(x - 0.1), "kink"),
        (jnp.log, "not finite"),
        (lambda x: jax.lax.bessel_i1e(x + 3), "bessel_i1e"),
        (lambda x: jnp.sum(x * np.array([np.nan])), "NaN"),
    ],
)
def test_a_census_that_cannot_be_complete_says_why(L0, word):
    found = jbias.critical_points(lambda x: x**2 / 2, L0, -1, 1, max_boxes=2000)
    assert not found.complete and word in found.reason and not found.representatives and found.gap is None


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [(1.0, 0.0, "below"), (0.0, np.inf, "finite"), ([0, 0], [1, 1, 1], "shapes"), (0.0, np.ones(11), "at most 10")],
)
def test_a_wrong_box(lower, upper, message):
    with pytest.raises(ValueError, match=message):
        jbias.critical_points(jnp.sum, jnp.sum, lower, upper)

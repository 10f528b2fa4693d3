"""Small cases with closed forms, among them the ones on which a careless test says "proved"."""

import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb

import jbias


def holds(interval, exact):
    return arb(interval.lo) <= exact <= arb(interval.hi) and interval.width < 1e-10


def zero(x):
    return 0.0


def assert_refused(cert, word):
    assert not cert.proved and word in cert.reason, cert
    assert not (cert.paired or cert.theorem1.holds or cert.proposition4.holds)
    proofs = cert.gap, cert.index, cert.representative_index, cert.stereotype_radius, cert.representative_radius
    assert all(field is None for field in (*proofs, cert.theorem1.bound, cert.proposition4.bound))
    assert json.loads(json.dumps(cert.to_dict(), allow_nan=False))["reason"] in str(cert)


def cubic(c, b, a):
    """The loss whose gradient is c + b x + a x^2 / 2."""
    return lambda x: c * x + b * x**2 / 2 + a * x**3 / 6


@pytest.mark.parametrize(
    ("c", "b", "root"), [(3 / 8, -1.0, lambda: arb(0.5)), (-3 / 8, 1.0, lambda: arb(7).sqrt() / 2 - 1)]
)
def test_t1_the_nearest_zero(c, b, root):
    cert = jbias.certify(cubic(c, b, 1.0), zero, 0.0)
    assert cert.proved and abs(arb(float(cert.stereotype)) - root()) <= arb(cert.stereotype_radius)
    assert cert.index == (b < 0) and cert.gap.lo == 0 and cert.paired


@pytest.mark.parametrize("start", [0.0, 1.0, 1 + 1e-9])
@pytest.mark.parametrize("c", [1 / 2, 1 / 2 + 1e-16, 5 / 8])
def test_t2_a_double_zero_or_none(c, start):
    assert_refused(jbias.certify(cubic(c, -1.0, 1.0), zero, start), "")


def test_t3_no_zero_although_it_looks_like_one():
    assert_refused(jbias.certify(lambda x: x + x**2 / 2 + x**5 / 5, zero, 0.0), "no critical point of L1")
    assert_refused(jbias.certify(jnp.exp, zero, -20.0), "")


def test_t4_a_gap_although_delta_is_zero():
    cert = jbias.certify(lambda x: -jnp.cos(x), lambda x: -x / 100, 0.0)
    assert holds(cert.gap, (arb(1) / 100).asin()) and cert.delta_ratio == 0 and cert.pairing == "ball"
    assert cert.theorem1.holds and 0.04 <= cert.theorem1.bound <= 1 / 20
    assert cert.proposition4.holds and cert.proposition4.bound == pytest.approx(0.02)
    assert json.loads(json.dumps(cert.to_dict(), allow_nan=False))["gap"] == {"lo": cert.gap.lo, "hi": cert.gap.hi}


@pytest.mark.parametrize("side", [-1, 1])
def test_t5_local_minimisers_pair_although_the_global_one_jumps(side):
    def L1(x):
        beyond = abs(x) - 2
        return jnp.where(beyond < 0, (x**2 - 1) ** 2 / 4, 9 / 4 + 6 * beyond + 11 * beyond**2 / 2) + x / 1000

    cert = jbias.certify(L1, lambda x: -x / 500, 3.0 * side)
    assert cert.paired and cert.theorem1.holds
    assert cert.stereotype == pytest.approx(side - 0.0005, abs=1e-6)
    assert cert.representative == pytest.approx(side + 0.0005, abs=1e-6)


def test_t6_the_radius_of_the_ball_test_is_attained():
    cert = jbias.certify(lambda x: x**2 - x**3 / 6, lambda x: -3 * x / 8 - x**2 / 2, 0.0)
    assert holds(cert.gap, arb(0.5)) and cert.pairing == "ball" and cert.delta_ratio == pytest.approx(0.5)
    assert not cert.theorem1.holds and not cert.proposition4.holds
    assert cert.proposition4.margin == pytest.approx(1 / 4)  # delta = M = tau = 1


def test_t7_a_quadratic_pulled_by_a_line():
    cert = jbias.certify(lambda x: x**2 / 2, lambda x: -x / 100, 1.0)
    assert holds(cert.gap, arb(1) / 100) and cert.theorem1.margin == pytest.approx(12.5)


def test_t9_least_squares_that_do_not_commute():
    A, B, x0 = np.diag([2.0, 200.0]), np.array([[1.0, 6.0], [6.0, 40.0]]), np.array([0.0, 1.0])
    cert = jbias.certify(lambda x: x @ A @ x / 2, lambda x: (x - x0) @ B @ (x - x0) / 2, np.ones(2))
    assert holds(cert.gap, arb(100**2 + 7**2).sqrt() / 57) and cert.pairing == "convexity"
    assert cert.delta_ratio == pytest.approx((41 + math.sqrt(1665)) / 4)


def test_t12_one_point_whose_index_changes_is_not_a_pair():
    cert = jbias.certify(lambda x: x**2 / 2, lambda x: -(x**2), 0.0)
    assert cert.proved and 0 in cert.gap and (cert.index, cert.representative_index) == (0, 1) and not cert.paired


def test_a_kink_is_refused_with_an_estimate():
    cert = jbias.certify(lambda x: x**2 / 2, lambda x: abs(x - 0.1), 0.0)
    assert_refused(cert, "kink")
    assert cert.gap_estimate == pytest.approx(0.1)


def test_a_jump_with_no_derivative_is_refused():
    assert_refused(jbias.certify(lambda x: x**2 + jnp.where(x > 0, 1.0, 0.0), zero, 0.0), "kink")


def test_a_kink_elsewhere_is_no_obstacle():
    cert = jbias.certify(lambda x: x**2 / 2, lambda x: abs(x - 2) / 2, 0.0)
    assert holds(cert.gap, arb(0.5)) and cert.paired


@pytest.mark.parametrize("start", [0.0, 1e-9, 1.0])
def test_a_triple_root(start):
    cert = jbias.certify(lambda x: x**4, zero, start)
    assert_refused(cert, "degenerate")
    assert cert.gap_estimate < 1e-6


def test_an_unused_parameter():
    cert = jbias.certify(lambda p: p["a"] ** 2, lambda p: -p["a"], {"a": 1.0, "b": 1.0})
    assert_refused(cert, "singular")
    assert cert.gap_estimate == pytest.approx(0.5) and cert.stereotype["b"] == 1


def test_collinear_columns_get_an_estimate_and_separable_data_gets_none():
    X = np.array([[1.0, 1.0], [2.0, 2.0], [-1.0, -1.0]]) / 3
    cert = jbias.certify(lambda w: jnp.sum((X @ w) ** 2), lambda w: jnp.sum((X @ w - X[:, 0]) ** 2), np.zeros(2))
    assert_refused(cert, "singular")
    assert cert.gap_estimate == pytest.approx(math.sqrt(1 / 8))
    cert = jbias.certify(lambda w: jax.nn.softplus(-w), lambda w: jax.nn.softplus(w) / 100, 0.0)
    assert_refused(cert, "ridge")
    assert cert.gap_estimate is None and "keeps falling" in cert.reason


def test_a_zero_gradient_where_the_loss_is_undefined():
    assert_refused(jbias.certify(lambda x: jnp.log(x) + x, zero, -1.0), "not finite")
    assert_refused(jbias.certify(lambda x: jnp.linalg.norm(x) ** 2, jnp.sum, np.zeros(2)), "not finite")


def test_an_operation_without_a_rule_is_named():
    cert = jbias.certify(jax.lax.bessel_i1e, lambda x: -x / 100, 1.0)
    assert_refused(cert, "bessel_i1e")
    assert cert.stereotype == pytest.approx(1.545127, abs=1e-6) and cert.gap_estimate > 0
    assert_refused(jbias.certify(lambda x: (x - 0.5) ** 2 + x.astype(int), zero, 0.4), "cast to integers")


def test_nan_in_the_data():
    for rows in (3, 5000):  # some versions of XLA lose a NaN in a long maximum
        data = np.ones(rows)
        data[1] = np.nan
        assert_refused(jbias.certify(lambda x: x**2, lambda x, data=data: x * jnp.max(data), 0.0), "L0 is not finite")
    assert_refused(jbias.certify(lambda x: x**2, zero, np.nan), "theta is not finite")


def test_past_the_limit_of_an_estimate_nothing_is_traced():
    assert_refused(jbias.certify(pytest.fail, pytest.fail, np.zeros(5_000_001)), "dense limit of 4,096")


@pytest.mark.parametrize(
    ("L1", "theta", "options", "error", "message"),
    [
        (lambda x: x**2, np.ones(2), {}, ValueError, r"L1 must return a scalar, but returned shape \(2,\)"),
        (lambda x: (x, x), 1.0, {}, TypeError, "L1 must return one real number"),
        (lambda x: x * 1j, 1.0, {}, TypeError, "real number"),
        (jnp.sum, {"step": 3, "n": np.arange(2)}, {}, TypeError, "no floating-point leaf"),
        (jnp.sum, np.ones(2, complex), {}, TypeError, "complex leaf"),
        (1.0, 1.0, {}, TypeError, "L1 must be a function"),
        (jnp.sum, 1.0, {"args": np.ones(2)}, TypeError, "args must be a tuple"),
        (jnp.sum, 1.0, {"pairing_steps": -1}, ValueError, "pairing_steps"),
    ],
)
def test_a_wrong_call(L1, theta, options, error, message):
    with pytest.raises(error, match=message):
        jbias.certify(L1, zero, theta, **options)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_a_call_under_a_transformation(transform):
    for call in (lambda x: jbias.certify(jnp.cos, zero, x), lambda x: jbias.certify(lambda t: x * t**2, zero, 0.0)):
        with pytest.raises(TypeError, match="under jit"):
            transform(call)(jnp.ones(()))
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda: jbias.certify(jnp.cos, jnp.sin, 0.0))()

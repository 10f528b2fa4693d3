"""Whole losses at the edges: kinks, domains, ties, shifts, and values that the device does not keep."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbias._enclosure.ball import U
from jbias._enclosure.balls import Balls
from jbias._enclosure.extended import ExtendedBalls
from jbias._enclosure.interpreter import Unsupported
from tests import oracle
from tests.enclosure.cases import CASES
from tests.enclosure.harness import Case, kernel
from tests.enclosure.losses import Checked

BY_NAME = {case.name: case for case in CASES}
each_arithmetic = pytest.mark.parametrize("arithmetic", [Balls, ExtendedBalls])


def ordinary(case):
    rng = np.random.default_rng(0)
    return rng.uniform(*case.benign, case.size), [rng.uniform(*case.benign, shape) for shape in case.data]


KINKS = {  # entries of the input, and a value for them that puts the centre on a kink
    "comparisons": ([0, 6], 0.7),
    "kinks": ([0], 0.0),
    "clamp": ([0, 6], 0.7),
    "extremes": ([0, 1], 5.0),
    "running extremes": ([0, 1], 5.0),
    "max pooling": ([0, 1], 5.0),
    "min pooling": ([0, 1], -5.0),
    "staircases": ([0], 1.0),
    "sort": ([0, 1], 0.7),
    "casts": ([0], 0.0),
    "scan": ([2], 0.0),
    "cond": ([0], 0.0),
}


@each_arithmetic
@pytest.mark.parametrize("name", KINKS)
def test_a_kink_in_the_ball_is_undecided(name, arithmetic):
    (entries, value), compiled = KINKS[name], kernel(BY_NAME[name], arithmetic)
    centre, data = ordinary(compiled.case)
    first = np.arange(centre.size) == entries[0]
    centre[entries] = value
    assert not compiled.check(centre, 0.0, data).decided
    for offset in (2.0**-20, -(2.0**-20)):
        assert not compiled.check(centre + offset * first, abs(offset) * first, data).decided  # at the very end
        assert compiled.check(centre + offset * first, 0.99 * abs(offset) * first, data).decided


SINGULAR = {  # the end of the domain, and a point beyond it
    **dict.fromkeys(("log", "sqrt", "rsqrt"), (0.0, -1.0)),
    **dict.fromkeys(("atanh", "asin", "acos"), (1.0, -1.5)),
    "log1p": (-1.0, -2.0),
    "acosh": (1.0, -3.0),
    "cbrt": (0.0, 0.0),
    "power": (0.0, -1.0),
    "pow": (0.0, -1.0),
    "integer_pow": (0.0, 0.0),
    "exp": (710.0, 1e300),
}


@each_arithmetic
@pytest.mark.parametrize("name", SINGULAR)
def test_a_ball_that_leaves_the_domain_is_not_finite(name, arithmetic):
    (edge, beyond), compiled = SINGULAR[name], kernel(BY_NAME[name], arithmetic)
    centre, _ = ordinary(compiled.case)
    first = np.arange(centre.size) == 0
    for value, radius in [(edge, 0.0), (beyond, 0.0), (edge + 2.0**-9, 2.0**-9), (edge - 2.0**-9, 2.0**-9)]:
        accepted = compiled.check(np.where(first, value, centre), radius * first).accepted
        assert not accepted[-8 if name in ("power", "integer_pow") else 0]
        assert accepted[1]


def test_a_pole_of_the_tangent_is_not_finite():
    assert not kernel(BY_NAME["tan"], Balls).check(np.full(8, 1.5), 0.1).accepted.any()


@each_arithmetic
@pytest.mark.parametrize("name", ["logsumexp", "softmax", "logaddexp", "cumlogsumexp"])
@pytest.mark.parametrize("value", [0.0, -3.0, 1e4])
def test_exact_ties_of_smooth_maxima_are_accepted(name, value, arithmetic):
    compiled = kernel(BY_NAME[name], arithmetic)
    for radius in (0.0, 0.01):
        assert compiled.check(np.full(compiled.case.size, value), radius).accepted.all()


def test_derivatives_at_exact_ties():
    def loss(theta):
        return jax.nn.logsumexp(theta) + jax.nn.softmax(theta)[0] + jax.nn.softplus(theta[0] - theta[1])

    checked = Checked(loss, 3)
    assert max(checked.box(np.zeros(3), 0.0)) < 1e-10
    assert max(checked.box(np.zeros(3), 1e-3)) < 1
    assert checked.lipschitz(np.zeros(3), 1e-3) < 100


def test_derivatives_through_a_branch():
    checked = Checked(lambda t: lax.cond(t[0] > 0, lambda: t[0] * t[1] ** 2, lambda: t[0] - t[1]), 2)
    for side in (1.0, -1.0):
        assert max(checked.everything([side, 2.0], 1e-3).values()) < 100


def _rows(x):
    return x.max(1, keepdims=True)


KEPT_SHIFTS = {
    "not added back": lambda x: jnp.log(jnp.exp(x - _rows(x)).sum(1)),
    "added back twice": lambda x: jnp.log(jnp.exp(x - _rows(x)).sum(1)) + 2 * x.max(1),
    "wrong sign": lambda x: (lambda s: jnp.log(jnp.exp(x + s).sum(1, keepdims=True)) + s)(_rows(x)),
    "wrong axis": lambda x: (lambda s: jnp.log(jnp.exp(x - s).sum(0)) + s[:, 0])(_rows(x)),
    "transposed": lambda x: (lambda s: (x - s).T + s)(_rows(x)),
    "reshaped": lambda x: (lambda s: (x - s) + s.reshape(1, 2))(_rows(x)),
    "reversed": lambda x: (lambda s: (x - s) + s[::-1])(_rows(x)),
    "scaled": lambda x: (lambda s: 2 * (x - s) + s)(_rows(x)),
    "summed": lambda x: (lambda s: (x - s).sum(1, keepdims=True) + s)(_rows(x)),
    "padded sum": lambda x: (lambda e: e / (1 + e.sum(1, keepdims=True)))(jnp.exp(x - _rows(x))),
    "squared": lambda x: (lambda e: e * e / e.sum(1, keepdims=True))(jnp.exp(x - _rows(x))),
    "unequal powers": lambda x: (lambda e: (e + e * e) / e)(jnp.exp(x - _rows(x))),
    "used again": lambda x: (lambda s: [(x - s) + s, s])(_rows(x)),
    "stopped": lambda x: x - lax.stop_gradient(_rows(x)),
    "carried": lambda x: lax.scan(lambda c, row: (row.max(), row - c), 0.0, x)[1],
}


@pytest.mark.parametrize("name", KEPT_SHIFTS)
def test_a_shift_that_does_not_cancel_is_a_kink(name):
    compiled = kernel(Case(name, KEPT_SHIFTS[name], ((2, 2),)), Balls)
    assert compiled.check([0.3, -1.0, 0.5, 2.0], 0.1).accepted.all()
    assert not compiled.check([0.3, 0.3, 0.5, 2.0], 0.1).decided


def test_a_kink_or_a_domain_error_reaches_the_status():
    checked = Checked(lambda theta: abs(theta[0] - 0.1) + jnp.log(theta[1]), 2)
    assert max(checked.everything([0.5, 1.0], 0.3).values()) < np.inf
    for centre in ([0.0, 1.0], [0.5, 0.2], [0.5, -1.0]):
        assert checked.box(centre, 0.3) == (np.inf, np.inf)
        assert checked.lipschitz(centre, 0.3) == np.inf
    assert checked.precise_gradient([0.1, 1.0]) == np.inf


def test_the_precise_gradient_is_refused_where_the_loss_is_undefined():
    status, _ = Checked(lambda theta: jnp.log(theta[0]), 1).enclosed.precise_gradient(np.array([-1.0]))
    assert not status.smooth


def test_the_precise_gradient_accepts_the_root_of_a_constant_zero():
    checked = Checked(lambda theta, data: (jnp.sqrt(data) * theta).sum(), 2, np.array([0.0, 2.0]))
    assert checked.precise_gradient([1.0, 1.0]) < 4 * U


@pytest.mark.parametrize(
    "use",
    [lambda t, x: t * x.max(), lambda t, x: t * jnp.sign(x).sum(), lambda t, x: jnp.maximum(t, x).sum()],
    ids=["max", "sign", "maximum"],
)
def test_a_nan_among_constants_is_not_lost(use):
    loss = lambda theta, data: use(theta[0], jnp.where(data > 0, data, jnp.nan))
    assert Checked(loss, 1, np.r_[-1.0, np.ones(5000)]).value([3.0], 0.0) == np.inf


def test_the_guard_on_an_infinite_maximum_is_respected():
    def loss(theta, data):
        top = jnp.concatenate([theta, data]).max()
        return jnp.exp(-lax.select(jnp.isfinite(top), top, 0.0)) * theta[0]

    Checked(loss, 1, np.array([np.inf])).value([3.0], 0.0)


def test_whole_exponents_at_the_ends_of_their_type():
    Checked(lambda theta: lax.pow(theta, np.array([-(2**31)], np.int32)).sum(), 1).value([1.01], 0.0)
    assert Checked(lambda theta: lax.pow(theta, np.array([3], np.int8)).sum(), 1).value([1.01], 0.0) < 1e-12


def test_a_subnormal_centre():
    assert Checked(lambda theta: (1e150 * theta[0]) ** 2 / 2, 1).box([2.0**-1023], 2.0**-1000)[0] < 1


def test_subnormal_data():
    checked = Checked(lambda theta, data: (data * 1e300) @ theta**3, 2, np.array([1e-310, -5e-324]))
    assert max(checked.everything([1.0, 2.0], 0.0).values()) < np.inf


def test_integers_that_a_float_cannot_hold_are_refused():
    assert Checked(lambda theta, count: theta[0] * count, 1, np.array(2**53 + 1)).value([1.0], 0.0) == np.inf


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x.astype(int) * x, "cast to integers"),
        (lambda x: x.at[np.array([9])].get(mode="fill", fill_value=1e-310) * 1e300, "subnormal"),
        (lax.bessel_i0e, "bessel_i0e"),
        (lambda x: (x * 1j).imag, "complex"),
        (lambda x: lax.while_loop(lambda y: y[0] < 9, lambda y: y + 1, x), "while"),
    ],
)
def test_an_operation_without_a_rule_is_refused_by_name(function, name):
    with pytest.raises(Unsupported, match=name):
        Checked(lambda theta: function(theta).sum(), 2).value([1.0, 2.0], 0.0)


def test_the_second_derivative_of_softplus_does_not_cancel():
    checked = Checked(lambda theta: jax.nn.softplus(theta[0]), 1)
    assert oracle.to_floats(oracle.derivatives(checked.truth, [40.0])[2]).item() == pytest.approx(4.248e-18, 1e-3, 0)
    assert checked.box([40.0], 0.0)[1] < 1e-28


@each_arithmetic
def test_a_product_that_underflows_has_a_positive_bound(arithmetic):
    result = kernel(BY_NAME["mul"], arithmetic).check(np.repeat([1e-200, 1e-110], 6), 0.0, [np.ones(6)])
    assert result.accepted.all()
    assert 2.0**-1022 <= result.rad[0] < 1e-290


@each_arithmetic
def test_regrouping_by_the_compiler_does_not_matter(arithmetic):
    result = kernel(Case("regrouped", lambda x: (x + 1e16) - 1e16, ((1,),)), arithmetic).check([1.0])
    assert result.accepted.all()
    assert oracle.holds(result.mid, result.rad, oracle.exact(1.0)).all()
    assert result.rad[0] < (8 if arithmetic is Balls else 1e-14)

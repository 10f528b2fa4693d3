"""The error claims of the gamma family and of the normal tail, and the remainders that they rest on."""

import functools
import math

import jax
import numpy as np
import pytest
from flint import arb

from jbias._core.compiler import AS_WRITTEN
from jbias._enclosure import elementary, series, special_series
from jbias._enclosure.ball import TINY, Ball, U
from jbias._losses import smooth
from tests import oracle
from tests.enclosure.test_series import points, truth_at
from tests.oracle import special

_NORMAL_SWITCHES = [0, 3, 37.6]

# The function, its definition, where it changes its method, and its stated error: units of U, an offset and a floor.
CLAIMS = {
    "lgamma": (special_series.lgamma, arb.lgamma, [1, 1.4616, 2, 8], 1000, special_series.LGAMMA_OFFSET, TINY),
    **{
        f"polygamma {order}": (
            functools.partial(special_series.polygamma, order=order),
            functools.partial(special.polygamma, order=order),
            [1.4616],
            200 if order else 700,
            0 if order else special_series.DIGAMMA_OFFSET,
            math.factorial(order) * TINY,
        )
        for order in (0, 1, 2, 3, smooth.LARGEST_POLYGAMMA_ORDER)
    },
    **{
        name: (getattr(special_series, name), getattr(special, name), _NORMAL_SWITCHES, 900, 0, TINY)
        for name in ("log_ndtr", "inverse_mills", "mills_excess")
    },
}


@pytest.mark.parametrize("name", CLAIMS)
def test_stated_accuracy(name):
    function, definition, switches, units, offset, floor = CLAIMS[name]
    x = points(switches)
    values = np.asarray(jax.jit(function, compiler_options=AS_WRITTEN)(x))
    in_domain = x > 0 if "gamma" in name else np.ones(len(x), bool)
    assert np.isnan(values[~in_domain]).all()
    x, values = x[in_domain], values[in_domain]
    assert units * U <= series.ACCURACY / 2
    assert np.isfinite(values[(abs(x) > 1e-20) & (abs(x) < 1e150)]).all()
    oracle.assert_holds(values, units * U * (abs(values) + offset) + floor, truth_at(definition, x), name)


def test_the_constants():
    with oracle.precision(256):
        for index, number in enumerate(special_series._BERNOULLI, 1):
            assert arb.bernoulli(2 * index).overlaps(arb(number.numerator) / number.denominator)
        assert abs((2 * arb.pi()).log() / 2 - special_series._LOG_SQRT_TWO_PI) < U
        below, above = map(arb, elementary._LGAMMA_MINIMIZER)
        assert below.digamma() < 0 < above.digamma()
        assert abs(below.lgamma() - elementary._LGAMMA_MINIMUM) < U


def test_the_first_omitted_terms_of_stirlings_series():
    k = len(special_series._BERNOULLI) + 1
    number, shift = abs(float(arb.bernoulli(2 * k))), special_series._POLYGAMMA_SHIFT
    assert number / (2 * k * (2 * k - 1)) / special_series._LGAMMA_SHIFT ** (2 * k - 1) < 0.02 * U
    assert number / (2 * k) / shift ** (2 * k) < 0.001 * U
    for order in range(1, smooth.LARGEST_POLYGAMMA_ORDER + 1):  # relative to the leading term
        assert number * math.comb(2 * k + order - 1, 2 * k) / shift ** (2 * k) < 40 * U


def test_the_remainders_of_the_mean_excess():
    switch, depth = special_series._MILLS_SWITCH, special_series._MILLS_FRACTION_DEPTH
    with oracle.precision(256):
        excess = special.mills_excess(arb(-switch))
        convergent = lambda count: functools.reduce(lambda rest, n: n / (switch + rest), range(count, 0, -1), arb(0))
        errors = [float(convergent(count) / excess - 1) for count in (depth, depth + 1)]
        assert min(errors) <= 0 <= max(errors) < min(errors) + U
        # At z = 0 the two series add up to sqrt(pi / 2) and 1.
        pairs = zip(special_series._compute_mills_coefficients(), [(arb.pi() / 2).sqrt(), 1], strict=True)
        for coefficients, total in pairs:
            terms = [arb(coefficient) * switch**n for n, coefficient in enumerate(coefficients)]
            assert terms[-1] / terms[-2] < 0.5 and terms[-1] < 0.1 * U * total
            assert abs(sum(terms) / total - 1) < U


def test_the_derivative_of_polygamma():
    x = np.array([0.3, 1.7, 20.0])
    for order in (0, 1, 2):
        slopes = jax.vmap(jax.grad(functools.partial(smooth.polygamma, order=order)))(x)
        truth = truth_at(functools.partial(special.polygamma, order=order + 1), x)
        oracle.assert_holds(slopes, 1e-12 * abs(slopes), truth)


def test_an_order_without_an_error_bound_is_not_finite():
    ball = elementary.FUNCTIONS["polygamma"](Ball(np.ones(1)), order=smooth.LARGEST_POLYGAMMA_ORDER + 1)
    assert np.isnan(ball.rad).all()

from decimal import Decimal, localcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jbias._curvature.hessian import dense_hessian
from jbias._enclosure.derivatives import Enclosed
from jbias._losses.loss import normalise
from jbias._losses.parameters import Parameters
from jbias._proof.convexity import shape_of
from jbias._proof.durations import Rates
from jbias._proof.ridge import quadratic_part

X = np.array([[1.0, 2.0], [3.0, -1.0], [0.5, 0.0]])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda x: jax.nn.logsumexp(X @ x) - x[0] + 0.25 * x @ x, np.eye(2) / 2),
        (lambda x: -jax.nn.log_softmax(X @ x)[1] + x[0] ** 2, np.diag([2.0, 0])),
        (lambda x: jnp.exp(X @ x).sum() + jnp.linalg.norm(X @ x - 1) ** 2, 2 * X.T @ X),
        (lambda x: jnp.log1p(jnp.exp(X @ x)).sum(), np.zeros((2, 2))),
    ],
)
def test_the_quadratic_part_is_just_the_squares(loss, expected):
    with jax.enable_x64():
        whole = normalise("L1", loss, Parameters(np.zeros(2)), (), np.float64)
        assert shape_of(Enclosed(whole)).convex
        np.testing.assert_allclose(dense_hessian(quadratic_part(whole), np.array([0.3, -2]))[0], expected, atol=1e-13)


@given(st.floats(1e-300, 1, exclude_max=True), st.floats(1e-100, 1e100))
def test_times_are_rounded_against_the_claim(eps, rate):
    rates = Rates(mu=rate, beta=rate)
    with localcontext(prec=100):
        assert rates.least_time(eps) < -Decimal(eps).ln() / Decimal(rate) < rates.most_time(eps)
    assert rates.most_time(eps) <= rates.least_time(eps) * (1 + 1e-15)


def test_no_constant_no_bound():
    assert (
        Rates().least_time(0.1) is Rates(mu=0.0).most_time(0.1) is Rates(mu=-1.0, beta=1.0).most_steps(0.1, 1) is None
    )
    assert Rates(mu=-1.0, beta=1.0).least_steps(0.1, 0.01) == 1
    assert Rates(mu=2.0, beta=2.0).most_steps(0.1, 0.5) == 1

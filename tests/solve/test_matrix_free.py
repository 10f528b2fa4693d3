import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jbias

SIZE = 4200
TILT = np.linspace(-0.1, 0.1, SIZE)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_minimum_or_a_saddle_above_the_dense_limit(sign):
    curvatures = np.linspace(1, 9, SIZE) * sign ** np.arange(SIZE)
    cert = jbias.certify(lambda x: curvatures @ (x - 1) ** 2 / 2, lambda x: TILT @ x, np.zeros(SIZE))
    assert not cert.proved and cert.gap is None and "dense limit" in cert.reason and "estimate" in str(cert)
    assert cert.gap_estimate == pytest.approx(np.linalg.norm(TILT / curvatures), rel=1e-7) and cert.gap_residual < 1e-6


def test_descent_where_newton_overshoots():
    cert = jbias.certify(lambda x: jnp.sqrt(1 + x**2).sum(), lambda x: TILT @ x, np.full(SIZE, 3.0))
    partner = scipy.optimize.newton(lambda x: x / np.sqrt(1 + x**2) + TILT, np.zeros(SIZE))
    assert cert.gap_estimate == pytest.approx(np.linalg.norm(partner), rel=1e-6)


def test_no_estimate_without_a_pair():
    cert = jbias.certify(lambda x: jnp.sqrt(1 + x**2).sum(), lambda x: (20 * TILT) @ x, np.zeros(SIZE))
    assert cert.gap_estimate is None and "found no pair" in cert.reason

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm

import jbias

quadratic = lambda x, A, b: x @ A @ x / 2 - b @ x


def test_least_squares_is_forecast_exactly():
    A, b, start = np.array([[3.0, 1.0], [1.0, 0.5]]), np.array([1.0, -1.0]), np.ones(2)
    end = np.linalg.solve(A, b)
    for options, within in (({"eps": 0.1}, 0.1 * np.linalg.norm(start - end)), ({"within": 1e-3}, 1e-3)):
        result = jbias.forecast(quadratic, start, args=(A, b), **options)
        assert np.linalg.norm(expm(-result.time * A) @ (start - end)) == pytest.approx(within, rel=1e-9)
    np.testing.assert_allclose(result.theta, end)
    assert result.loss_drop == pytest.approx(quadratic(start, A, b) - quadratic(end, A, b)) and result.mismatch < 1e-12
    assert json.dumps(result.to_dict(), allow_nan=False) and "estimates" in str(result)
    assert jbias.forecast(quadratic, start, within=100.0, args=(A, b)).time == 0


@pytest.mark.parametrize(
    ("curvatures", "b", "word"),
    [
        ([1, -1e-6], [1, 0], "negative curvature"),  # which the gradient does not show
        ([1, -1], [0, 0], "negative curvature"),
        ([1, 0], [1, 1e-6], "flat"),
        ([0, 0], [1, 0], "flat"),
        ([1, np.nan], [1, 0], "not finite"),
    ],
)
def test_a_refusal_gives_no_number(curvatures, b, word):
    result = jbias.forecast(quadratic, np.zeros(2), args=(np.diag(curvatures) * 1.0, np.array(b, float)))
    assert result.refused and word in result.reason and word in str(result)
    assert result.time is result.theta is result.distance is result.loss_drop is None


def test_an_unused_parameter_or_a_finished_run_is_no_obstacle():
    A = np.diag([2.0, 0.0])
    assert jbias.forecast(quadratic, np.ones(2), args=(A, np.zeros(2))).time == pytest.approx(np.log(100) / 2)
    assert jbias.forecast(quadratic, np.zeros(2), args=(A, np.zeros(2))).time == 0


def test_a_loss_that_is_far_from_quadratic_is_flagged():
    loss = lambda x: jnp.sqrt(1 + x**2)  # Newton's method goes from x to -x^3
    near, far = jbias.forecast(loss, 0.1), jbias.forecast(loss, 2.0)
    assert near.time == pytest.approx(np.log(100), rel=1e-3) and "far from quadratic" not in str(near)
    assert far.mismatch > 1 and "far from quadratic" in str(far)


def test_wrong_calls():
    with pytest.raises(ValueError, match="eps"):
        jbias.forecast(jnp.square, 1.0, eps=1.0)
    with pytest.raises(ValueError, match="within"):
        jbias.forecast(jnp.square, 1.0, within=-1.0)
    with pytest.raises(TypeError, match="forecast was called under jit"):
        jax.jit(lambda x: jbias.forecast(jnp.square, x).time)(1.0)
    assert "dense limit" in jbias.forecast(lambda x: x @ x, np.ones(5000)).reason

"""Which critical point is found, from where."""

import jax.numpy as jnp
import numpy as np
import pytest

import jbias


def wells(x):
    return -jnp.cos(x)


@pytest.mark.parametrize(("start", "end", "index"), [(0.3, 0, 0), (1.5, 0, 0), (3.0, np.pi, 1), (6.0, 2 * np.pi, 0)])
def test_the_nearby_point_of_any_index(start, end, index):
    cert = jbias.certify(wells, lambda x: -x * 0.01, start)
    assert cert.stereotype == pytest.approx(end, abs=1e-14) and cert.index == cert.representative_index == index


def test_a_model_trained_on_the_total_is_traced_back():
    # Newton's method for L1 would leave this well, and descent is not what a maximum needs.
    start = np.pi - np.arcsin(0.99)
    cert = jbias.certify(wells, lambda x: -x * 0.99, start)
    assert cert.paired and cert.stereotype == pytest.approx(np.pi) and cert.representative == pytest.approx(start)


@pytest.mark.parametrize("start", [[-1.2, 1.0], [30.0, -50.0]])
def test_a_far_start_down_a_curved_valley(start):
    cert = jbias.certify(lambda x: (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2, lambda x: -x[0], np.array(start))
    assert cert.proved and np.allclose([cert.stereotype, cert.representative], [[1, 1], [1.5, 2.25]], atol=1e-12)


@pytest.mark.parametrize("start", [1e3, -1e6])
def test_a_far_start_where_the_loss_is_flat(start):
    cert = jbias.certify(lambda x: jnp.logaddexp(x, -x), lambda x: -x / 2, start)
    assert cert.paired and np.arctanh(0.5) in cert.gap


@pytest.mark.parametrize("slope", [1.01, 2.0, 1e3])
def test_an_endless_slope_gives_no_estimate(slope):
    cert = jbias.certify(wells, lambda x: -slope * x, 0.3)
    assert cert.gap_estimate is None and "no critical point of L was found" in cert.reason


@pytest.mark.parametrize("scales", [[1e8, 1e-8], [1e8, -1e-8], [1e-30, 1e-30], [1e40, 1e30]])
def test_badly_scaled_losses(scales):
    a = np.array(scales)
    cert = jbias.certify(lambda x: a @ (x - 1) ** 2, lambda x: -a @ x, np.zeros(2))
    assert cert.proved and cert.index == (a < 0).sum() and np.sqrt(0.5) in cert.gap and cert.gap.width < 1e-12

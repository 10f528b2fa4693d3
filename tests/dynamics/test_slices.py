import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbias
from tests.dynamics.regressions import regression


def test_a_slice_of_a_regression_against_dense_algebra():
    case = regression(0, 6, spread=0.2)
    s = jbias.zone_slice(case.p.L1, case.p.L0, case.x1, case.x, case.start, resolution=(40, 30), window="gap")
    thetas = case.x1 + s.points @ s.directions
    g1, g0 = case.gradients(thetas)
    assert s.zones.finite.shape == (30, 40) and s.zones.majority_adverse.any()
    assert_allclose(s.zones.majority_alignment, ((g1 + g0) * g1).sum(-1), rtol=1e-9)  # in float64, with x64 off
    assert_allclose(s.minority_loss[3, 7], case.loss(s.theta(s.x[7], s.y[3]), case.minority), rtol=1e-12)
    assert_allclose(s.majority_loss[3, 7], case.loss(thetas[3, 7], ~case.minority), rtol=1e-12)
    assert_allclose(s.directions @ s.directions.T, np.eye(2), atol=1e-14)
    for name, theta in (("stereotype", case.x1), ("representative", case.x), ("start", case.start)):
        assert_allclose(s.theta(*s.anchors[name]), theta)
        assert_allclose(s.project(theta), s.anchors[name], atol=1e-12)
    assert json.dumps(s.to_dict(), allow_nan=False) and "30 x 40" in str(s)


def test_a_large_pytree_with_data_in_args():
    size = 200_000
    theta = lambda w, b: {"w": jnp.full(size, w, jnp.float32), "b": jnp.float32(b), "step": 7}
    L1, L0 = lambda p, k: (p["w"] @ p["w"] + p["b"] ** 2) / 2, lambda p, k: -k * p["b"] * p["step"]
    s = jbias.zone_slice(L1, L0, theta(0.0, 0), theta(0.0, 1), theta(size**-0.5, 0), resolution=9, args=(1 / 7,))
    x, y = s.points.transpose(2, 0, 1)
    assert s.majority_loss.dtype == np.float32 and s.theta(0, 0)["step"] == 7
    assert s.x[0] < 0 < 1 < s.x[-1] and s.y[0] < 0 < 1 < s.y[-1]
    assert_allclose(s.zones.majority_alignment, x * (x - 1) + y**2, atol=2e-3)


def test_the_losses_of_a_slice_are_their_true_values():
    s = jbias.zone_slice(lambda x: jnp.sin(x[0]), lambda x: jax.nn.softplus(x[1]), np.zeros(2), *np.eye(2))
    x, y = s.points.transpose(2, 0, 1)
    assert_allclose([s.majority_loss, s.minority_loss], [np.sin(x), np.logaddexp(0, y)], atol=1e-14)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"representative": np.zeros(2)}, "coincide"),
        ({"representative": None}, "representative is None"),
        ({"start": np.array([3.0, 0])}, "in line"),
        ({"start": np.ones(3)}, "start must have the structure"),
        ({"start": np.array([np.nan, 1])}, "start must be finite"),
        ({"resolution": 1}, "resolution must"),
        ({"window": "near"}, "window must"),
        ({"window": [[0, 1], [1, 0]]}, "window must"),
    ],
)
def test_wrong_calls(changes, message):
    points = {"stereotype": np.zeros(2), "representative": np.array([1.0, 0]), "start": np.ones(2)}
    with pytest.raises((ValueError, TypeError), match=message):
        jbias.zone_slice(jnp.sum, jnp.sum, **(points | changes))


def test_tracers_are_refused():
    with pytest.raises(TypeError, match="start is traced"):
        jax.jit(lambda x: jbias.zone_slice(jnp.sum, jnp.sum, np.zeros(2), np.ones(2), x))(np.ones(2))

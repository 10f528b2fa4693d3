import jax
import numpy as np
import pytest

import jbias

t8 = lambda x: 9 * x**2 / 2 + (x - 10) ** 2 / 2


def test_t13_descent_can_beat_the_bound_of_the_flow():
    with jax.enable_x64():
        until = lambda x: abs(x - 1) - 0.25 - 1e-12
        descent, flow = jbias.gradient_descent(t8, 0.0, 0.05, 4, until=until), jbias.flow(t8, 0.0, [1], until=until)
    assert descent.stopped and int(descent.steps) == 2 and float(descent.stop_time) == pytest.approx(0.1)
    assert float(flow.stop_time) == pytest.approx(0.138629, abs=1e-6)
    np.testing.assert_allclose(descent.thetas, [0, 0.5, 0.75, np.nan, np.nan])


def test_chosen_steps_of_a_batch_under_jit():
    run = lambda theta, size: jbias.gradient_descent(lambda p: t8(p["x"]), theta, size, [0, 3, 3, 10], batch_ndim=1)
    path = jax.jit(run)({"x": np.array([0.0, 2.0])}, 0.01)
    np.testing.assert_allclose(path.thetas["x"], 1 + np.outer([-1, 1], 0.9 ** np.array([0, 3, 3, 10])), atol=1e-6)
    np.testing.assert_allclose(path.ts[1], [0, 0.03, 0.03, 0.1], rtol=1e-6)


def test_an_overflow_is_not_a_value():
    path = jbias.gradient_descent(t8, 0.0, 1.0, [1, 1000])
    assert path.reached.tolist() == [True, False] and np.isnan(path.thetas[1]) and path.failed


@pytest.mark.parametrize(
    ("size", "steps", "word"),
    [(0, 3, "step_size"), (0.1, -1, "steps"), (0.1, 2.5, "steps"), (0.1, [0.5], "steps"), (0.1, [2, 1], "steps")],
)
def test_a_wrong_call_names_the_argument(size, steps, word):
    with pytest.raises(ValueError, match=word):
        jbias.gradient_descent(t8, 0.0, size, steps)


def test_a_convolution_agrees_with_its_matrix():
    signal = np.float32(np.random.default_rng(0).normal(size=20))
    M = np.stack([np.convolve(signal, unit) for unit in np.eye(3)], 1)
    path = jbias.gradient_descent(lambda w: (jax.numpy.convolve(signal, w) ** 2).sum() / 2, np.ones(3), 0.01, [7])
    np.testing.assert_allclose(path.thetas[0], np.linalg.matrix_power(np.eye(3) - M.T @ M / 100, 7).sum(1), rtol=1e-4)


def test_traced_steps_out_of_order_reach_nothing():
    path = jax.jit(lambda steps: jbias.gradient_descent(t8, 0.0, 0.01, steps))(np.array([2, 0]))
    assert path.failed and not path.reached.any() and path.steps == 0

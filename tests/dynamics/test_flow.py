import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jbias

TS = np.array([0.0, 0.5, 1.0])
bowl = lambda x, centre=0.0: (x - centre) ** 2 / 2
quadratic = lambda x, A: x @ A @ x / 2


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


def exact(A, start, ts):
    values, vectors = np.linalg.eigh(A)
    return np.exp(-np.outer(ts, values)) * (start @ vectors) @ vectors.T


def test_case_18_a_stiff_problem_is_solved_by_default_in_float32():
    path = jbias.flow(quadratic, np.ones(2), TS, args=(np.diag([1e6, 1]),))
    assert path.thetas.dtype == np.float32 and path.reached.all() and path.steps < 200
    np.testing.assert_allclose(path.thetas[-1], [0, 0.367879], atol=1e-5)


def test_a_stiff_problem_off_the_axes_is_solved_between_the_steps_too(float64):
    turn = np.array([[0.6, -0.8], [0.8, 0.6]])
    A = turn * [1e6, 1] @ turn.T
    for ts in (TS, TS * 1e-6, TS * 1e-2):
        path = jbias.flow(quadratic, np.ones(2), ts, args=(A,))
        np.testing.assert_allclose(path.thetas, exact(A, np.ones(2), ts), atol=2e-8)


def test_a_spent_budget_leaves_nan_and_says_so(float64):
    path = jbias.flow(quadratic, np.ones(2), TS, args=(np.diag([1e6, 1]),), max_steps=20)
    assert path.reached.tolist() == [True, False, False] and np.isnan(path.thetas[1:]).all()
    assert path.failed and not path.stopped and np.isnan(path.stop_time) and "max_steps" in str(path)


def test_a_curved_stiff_valley_agrees_with_scipy_and_so_does_its_event(float64):
    valley = lambda x: 1e4 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2
    slope = lambda t, x: [4e4 * x[0] * (x[1] - x[0] ** 2) + 2 * (1 - x[0]), -2e4 * (x[1] - x[0] ** 2)]
    ts, event = np.linspace(0, 5, 11), lambda t, x: 0.8 - x[0]
    truth = solve_ivp(slope, (0, 5), [-1, 2], "LSODA", ts, events=event, rtol=1e-12, atol=1e-13)
    path = jbias.flow(valley, np.array([-1.0, 2.0]), ts, until=lambda x: 0.8 - x[0])
    assert path.stop_time == pytest.approx(truth.t_events[0][0], rel=1e-6)
    np.testing.assert_array_equal(path.reached, ts <= path.stop_time)
    np.testing.assert_allclose(path.thetas[path.reached], truth.y.T[path.reached], atol=1e-6)


def test_case_19_an_event_at_the_start_keeps_the_state():
    path = jbias.flow(bowl, 10.0, TS, args=(10.0,), until=lambda x, _: x - 10.0)
    assert (path.stopped, path.stop_time, path.stop_theta, path.thetas[0]) == (True, 0, 10, 10)
    assert path.reached.tolist() == [True, False, False]


def test_case_20_times_after_an_event_are_not_values():
    path = jbias.flow(bowl, 1.0, TS, args=(0.0,), until=lambda x, _: x - 0.5)
    assert path.stopped and not path.failed and path.stop_time == pytest.approx(np.log(2), rel=1e-4)
    assert path.reached.tolist() == [True, True, False] and np.isnan(path.thetas[2])
    assert json.loads(json.dumps(path.to_dict(), allow_nan=False))["thetas"][2] is None


def test_an_event_that_never_comes_has_no_time():
    path = jbias.flow(bowl, 1.0, TS, args=(0.0,), until=lambda x, _: x - 0.1)
    assert path.reached.all() and not (path.stopped or path.failed)
    assert np.isnan(path.stop_time) and np.isnan(path.stop_theta)


def test_new_data_is_seen_and_does_not_recompile(compilations):
    jbias.flow(bowl, 1.0, TS, args=(0.0,), until=lambda x, _: x - 0.1)
    compilations.clear()
    path = jbias.flow(bowl, 2.0, 2 * TS, args=(3.0,), until=lambda x, _: x - 0.2, rtol=1e-6)
    assert not compilations
    np.testing.assert_allclose(path.thetas, 3 - np.exp(-2 * TS), rtol=1e-5)


def test_each_start_of_a_batch_meets_its_own_fate():
    # From x, the flow of -x^3/3 is x / (1 - x t). The term in log only marks where the loss is defined.
    starts = np.array([[0.5, 1.5], [np.nan, -9.0]])
    path = jbias.flow(lambda x: -(x**3) / 3 + 1e-20 * jnp.log(x + 5), starts, TS, batch_ndim=2)
    assert path.reached.tolist() == [[[True] * 3, [True, True, False]], [[False] * 3, [False] * 3]]
    np.testing.assert_array_equal(np.isnan(path.thetas), ~path.reached)
    np.testing.assert_allclose(path.thetas[0, :, 1], [2 / 3, 6], rtol=1e-4)
    assert path.failed.tolist() == [[False, True], [True, True]] and "4 paths" in str(path)


def test_a_pytree_under_jit_and_vmap_keeps_its_structure_and_dtype(float64):
    loss = lambda p, rate: (rate * p["a"] ** 2 + p["step"] * jnp.sum(p["b"] ** 2)) / 2
    theta = {"a": np.float32(1), "b": np.ones((1, 1), np.float32), "step": 2}
    run = jax.jit(jax.vmap(lambda rate, ts: jbias.flow(loss, theta, ts, args=(rate,))))
    path = run(np.array([1.0, 1e6, 1.0]), np.array([TS, TS, TS[::-1]]))
    assert path.thetas["b"].shape == (3, 3, 1, 1) and path.thetas["b"].dtype == np.float32
    assert (path.thetas["step"] == 2).all()
    np.testing.assert_allclose(path.thetas["a"][:2], [np.exp(-TS), [1, 0, 0]], atol=2e-5)
    np.testing.assert_allclose(path.thetas["b"][:2, :, 0, 0], [np.exp(-2 * TS)] * 2, atol=2e-5)
    assert path.reached.all(1).tolist() == [True, True, False] and np.isnan(path.thetas["a"][2]).all()


@pytest.mark.parametrize(
    ("options", "error", "word"),
    [
        ({"ts": 1.0}, ValueError, "ts"),
        ({"ts": []}, ValueError, "ts"),
        ({"ts": [1.0, 0.5]}, ValueError, "ts"),
        ({"ts": [-1.0, 0.0]}, ValueError, "ts"),
        ({"ts": [0.0, np.inf]}, ValueError, "ts"),
        ({"rtol": 0}, ValueError, "rtol"),
        ({"stiff": "yes"}, ValueError, "stiff"),
        ({"batch_ndim": 1}, ValueError, "batch_ndim"),
        ({"theta": 1}, TypeError, "theta"),
        ({"until": lambda x: x < 0.5}, TypeError, "Boolean"),
        ({"until": 0.5}, TypeError, "until"),
    ],
)
def test_a_wrong_call_names_the_argument(options, error, word):
    with pytest.raises(error, match=word):
        jbias.flow(bowl, **{"theta": 1.0, "ts": TS} | options)


def test_a_path_does_not_step_out_of_the_domain_of_its_loss():
    path = jbias.flow(lambda x: x + 1e-20 * jnp.log(x), 0.75, TS, stiff=False)  # the gradient hardly shows the edge
    assert path.reached.tolist() == [True, True, False] and path.failed


def test_blocks_of_starts_keep_their_order_and_their_precision(float64):
    X, starts = np.random.default_rng(0).normal(size=(300, 2)) / 17, np.arange(2 * 7 * 17.0).reshape(7, 17, 2) / 100
    path = jbias.flow(lambda x: jnp.sum((X @ x) ** 2) / 2, starts, TS, batch_ndim=2)  # several blocks, the last padded
    assert isinstance(path.thetas, jax.Array) and path.steps.shape == (7, 17)
    expected = [[exact(X.T @ X, start, TS) for start in row] for row in starts]
    np.testing.assert_allclose(path.thetas, expected, atol=2e-8)


def test_a_long_program_whose_stages_are_a_loop(float64):
    theta = dict.fromkeys(range(1, 31), 1.0)
    path = jbias.flow(lambda p: sum(rate * x**2 / 20 for rate, x in p.items()), theta, TS)
    np.testing.assert_allclose(list(path.thetas.values()), np.exp(-np.outer(list(theta), TS) / 10), atol=2e-8)

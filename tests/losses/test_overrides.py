"""Estimates follow `jax.grad`, with its `stop_gradient` and its custom rules. Proofs concern values, and say so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jbias


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):  # a GPU would round the oracle's operands to TF32
        yield


X = np.random.default_rng(0).normal(size=(12, 2))
THETA = {"body": jnp.array([[0.5, -1.0], [0.3, 0.8]]), "head": jnp.array([[1.0, -0.4], [0.2, 0.7]])}


def frozen_body(theta):
    logits = jax.lax.stop_gradient(jnp.tanh(X @ theta["body"])) @ theta["head"]
    return -jax.nn.log_softmax(logits)[:, 0].mean()


@jax.custom_vjp
def reverse_gradient(x):
    return x


reverse_gradient.defvjp(lambda x: (x, None), lambda _, g: (-g,))

straight_through = jax.custom_jvp(jnp.floor)
straight_through.defjvps(lambda tangent, value, x: tangent)
surrogate_relu = jax.custom_jvp(jax.nn.relu)
surrogate_relu.defjvps(lambda tangent, value, x: tangent * jax.nn.sigmoid(x))


@jax.custom_jvp
def stable_softplus(x, scale):
    return jnp.log1p(jnp.exp(scale * x)), x > 0


@stable_softplus.defjvp
def stable_softplus_jvp(primals, tangents):
    (x, scale), outputs = primals, stable_softplus(*primals)
    return outputs, (scale * jax.nn.sigmoid(scale * x) * tangents[0], np.zeros(x.shape, jax.dtypes.float0))


def chunked(theta):
    per_chunk = lambda rows: jnp.sum(straight_through(rows @ theta["body"]) ** 2) / 9
    return jax.lax.map(per_chunk, X.reshape(2, 6, 2)).sum() + jnp.sum(theta["head"] ** 2)


LOSSES = {
    "stop_gradient": frozen_body,
    "straight-through in a loop": chunked,
    "a correct rule": lambda p: stable_softplus(X @ p["body"] @ p["head"], 2.0)[0].mean(),
    "a new rule for relu": lambda p: jnp.sum(surrogate_relu(X @ p["body"]) ** 2 + p["head"][0]),
    "an index out of range": lambda p: jnp.sum(p["head"].ravel()[np.array([1, 4, 4])] ** 2),
    "reversal": lambda p: jnp.mean(jnp.sin(reverse_gradient(X @ p["body"]) @ p["head"])),
}


@pytest.mark.parametrize("name", LOSSES)
def test_descent_follows_jax_grad(name):
    expected = THETA
    for _ in range(2):
        expected = jax.tree.map(lambda x, g: x - 0.1 * g, expected, jax.jit(jax.grad(LOSSES[name]))(expected))
    last = jax.tree.map(lambda x: x[-1], jbias.gradient_descent(LOSSES[name], THETA, 0.1, 2).thetas)
    assert np.allclose(ravel_pytree(last)[0], ravel_pytree(expected)[0], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", list(LOSSES)[:3])
def test_the_spectrum_is_that_of_jax_hessian(name):
    vector, unravel = ravel_pytree(THETA)
    expected = np.linalg.eigvalsh(jax.jit(jax.hessian(lambda x: LOSSES[name](unravel(x))))(vector))
    result = jbias.spectrum(LOSSES[name], THETA)
    assert (result.smallest[0], result.largest[0]) == pytest.approx((expected[0], expected[-1]), abs=1e-5)


def test_a_rule_that_leaves_no_hessian_is_an_error():
    for call in (jbias.spectrum, jbias.forecast):
        with pytest.raises(ValueError, match=r"test_overrides.py, line \d+.*not symmetric"):
            call(LOSSES["reversal"], THETA)
    with pytest.raises(Exception, match="not symmetric"):
        jax.block_until_ready(jax.jit(lambda theta: jbias.spectrum(LOSSES["reversal"], theta).largest)(THETA))
        jax.effects_barrier()


def test_proofs_say_that_training_differs_and_give_no_training_result():
    L1, L0 = lambda x: x**2 / 2, lambda x: -2 * reverse_gradient(x)
    cert = jbias.certify(L1, L0, 0.0)
    assert 2 in cert.gap and "jax.grad of L0" in cert.caution and "test_overrides.py, line" in cert.caution
    assert "Caution: jax.grad of L0" in str(jbias.critical_points(L1, L0, -3.0, 3.0))
    cells = jbias.zone_map(L1, L0, -3.0, 3.0, cells=6)
    assert cells.undecided.all() and "jax.grad of L0" in cells.reason
    result = jbias.debias_time(L1, L0, 0.0)
    assert result.time is result.lower_bound is result.upper_bound is None and "jax.grad of L0" in result.reason


def test_an_index_out_of_range_gets_a_caution():
    cert = jbias.certify(lambda w: w @ w / 2, lambda w: -w[np.array([0, 2])].sum(), np.zeros(2))
    assert cert.gap.lo == pytest.approx(2**0.5) and "an index out of range" in cert.caution


def test_a_rule_that_acts_on_part_of_a_box_is_found():
    clip_gradient = jax.custom_vjp(lambda x: x)
    clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -9, 9),))
    assert "jax.grad of L1" in jbias.zone_map(lambda x: clip_gradient(x) ** 2 / 2, lambda x: -x, 0.0, 10.0).reason


def test_a_correct_rule_gets_no_caution():
    cert = jbias.certify(lambda x: x**2 / 2, lambda x: stable_softplus(x, 2.0)[0], 0.0)
    assert cert.proved and cert.caution is None

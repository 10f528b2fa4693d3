"""Group losses in chunks and over several devices."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbias
from jbias._curvature.point import Point


def problem(rows=101, width=3, **options):
    random = np.random.default_rng(0)
    X, y, minority = random.normal(size=(rows, width)), random.normal(size=rows), np.arange(rows) % 9 == 0
    loss = lambda w, batch: (batch[0] @ w - batch[1]) ** 2 / 2
    return X, y, minority, jbias.group_losses(loss, (X, y), minority, 0.1, **options)


def check(prove=True, width=3, **options):
    X, y, minority, losses = problem(width=width, **options)
    w = np.ones(width, "float32")
    for L, rows, ridge in zip(losses, (~minority, minority), (0.1, 0), strict=True):
        errors = X[rows] @ w - y[rows]
        assert L(w) == pytest.approx(errors @ errors / 202 + ridge * width / 2, rel=1e-5)
        np.testing.assert_allclose(jax.jit(jax.grad(L))(w), errors @ X[rows] / 101 + ridge, rtol=1e-4, atol=1e-4)
    top = np.linalg.norm(X[~minority], 2) ** 2 / 101 + 0.1
    assert jbias.spectrum(losses[0], w, 1, which="largest").largest[0] == pytest.approx(top, rel=1e-3)
    if prove:
        fit = lambda X, y: np.linalg.solve(X.T @ X / 101 + 0.1 * np.eye(width), X.T @ y / 101)
        gap, cert = np.linalg.norm(fit(X, y) - fit(X[~minority], y[~minority])), jbias.certify(*losses, w)
        assert cert.proved, cert.reason
        assert cert.gap.lo - 1e-14 < gap < cert.gap.hi + 1e-14 and cert.gap.width < 1e-10


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_chunks_are_weighted_exactly(chunk_size):
    check(prove=chunk_size == 7, chunk_size=chunk_size)


def test_working_memory_is_flat_in_the_rows():
    def bytes_needed(rows):
        X, W = np.ones((rows, 4), "float32"), jnp.ones((4, 500))
        L1, _ = jbias.group_losses(lambda W, x: jnp.tanh(x @ W).prod(1), X, np.arange(rows) == 0, chunk_size=100)
        operator = Point.of("L", L1, W, (), False).operator
        programs = jax.jit(jax.grad(L1)).lower(W), jax.jit(lambda H, v: H(v)).lower(operator, W.ravel())
        held = sum(array.nbytes for array in operator.held)
        return np.array([held, *(program.compile().memory_analysis().temp_size_in_bytes for program in programs)])

    small, large = bytes_needed(1000), bytes_needed(100_000)
    assert (large - small < 2 * 100_000 * 4 * 4).all()  # the data, against 200 MB for one layer's activations


def test_rows_over_four_devices():
    script = """
import jax, jbias, numpy as np
from jbias._curvature.point import Point
from tests.losses.test_batches import check, problem
check(mesh=(explicit := jax.make_mesh((2, 2), ("a", "b"))))
with jax.set_mesh(explicit):
    check(mesh=explicit, chunk_size=30)
spread = lambda x: jax.device_put(x, jax.NamedSharding(explicit, jax.P("a")))
L1, _ = jbias.group_losses(lambda w, x: (x @ w) ** 2, spread(np.eye(4)), np.arange(4) == 0, mesh=explicit)
assert jbias.spectrum(L1, spread(np.ones(4))).largest.tolist() == [0.5, 0.5, 0.5, 0]
check(prove=False, width=300, mesh=(mesh := jax.sharding.Mesh(jax.devices(), "rows")), chunk_size=30)
data = Point.of("L", problem(mesh=mesh)[3][0], np.ones(3), (), False).loss.data
assert [x.addressable_shards[0].data.shape for x in data if x.ndim == 2] == [(23, 3)]
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, cwd=__file__.rpartition("tests")[0])


def test_wrong_options():
    with pytest.raises(ValueError, match="chunk_size must"):
        problem(chunk_size=0)
    with pytest.raises(TypeError, match="mesh must"):
        problem(mesh=jax.devices())

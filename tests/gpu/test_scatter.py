"""In proof kernels, the last of several updates to an entry is kept on every device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbias._core.compiler import AS_WRITTEN
from jbias._losses.structure import Derived


def evaluate(function, data, x):
    with jax.enable_x64():
        derived = Derived.of(function, data, x)
        kernel = jax.jit(derived.evaluate_as_written, compiler_options=AS_WRITTEN)
        assert "stablehlo.maximum" in kernel.lower(data, x).as_text()  # a CPU keeps the last update anyway
        return kernel(data, x)[0]


def test_many_updates_of_few_entries():
    indices, updates = np.random.default_rng(0).integers(0, 5, 50_000), np.arange(50_000)[::-1].copy()
    expected = [*(updates[indices == index][-1] for index in range(5)), 0]
    actual = evaluate(lambda indices, updates: jnp.zeros(6, int).at[indices].set(updates), indices, updates)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("window_axis", [0, 1])
def test_overlapping_and_dropped_windows(window_axis):
    starts, windows, expected = np.array([2, 0, 9, 1]), np.arange(1, 13).reshape(4, 3), np.zeros(6, int)
    for start, window in zip(starts[starts < 4], windows[starts < 4], strict=True):
        expected[start : start + 3] = window
    numbers = lax.ScatterDimensionNumbers((window_axis,), (), (0,))
    scatter = lambda starts, updates: lax.scatter(jnp.zeros(6, int), starts[:, None], updates, numbers, mode="drop")
    np.testing.assert_array_equal(evaluate(scatter, starts, np.moveaxis(windows, 1, window_axis)), expected)

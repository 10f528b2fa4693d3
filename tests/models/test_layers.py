"""The fast layers against XLA's and Flax's own, in values and in first and second derivatives."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbias.models import _windows
from jbias.models._convolution import convolve
from jbias.models._layers import BatchNorm, relu
from jbias.models._windows import depthwise, max_pool
from tests.models.reduced import quickly


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape) for shape in shapes]


def plain_convolution(x, kernel, stride):
    padding, groups = [(len(kernel) // 2,) * 2] * 2, x.shape[-1] // kernel.shape[2]
    layout = "HWNC", "HWIO", "HWNC"
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout, groups)


def assert_same_to_second_order(fast, plain, *arguments):
    def derivatives(layer, arguments):
        def loss(arguments):
            y = layer(*arguments)
            return jnp.sin(y / 4).sum(), y

        return jax.jvp(jax.grad(loss, has_aux=True), (arguments,), (jax.tree.map(jnp.cos, arguments),))

    with jax.enable_x64():
        found, expected = quickly(lambda arguments: [derivatives(f, arguments) for f in (fast, plain)], arguments)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.parametrize(
    ("height", "width", "inputs", "size", "stride"),
    [
        pytest.param(5, 4, 3, 1, 2, id="1x1"),
        pytest.param(5, 4, 3, 3, 2, id="patches"),
        pytest.param(1, 2, 16, 3, 1, id="taps"),
        pytest.param(5, 4, 16, 3, 2, id="strided taps"),
        pytest.param(3, 4, 16, 3, 1, id="one tile"),
        pytest.param(5, 10, 16, 3, 1, id="ragged tiles"),
        pytest.param(66, 2, 3, 3, 2, id="XLA's own"),
    ],
)
def test_convolutions(height, width, inputs, size, stride):
    fast, plain = (functools.partial(layer, stride=stride) for layer in (convolve, plain_convolution))
    assert_same_to_second_order(fast, plain, *normal((height, width, 2, inputs), (size, size, inputs, 5)))


@pytest.mark.parametrize(("dtype", "error"), [(jnp.float32, 5e-5), (jnp.bfloat16, 2e-2)])
def test_winograd_rounds_little(dtype, error):
    x, kernel = (array.astype(dtype) for array in normal((8, 8, 2, 128), (3, 3, 128, 8)))
    found = convolve(x, kernel, 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1)] * 2 + [(0, 0)] * 2), (3, 3), (0, 1))
    exact = np.einsum("hwncij,ijcd->hwnd", windows.astype(float), kernel.astype(float))
    assert found.dtype == dtype and np.abs(np.asarray(found, float) - exact).max() < error * exact.std()


@pytest.mark.parametrize(
    ("layer", "stride"),
    [(depthwise, 1), (depthwise, 2), pytest.param(_windows._depthwise.fun, 2, id="without its rule")],
)
def test_depthwise(layer, stride):
    fast, plain = (functools.partial(layer, stride=stride) for layer in (layer, plain_convolution))
    assert_same_to_second_order(fast, plain, *normal((5, 4, 2, 3), (3, 3, 1, 3)))


@pytest.mark.parametrize(("size", "ceil", "padding"), [(2, False, (0, 0)), (2, True, (0, 1)), (3, True, (1, 1))])
def test_max_pools_give_ties_to_the_first_pixel(size, ceil, padding):
    def plain(x):
        padded = jnp.pad(x, (padding, padding, (0, 0), (0, 0)), constant_values=-jnp.inf)
        height, width = (side - size + 1 for side in padded.shape[:2])
        windows = jnp.stack([padded[i : i + height : 2, j : j + width : 2] for i in range(size) for j in range(size)])
        return jnp.take_along_axis(windows, windows.argmax(0, keepdims=True), 0)[0]

    x = np.random.default_rng(0).integers(-3, 0, (5, 6, 2, 3)).astype(float)
    assert_same_to_second_order(functools.partial(max_pool, size=size, ceil=ceil), plain, x)


def test_a_nan_survives_the_pool_and_the_relu():
    x = np.where(np.eye(4), np.nan, 1).reshape(2, 2, 4, 1)
    assert np.isnan(quickly(lambda x: relu(max_pool(x, 2)), x)).all()
    assert quickly(jax.grad(relu), 0.0) == 0


@pytest.mark.parametrize(("shape", "ghost", "runs"), [((3, 2, 4, 5), None, 1), ((7, 5), None, 1), ((7, 5), 4, 2)])
def test_batch_norm(shape, ghost, runs):
    x, scale, bias, mean = normal(shape, 5, 5, 5)
    start = {"mean": mean, "var": np.exp(mean)}

    def fast(x, params):
        variables = {"params": params, "batch_stats": start}
        y, new = BatchNorm(ghost=ghost).apply(variables, x, True, mutable=["batch_stats"])
        return jnp.stack([y, BatchNorm().apply({"params": params, **new}, x, False)])

    def plain(x, params):
        flax = functools.partial(nn.BatchNorm, param_dtype=jnp.float64, force_float32_reductions=False)
        parts = jnp.array_split(x.reshape(-1, 5), runs)
        variables = {"params": params, "batch_stats": start}
        y = jnp.concatenate([flax(False).apply(variables, part, mutable=True)[0] for part in parts]).reshape(shape)
        new = {
            "mean": 0.9 * start["mean"] + 0.1 * sum(part.mean(0) for part in parts) / runs,
            "var": 0.9 * start["var"] + 0.1 * sum(part.var(0, ddof=1) for part in parts) / runs,
        }
        return jnp.stack([y, flax(True).apply({"params": params, "batch_stats": new}, x)])

    assert_same_to_second_order(fast, plain, x + 1, {"scale": scale, "bias": bias})


def test_batch_norm_takes_in_a_bias_and_a_pool():
    x, offset, bias = normal((4, 2, 3, 4), 4, 4)
    start, pool = {"mean": bias, "var": np.exp(bias)}, functools.partial(max_pool, size=2)

    def both_modes(layer, x, offset, params):
        apply = lambda *arguments: BatchNorm().apply({"params": params, "batch_stats": start}, *arguments, mutable=True)
        return jnp.concatenate(
            [leaf.ravel() for train in (0, 1) for leaf in jax.tree.leaves(layer(apply, x, offset, train))]
        )

    fast = lambda apply, x, offset, train: apply(x, train, offset, pool)
    plain = lambda apply, x, offset, train: (pool((found := apply(x + offset, train))[0]), found[1])
    params = {"scale": np.array([1.5, -2, 0.1, -0.3]), "bias": bias}
    assert_same_to_second_order(*(functools.partial(both_modes, f) for f in (fast, plain)), x, offset, params)


def test_batch_norm_of_a_column_far_from_zero():
    x = (normal((64, 2))[0] + 1e4).astype(np.float32)
    start = BatchNorm().init(jax.random.key(0), x, True)
    assert (start["batch_stats"]["mean"] == 0).all()
    y, _ = quickly(lambda x: BatchNorm().apply(start, x, True, mutable=True), x)
    np.testing.assert_allclose(np.std(y, 0), 1, rtol=1e-3)

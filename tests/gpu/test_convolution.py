"""`convolve_directly` against XLA's convolution on the CPU, on integers, where both are exact."""

import functools

import jax
import numpy as np
import pytest
from jax import lax

from jbias._core.compiler import AS_WRITTEN
from jbias._core.convolution import convolve_directly


def get_parameters(convolve, image, kernel):
    (equation,) = jax.make_jaxpr(convolve)(image, kernel).eqns
    return equation.params


def make_random_case(seed):
    random = np.random.default_rng(seed)
    rank = seed % 4
    feature_groups, batch_groups = [(1, 1), (2, 1), (1, 3)][seed % 3]
    draw = lambda low, high: random.integers(low, high, rank).tolist()
    image_shape = (2 * batch_groups, 3 * feature_groups, *draw(3, 8))
    kernel_shape = (2 * feature_groups * batch_groups, 3, *draw(1, 4))
    numbers = lax.ConvDimensionNumbers(*(tuple(random.permutation(rank + 2).tolist()) for _ in range(3)))
    image, kernel = (
        random.integers(-99, 99, shape).astype(float).transpose(np.argsort(order))
        for shape, order in ((image_shape, numbers.lhs_spec), (kernel_shape, numbers.rhs_spec))
    )
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=draw(1, 4),
        padding=list(zip(draw(-1, 4), draw(-1, 4), strict=True)),
        lhs_dilation=draw(1, 3),
        rhs_dilation=draw(1, 3),
        dimension_numbers=numbers,
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )
    return convolve, image, kernel


def assert_matches_xla(convolve, image, kernel, transform=lambda function: function, operands=None):
    direct = functools.partial(convolve_directly, **get_parameters(convolve, image, kernel))
    actual = jax.jit(transform(direct), compiler_options=AS_WRITTEN)(*(operands or (image, kernel)))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = transform(convolve)(*(operands or (image, kernel)))
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("seed", range(24))
def test_strides_dilations_padding_groups_and_layouts(seed):
    assert_matches_xla(*make_random_case(seed))


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_under_vmap(in_axes):
    convolve, *operands = make_random_case(10)
    batched = [x if axis is None else np.stack([x, x + 1]) for x, axis in zip(operands, in_axes, strict=True)]
    assert_matches_xla(convolve, *operands, lambda function: jax.vmap(function, in_axes), batched)


@pytest.mark.parametrize(
    ("image_shape", "kernel_shape"),
    [((0, 2, 5), (3, 2, 2)), ((2, 0, 5), (3, 0, 2)), ((2, 2, 2), (3, 2, 4)), ((2, 2, 0), (3, 2, 1))],
)
def test_empty_operands_and_outputs(image_shape, kernel_shape):
    convolve = functools.partial(lax.conv, window_strides=(1,), padding="VALID")
    assert_matches_xla(convolve, np.ones(image_shape), np.ones(kernel_shape))


def test_integers_accumulate_in_the_preferred_type():
    convolve = functools.partial(lax.conv, window_strides=(1,), padding="SAME", preferred_element_type=np.int32)
    assert_matches_xla(convolve, np.full((1, 2, 5), 100, np.int8), np.full((3, 2, 2), 100, np.int8))


def test_a_long_window_takes_memory_linear_in_the_operands():
    image, kernel = np.random.default_rng(0).integers(-99, 99, (2, 1, 1, 3001)).astype(float)
    convolve = functools.partial(lax.conv, window_strides=(1,), padding="SAME")
    direct = functools.partial(convolve_directly, **get_parameters(convolve, image, kernel))
    compiled = jax.jit(direct, compiler_options=AS_WRITTEN).lower(image, kernel).compile()
    np.testing.assert_array_equal(compiled(image, kernel).ravel(), np.correlate(image.ravel(), kernel.ravel(), "same"))
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 3001**2 / 10

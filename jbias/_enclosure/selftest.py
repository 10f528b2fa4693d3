"""Check, before the first proof on a device, that its arithmetic is what ball arithmetic assumes.

Every expected value is independent of the order of summation, so every comparison is exact.
"""

import functools
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbias._core.compiler import AS_WRITTEN
from jbias._core.convolution import convolve_directly
from jbias._enclosure.ball import settle

_SIDE = 16
_WINDOW = 5
# cuBLAS can emulate float64 in fixed point, and by default does so only for large products. No CPU library does.
_CPU_PRODUCT_SIZE, _ACCELERATOR_PRODUCT_SIZE = 128, 4096
_EMULATION_VARIABLE = "CUBLAS_EMULATE_DOUBLE_PRECISION"
_CONVOLUTION: dict[str, Any] = {
    "window_strides": (1,),
    "padding": ((0, 0),),
    "lhs_dilation": (1,),
    "rhs_dilation": (1,),
    "dimension_numbers": lax.ConvDimensionNumbers((0, 1, 2), (0, 1, 2), (0, 1, 2)),
    "feature_group_count": 1,
    "batch_group_count": 1,
}


def faults(device: Any) -> tuple[str, ...]:
    """Return the names of the checks that `device` fails. An exception is a failure too, and is not cached."""
    try:
        failed = _run_checks(device)
    except Exception as error:
        return (f"the test raised {type(error).__name__}: {str(error).strip().partition('\n')[0]}",)
    # No finite set of products covers every shape that cuBLAS may choose to emulate.
    if device.platform != "cpu" and os.environ.get(_EMULATION_VARIABLE, "0") not in ("", "0"):
        return (*failed, f"{_EMULATION_VARIABLE} is set")
    return failed


@functools.cache
def _run_checks(device: Any) -> tuple[str, ...]:
    inputs = make_inputs(_CPU_PRODUCT_SIZE if device.platform == "cpu" else _ACCELERATOR_PRODUCT_SIZE)
    with jax.enable_x64():
        kernel = jax.jit(lambda inputs: compute_results(**inputs), compiler_options=AS_WRITTEN)
        results = jax.device_get(kernel(jax.device_put(inputs, device)))
    expected = _compute_expected(**inputs)
    return tuple(name for name in expected if not np.array_equal(results[name], expected[name]))


def make_inputs(product_size: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    a, b = random.uniform(1, 2, (2, _SIDE, _SIDE)) * 2.0 ** random.integers(-20, 20, (2, _SIDE, _SIDE))
    max_addend = 2 ** ((53 - (product_size - 1).bit_length()) // 2 - 1)
    return {
        "a": a,
        "b": b,
        "integers": random.integers(2**23, 2**24, (_SIDE, _SIDE)).astype(float),  # its square needs 52 bits
        "addends": random.integers(max_addend // 2, max_addend, (4, product_size)).astype(float),
        "scales": np.ldexp(1.0, random.integers(-400, 400, product_size)),
    }


def compute_results(a: Array, b: Array, integers: Array, addends: Array, scales: Array) -> dict[str, Array]:
    """The kernel that runs on the device."""
    total = a + b
    moved = total - a
    nan = jnp.sqrt(-a)
    return {
        "addition": total,
        "multiplication": a * b,
        "division": a / b,
        "division by a constant": a / 3,
        "chain of constants": (a + 2.0**60) - 2.0**60,
        "square root": jnp.sqrt(a),
        "two-sum": (a - (total - moved)) + (b - moved),
        "maximum of NaN": jnp.isnan(jnp.maximum(nan, b)) & jnp.isnan(jnp.minimum(b, nan)),
        "optimisation barrier": settle(a * b) - b,
        "nested sums": settle(a.reshape(-1, 2, 2).sum(2)).sum(1),
        "matrix product": integers @ integers,
        "large matrix product": _is_large_product_exact(addends, scales),
        "convolution": convolve_directly(*_make_convolution_operands(integers), **_CONVOLUTION),
    }


def _compute_expected(
    a: np.ndarray, b: np.ndarray, integers: np.ndarray, addends: np.ndarray, scales: np.ndarray
) -> dict[str, Any]:
    """The same by the host's IEEE arithmetic, and by integers."""
    exact = integers.astype(np.int64)
    pairs = a.reshape(-1, 2, 2)
    windows = np.lib.stride_tricks.sliding_window_view(exact, _WINDOW, axis=1)
    convolution = np.einsum("cpk,ck->p", windows, exact[:, :_WINDOW] % 2**20)
    return {
        "addition": a + b,
        "multiplication": a * b,
        "division": a / b,
        "division by a constant": a / 3,
        "chain of constants": (a + 2.0**60) - 2.0**60,
        "square root": np.sqrt(a),
        "two-sum": np.minimum(a, b) - ((a + b) - np.maximum(a, b)),
        "maximum of NaN": np.ones(a.shape, bool),
        "optimisation barrier": a * b - b,
        "nested sums": (pairs[:, 0, 0] + pairs[:, 0, 1]) + (pairs[:, 1, 0] + pairs[:, 1, 1]),
        "matrix product": exact @ exact,
        "large matrix product": True,
        "convolution": (convolution * 2.0 ** (-40 * np.arange(len(convolution))))[None, None],
    }


def _is_large_product_exact(addends: Array, scales: Array) -> Array:
    """Multiply A_ik = (p_i + q_k) scales_k by B_kj = (r_k + s_j) / scales_k, and compare with the closed form.

    Every term and partial sum is an integer below 2^53. Each row of A spans 800 binary orders of magnitude, so a fixed
    point format with one exponent per row loses most terms.
    """
    p, q, r, s = addends
    left, right = settle(((p[:, None] + q) * scales, (r[:, None] + s) / scales[:, None]))
    expected = p[:, None] * (len(p) * s + r.sum()) + (q.sum() * s + (q * r).sum())
    return (settle(_multiply_matrices(left, right)) == expected).all()


def _multiply_matrices(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _make_convolution_operands(integers: Array) -> tuple[Array, Array]:
    """Return an image and a kernel whose p-th output is a sum of integers times 2^(-40 p). An FFT loses all but one."""
    decay = 2.0 ** (-40 * np.arange(_SIDE))
    return (integers * decay)[None], (integers[:, :_WINDOW] % 2**20 / decay[:_WINDOW])[None]

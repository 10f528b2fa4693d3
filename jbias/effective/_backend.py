"""Kernels are written once, for NumPy and JAX arrays alike. This chooses which of the two runs them."""

import functools
from collections.abc import Callable
from typing import Any

import jax

Array = Any


@functools.cache
def kernel(function: Callable[..., Any], jit: bool) -> Callable[..., Any]:
    """Return `function`, compiled in float64 for JAX's device if `jit`."""
    return jax.enable_x64()(jax.jit(function)) if jit else function


def chunks(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]

"""Check that the hooks into JAX's private interface still have their effect. A later JAX may ignore them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core import compat


@functools.cache
def find_tracing_faults() -> tuple[str, ...]:
    """Return the names of the checks that fail. An exception counts as a failure."""
    checks = {
        "conversion of NumPy arrays": _is_conversion_fresh,
        "traces of inner functions": _is_inner_trace_fresh,
        "boundaries of kernels": _are_kernels_kept,
    }
    faults = []
    for name, check in checks.items():
        try:
            faults += [] if check() else [name]
        except Exception as error:
            faults.append(f"{name}: {error!r}")
    return tuple(faults)


def _is_conversion_fresh() -> bool:
    data = np.array([0.1, 0.2])
    trace = lambda: jax.make_jaxpr(lambda x: x * data)(1.0)
    with jax.enable_x64(False):
        jaxprs = [trace()]  # JAX caches the rounded array for as long as this is alive
    data[0] = 0.3
    with jax.enable_x64(), compat.bypass_trace_caches(compat.create_cache_key()):
        jaxprs.append(trace())
    data[1] = 0.4
    return [np.asarray(value).tolist() for value in jaxprs[1].consts] == [[0.3, 0.2]]


def _is_inner_trace_fresh() -> bool:
    calls: list[None] = []
    inner = jax.jit(lambda x: calls.append(None) or x)  # type: ignore[func-returns-value]
    for _ in range(2):
        with compat.bypass_trace_caches(compat.create_cache_key()):
            jax.make_jaxpr(lambda x: inner(x))(1.0)
    return len(calls) == 2


def _are_kernels_kept() -> bool:
    def compute_mean(x: jax.Array) -> jax.Array:
        with compat.keep_jit_calls():
            return jnp.mean(x)

    return [eqn.primitive.name for eqn in jax.make_jaxpr(compute_mean)(np.ones(3, np.float32)).eqns] == ["jit"]

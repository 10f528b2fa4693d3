"""Everything that depends on how JAX behaves below its public interface."""

import contextlib
import functools
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import api, api_util, dtypes, pjit
from jax._src.interpreters import partial_eval
from jax.extend.core import Primitive, find_top_trace, primitives

from jbias._core.memory import snapshot

JAX_DIRECTORY = os.path.dirname(jax.__file__) + os.sep

_TRACE_LOCK = threading.RLock()
_TRACE_CONTEXT = jax.make_user_context(None)
_CACHE_KEYS = itertools.count()
_PLAIN_TYPES = (jax.Array, np.ndarray, np.generic, np.dtype, int, float, str, type(jnp.float32))


def scan_layout(params: Mapping[str, Any]) -> tuple[int, int]:
    """Return how many operands of a `scan` are constants, and how many are carried."""
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def create_cache_key() -> int:
    """Return a key under which JAX has cached no trace."""
    return next(_CACHE_KEYS)


@contextlib.contextmanager
def bypass_trace_caches(cache_key: int) -> Iterator[None]:
    """Make a trace see the current values of everything that the function captures. Two of JAX's caches prevent that.

    One keeps the traces of inner functions (`jit`, the body of a `scan`) with the values that they captured then. Its
    key includes the user context, which is set to `cache_key`.

    The other keeps the conversion of each NumPy array for as long as any trace holds the result, whatever the float64
    setting was. So a user's float32 `jit` would make us see rounded data, and our float64 trace would break the user's
    next `jit`. That cache has no switch, so during the trace JAX's conversion is given copies of the arrays.
    """
    with _TRACE_LOCK, _TRACE_CONTEXT(cache_key):
        convert, trace_call = dtypes.canonicalize_value, pjit._infer_params
        dtypes.canonicalize_value = api.canonicalize_value = _convert_copies(convert)
        pjit._infer_params = _share_library_traces(trace_call)
        try:
            yield
        finally:
            dtypes.canonicalize_value = api.canonicalize_value = convert
            pjit._infer_params = trace_call


def _share_library_traces(trace_call: Callable[..., Any]) -> Any:
    """JAX's own functions capture nothing of the user's, so one cached trace serves all calls with plain arguments."""
    thread = threading.get_ident()

    def trace_shared(function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        is_shared = (
            threading.get_ident() == thread
            and type(function) is types.FunctionType
            and function.__closure__ is None
            and function.__code__.co_filename.startswith(JAX_DIRECTORY)
            and all(isinstance(leaf, _PLAIN_TYPES) for leaf in jax.tree.leaves((args, kwargs), callable))
        )
        with _TRACE_CONTEXT("library") if is_shared else contextlib.nullcontext():
            return trace_call(function, options, args, kwargs)

    return trace_shared


def _convert_copies(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    thread = threading.get_ident()
    is_numeric = lambda dtype: dtype.kind == "b" or jnp.issubdtype(dtype, jnp.number)
    seen: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}  # with each original, so that its id is not reused

    def convert_copy(value: Any) -> Any:
        is_data = type(value) in (np.ndarray, np.memmap) and is_numeric(value.dtype)
        if not is_data or threading.get_ident() != thread:
            return convert(value)
        copy = snapshot(value, dtypes.canonicalize_dtype(value.dtype))
        # An array that is used twice stays one constant, unless the loss has written to it in between.
        return convert(seen.setdefault((id(value), copy.ctypes.data), (value, copy))[1])

    return convert_copy


@contextlib.contextmanager
def keep_jit_calls() -> Iterator[None]:
    """Keep each `jit` call of the current trace as one equation, including those that JAX would inline.

    An eager call compiles `jnp.mean` as one kernel, in which XLA multiplies by 1/n, but divides in `x / n`. The two
    round differently, so the equations of a jaxpr reproduce the eager call only if they are its kernels.
    """
    root, rules = find_top_trace(()), partial_eval.custom_staging_rules
    with _TRACE_LOCK:
        stage = rules[primitives.jit_p]

        def stage_call(trace: Any, *arguments: Any, **params: Any) -> Any:
            return stage(trace, *arguments, **(params | {"inline": api.Inline.AUTO} if trace is root else params))

        rules[primitives.jit_p] = stage_call
        try:
            yield
        finally:
            rules[primitives.jit_p] = stage


def is_from_jax(primitive: Primitive) -> bool:
    """Anyone can give a primitive of their own the name of one of JAX's."""
    return primitive in _find_library_objects(len(sys.modules))[0]


def has_library_rule(eqn: Any) -> bool:
    """Return whether a `custom_jvp_call` is of one of JAX's own functions, whose rules are their true derivatives."""
    body = eqn.params["call_jaxpr"]
    source = body.debug_info.func_src_info
    # A user's `custom_jvp(jax.nn.relu)` reports the source of the function that it wraps.
    inner_bodies = (inner.params["call_jaxpr"] for inner in body.eqns if inner.primitive.name == "custom_jvp_call")
    return (
        source in _find_library_objects(len(sys.modules))[1]
        and JAX_DIRECTORY in (eqn.params["jvp_jaxpr_fun"].debug_info.func_src_info or "")
        and all(inner.debug_info.func_src_info != source for inner in inner_bodies)
    )


@functools.lru_cache(maxsize=1)
def _find_library_objects(module_count: int) -> tuple[set[Primitive], set[str]]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.") and module]
    values = [value for module in modules for value in vars(module).values()]
    return (
        {value for value in values if issubclass(type(value), Primitive)},
        {api_util.fun_sourceinfo(value.fun) for value in values if type(value) is jax.custom_jvp},
    )

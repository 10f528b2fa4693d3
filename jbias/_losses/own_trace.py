"""Trace a loss as the user calls it: under the user's float64 setting, with theta's own dtypes and `args` untouched."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from jbias._core.compat import bypass_trace_caches, create_cache_key, keep_jit_calls
from jbias._core.sharding import automatic
from jbias._losses.constants import list_uses, match_constants
from jbias._losses.parameters import Parameters
from jbias._losses.program import is_float
from jbias._losses.tracing import Site

_MAX_RESTORED_ARGS = 16  # each costs one more trace


@dataclasses.dataclass(frozen=True, eq=False)
class OwnCall:
    """One way to call a loss on the float leaves of theta.

    Attributes:
        x64: the value of `jax_enable_x64`.
        leaf_types: the shape, the dtype and the weak type of each leaf.
        converted_args: the indices of the leaves of `args` that are passed as JAX arrays, as `jit` would pass them.
    """

    name: str
    function: Callable[..., Any]
    parameters: Parameters
    args: tuple[Any, ...]
    x64: bool
    leaf_types: tuple[jax.ShapeDtypeStruct, ...]
    converted_args: frozenset[int] = frozenset()

    def call_with_leaves(self, leaves: Sequence[Any]) -> jax.Array:
        args = self.args
        if self.converted_args:
            given, structure = jax.tree.flatten(args)
            converted = [jnp.asarray(x) if index in self.converted_args else x for index, x in enumerate(given)]
            args = jax.tree.unflatten(structure, converted)
        return _check_scalar(self.name, self.function(self.parameters.replace_floats(leaves), *args))

    def split_vector(self, vector: np.ndarray) -> list[np.ndarray]:
        """Return the leaves of a flat theta, rounded to their dtypes. Leading axes of `vector` are kept."""
        with np.errstate(over="ignore"):
            return self.parameters.split(vector, [leaf_type.dtype for leaf_type in self.leaf_types])

    def with_dtype(self, dtype: Any, x64: bool) -> "OwnCall":
        types = (x if x.dtype == dtype else jax.ShapeDtypeStruct(x.shape, dtype) for x in self.leaf_types)
        return dataclasses.replace(self, x64=x64, leaf_types=tuple(types))

    def trace(self, cache_key: int) -> Any:
        def call_traced(leaves: Sequence[Any]) -> jax.Array:
            with keep_jit_calls():
                return self.call_with_leaves(leaves)

        with jax.enable_x64(self.x64), bypass_trace_caches(cache_key):
            return jax.make_jaxpr(call_traced)(self.leaf_types)


class Precision(NamedTuple):
    """The worst limits among the float types that a call computes in."""

    epsilon: Any
    smallest_normal: Any
    largest: Any
    product_epsilon: Any  # of the operands of matrix products and convolutions, where that is larger


@dataclasses.dataclass(frozen=True, eq=False)
class OwnTrace:
    """The jaxpr of the user's call.

    Attributes:
        unrounded: the value of each constant before JAX rounded it, where that is known.
        wide_call: the call that gave those values.
        is_narrow: the loss rejects theta in the working dtype, so some constants may have stayed rounded.
    """

    call: OwnCall
    jaxpr: Any
    unrounded: dict[Site, Any]
    wide_call: OwnCall
    is_narrow: bool

    @functools.cached_property
    def precision(self) -> Precision:
        eqns = list(walk_jaxpr(self.jaxpr))
        variables = (*self.jaxpr.invars, *(var for eqn in eqns for var in eqn.outvars))
        limits = [
            jnp.finfo(dtype) for dtype in {getattr(var.aval, "dtype", bool) for var in variables} if is_float(dtype)
        ]
        formats = [(x.nexp, x.nmant) for x in limits]
        formats += [(x.params["exponent_bits"], x.params["mantissa_bits"]) for x in eqns if "mantissa_bits" in x.params]
        exponent_bits, mantissa_bits = (min(counts) for counts in zip(*formats, strict=True))
        max_exponent = 2 ** (exponent_bits - 1) - 1
        product_epsilon = max([0.0, *map(_get_product_epsilon, eqns)])
        return Precision(2.0**-mantissa_bits, 2.0 ** (1 - max_exponent), 2.0**max_exponent, product_epsilon)


def _get_product_epsilon(eqn: Any) -> float:
    """An algorithm preset may round the operands to bfloat16 or less, and by default an accelerator rounds float32."""
    if eqn.primitive.name not in ("dot_general", "conv_general_dilated"):
        return 0.0
    precision = eqn.params["precision"]
    if isinstance(precision, jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset):
        return 2.0**-2 if "8" in str(precision) else 2.0**-7
    is_exact = precision == (jax.lax.Precision.HIGHEST,) * 2 or eqn.invars[0].aval.dtype != np.float32
    return 0.0 if is_exact else {"cpu": 0.0, "gpu": 2.0**-10}.get(jax.default_backend(), 2.0**-7)


def walk_jaxpr(jaxpr: Any) -> Iterator[Any]:
    """Yield the equations of a jaxpr and of those inside it."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from walk_jaxpr(inner)


def trace_own_call(
    name: str, function: Callable[..., Any], parameters: Parameters, args: Any, dtype: Any, x64: bool
) -> OwnTrace:
    """Trace `function(theta, *args)` with `jax_enable_x64` set to `x64`, and again to compare the constants.

    The second trace has theta in `dtype`. It shows whether the loss is deterministic, and gives unrounded constants.
    """
    if not callable(function):
        raise TypeError(f"{name} must be a function of theta, but is a {type(function).__name__}.")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, but is a {type(args).__name__}. For one value write args=(value,).")
    with jax.enable_x64(x64):
        call = OwnCall(name, function, parameters, args, x64, parameters.get_types())
    # A float32 carry or convolution rejects float64 parameters, and a tracer cannot index a NumPy array.
    calls = [call, call.with_dtype(np.float32, x64)]
    if indices := frozenset(index for index, leaf in enumerate(jax.tree.leaves(args)) if _is_numeric_array(leaf)):
        calls += [dataclasses.replace(x, args=jax.tree.map(automatic, args), converted_args=indices) for x in calls]
    cache_key = create_cache_key()
    call, jaxpr = _trace_first(calls, cache_key)
    for index in sorted(call.converted_args)[:_MAX_RESTORED_ARGS]:  # the others keep NumPy's arithmetic
        with contextlib.suppress(Exception):
            call, jaxpr = _trace_first(
                [dataclasses.replace(call, converted_args=call.converted_args - {index})], cache_key
            )
    wide_x64 = x64 or np.dtype(dtype) == np.float64
    wide_calls = [call.with_dtype(dtype, wide_x64), dataclasses.replace(call, x64=wide_x64), call]
    wide_call, wide_jaxpr = _trace_first(wide_calls, cache_key)
    uses = list(list_uses(jaxpr))
    unrounded, all_equal = match_constants(uses, list(list_uses(wide_jaxpr)))
    is_repeat = (wide_call.x64, wide_call.leaf_types) == (call.x64, call.leaf_types)
    if not all_equal and (is_repeat or not match_constants(uses, list(list_uses(call.trace(cache_key))))[1]):
        raise ValueError(
            f"{name} is not deterministic: two calls at the same theta differ. It may draw random numbers, take "
            "the next batch or update a counter. Fix the rows, and turn dropout off (jbias.model_losses does)."
        )
    return OwnTrace(call, jaxpr, unrounded, wide_call, wide_call is not wide_calls[0])


def _trace_first(calls: Sequence[OwnCall], cache_key: int) -> tuple[OwnCall, Any]:
    errors, attempted = [], set()
    for call in calls:
        if (signature := (call.x64, call.leaf_types, call.converted_args)) not in attempted:
            attempted.add(signature)
            try:
                return call, call.trace(cache_key)
            except Exception as error:  # the user's code may reject a dtype in any way
                errors.append(error)
    raise errors[0]


def _is_numeric_array(leaf: Any) -> bool:
    """A masked array or a matrix has arithmetic of its own, so it goes to the loss as it is."""
    return isinstance(leaf, jax.Array) or (type(leaf) in (np.ndarray, np.memmap) and leaf.dtype.kind not in "OUSMm")


def _check_scalar(name: str, value: Any) -> jax.Array:
    if not isinstance(value, int | float | np.generic | np.ndarray | jax.Array):
        raise TypeError(f"{name} must return one real number, but returned a {type(value).__name__}.")
    if np.shape(value) != ():
        raise ValueError(
            f"{name} must return a scalar, but returned shape {np.shape(value)}. "
            "Sum over the group's rows and divide by the total number of rows, or use jbias.group_losses."
        )
    if jnp.iscomplexobj(value):
        raise TypeError(f"{name} must return a real number, but returned a complex one.")
    return jnp.asarray(value) if is_float(jnp.result_type(value)) else jnp.asarray(value, float)

"""The options of JAX's primitives that the rewrites and the enclosures account for. Any other one is a refusal."""

from typing import Any

import numpy as np

from jbias._losses.program import is_float

# These choose the placement, the rounding or the approximation of a float result, and not its real value.
_IGNORED_OPTIONS = {"accuracy", "out_sharding", "precision", "sharding"}
_RESULT_DTYPE_OPTIONS = {"out_dtype", "preferred_element_type"}

_WITHOUT_OPTIONS = """
    abs acos acosh add add_any asin asinh atan atanh cbrt ceil cholesky clamp cos cosh digamma div dynamic_update_slice
    eq eq_to erf erfc exp exp2 expm1 floor fma fmuladd ge gt is_finite le le_to lgamma log log1p log2 logistic lt lt_to
    max min mul ne neg one_minus_square polygamma pow rem rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan
    tanh
"""
_INDEXING = "dimension_numbers indices_are_sorted mode unique_indices"
_OPTIONS_BY_GROUP = {
    _WITHOUT_OPTIONS: "",
    "argmax argmin": "axes index_dtype",
    "broadcast_in_dim": "broadcast_dimensions shape",
    "concatenate": "dimension",
    "conv_general_dilated": """
        batch_group_count dimension_numbers feature_group_count lhs_dilation padding rhs_dilation window_strides
    """,
    "convert_element_type": "new_dtype weak_type",
    "cumlogsumexp cummax cummin cumprod cumsum": "axis reverse",
    "dot_general": "dimension_numbers",
    "dynamic_slice": "slice_sizes",
    "gather": f"{_INDEXING} fill_value slice_sizes",
    "integer_pow": "y",
    "iota": "dimension dtype shape",
    "pad": "padding_config",
    "polynomial": "unroll",
    "reduce_max reduce_min reduce_prod reduce_sum": "axes",
    "reduce_window_max reduce_window_min reduce_window_sum": """
        base_dilation padding window_dilation window_dimensions window_strides
    """,
    "reshape": "dimensions new_sizes",
    "rev squeeze": "dimensions",
    "round": "rounding_method",
    "scatter scatter-add scatter-sub": f"{_INDEXING} update_consts update_jaxpr",
    "slice": "limit_indices start_indices strides",
    "sort": "dimension is_stable num_keys",
    "split": "axis sizes",
    "stack unstack": "axis",
    "tile": "reps",
    "top_k": "axis is_stable k",
    "transpose": "permutation",
    "triangular_solve": "conjugate_a left_side lower transpose_a unit_diagonal",
}
KNOWN_OPTIONS = {name: set(options.split()) for names, options in _OPTIONS_BY_GROUP.items() for name in names.split()}


def find_unknown_option(name: str, eqn: Any) -> str | None:
    """Return an option of the jaxpr equation `eqn` that may change its value, and that its rule would ignore."""
    if name not in KNOWN_OPTIONS or not any(is_float(atom.aval.dtype) for atom in (*eqn.invars, *eqn.outvars)):
        return None
    for key, value in eqn.params.items():
        if value is None or key in KNOWN_OPTIONS[name] or key in _IGNORED_OPTIONS:
            continue
        if key not in _RESULT_DTYPE_OPTIONS or not is_float_dtype(key, value):
            return key
    return None


def is_float_dtype(key: str, value: Any) -> bool:
    """JAX keeps some dtype options as the user gave them: a dtype, a scalar type such as `jnp.float32`, or a name."""
    is_dtype = isinstance(value, np.dtype) or (key in _RESULT_DTYPE_OPTIONS and value is not None)
    return is_dtype and is_float(np.dtype(value))

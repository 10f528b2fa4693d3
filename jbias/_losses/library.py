"""Functions of JAX's library that are read as the mathematical functions that they approximate.

JAX computes them with piecewise polynomials, asymptotic series, bit operations or pivots. Their switch points are not
kinks, and their coefficients are not part of the loss. A name only says which body to compare with.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import Array
from jax.scipy import special

from jbias._losses import linalg, smooth
from jbias._losses.matching import (
    IS_READING_BODY,
    Axes,
    Graph,
    Operand,
    get_call_jaxpr,
    match_call,
    match_elementwise,
    read_body,
)
from jbias._losses.program import Eqn, Var
from jbias._losses.smooth import log, log1p, power

if TYPE_CHECKING:
    from jbias._losses.tracing import JaxprReader

LIBRARY_FUNCTION = "library function"
_BETWEEN_RESULT_AND_MARKER = ("select_n", "mul", "add", "broadcast_in_dim", "transpose")
_InAxes = tuple[tuple[int | None, ...], ...]  # of each `vmap` round a function, from the innermost


def _compute_ndtr(x: Array) -> Array:
    return 0.5 * smooth.erfc(-x * power(jnp.array(2, x.dtype), -0.5))


def _compute_erfcx(x: Array) -> Array:
    """sqrt(2 / pi) Phi(z) / phi(z) at z = -sqrt(2) x. The derivative of erf at 0 is 2 / sqrt(pi)."""
    root = power(jnp.array(2, x.dtype), 0.5)
    return smooth.gauss(jnp.zeros((), x.dtype)) * power(root * smooth.inverse_mills(-root * x), -1)


def _compute_gamma_sign(x: Array) -> Array:
    """NaN at the poles."""
    negative = jnp.where(x > 0, 0.5, x)
    floor = jnp.floor(negative)
    is_even = floor - 2 * jnp.floor(0.5 * (floor + 0.5)) < 0.5
    return jnp.where(negative == floor, jnp.nan, jnp.where(is_even, 1, -1)).astype(x.dtype)


def _multiply_logarithm(logarithm: Callable[[Array], Array], pole: int, x: Array, y: Array) -> Array:
    """x = 0 is an exception only where the logarithm is not finite, so only there is x compared with 0."""
    is_exception = jnp.where(y <= pole, x, 1) == 0
    return x * logarithm(jnp.where(is_exception, pole + 1, y))


def _compute_relative_entropy(is_divergence: bool, p: Array, q: Array) -> Array:
    is_interior = (p > 0) & (q > 0)
    inner_p, inner_q = jnp.where(is_interior, p, 1), jnp.where(is_interior, q, 1)
    value = jnp.where(is_interior | ((p == 0) & (q >= 0)), inner_p * (log(inner_p) - log(inner_q)), jnp.inf)
    return value + (q - p) if is_divergence else value


class _Function(NamedTuple):
    original: Callable[..., Any]
    replacement: Callable[..., Any]
    arity: int = 1
    call_name: str | None = None  # of its `jit` or `custom_jvp`, without leading underscores
    marker: str | None = None  # an operation near its result, where JAX may inline it
    is_elementwise: bool = True


_FUNCTIONS = {
    "ndtr": _Function(special.ndtr, _compute_ndtr, call_name="ndtr", marker="erfc"),
    "log_ndtr": _Function(special.log_ndtr, smooth.log_ndtr, call_name="log_ndtr"),
    "erfcx": _Function(special.erfcx, _compute_erfcx, call_name="erfcx"),
    "logit": _Function(special.logit, lambda x: log(x) - log1p(-x), call_name="logit"),
    "log1mexp": _Function(jax.nn.log1mexp, lambda x: log(-smooth.expm1(-x)), call_name="log1mexp"),
    "gammasgn": _Function(special.gammasgn, _compute_gamma_sign, call_name="gammasgn"),
    "gamma": _Function(
        special.gamma, lambda x: _compute_gamma_sign(x) * smooth.exp(smooth.lgamma(x)), call_name="gamma_real"
    ),
    "betaln": _Function(
        special.betaln, lambda a, b: smooth.lgamma(a) + smooth.lgamma(b) - smooth.lgamma(a + b), 2, "betaln", "lgamma"
    ),
    "xlogy": _Function(special.xlogy, functools.partial(_multiply_logarithm, log, 0), 2, "xlogy", "log"),
    "xlog1py": _Function(special.xlog1py, functools.partial(_multiply_logarithm, log1p, -1), 2, "xlog1py", "log1p"),
    "rel_entr": _Function(special.rel_entr, functools.partial(_compute_relative_entropy, False), 2, "rel_entr"),
    "kl_div": _Function(special.kl_div, functools.partial(_compute_relative_entropy, True), 2, "rel_entr"),
    "solve": _Function(jnp.linalg.solve, linalg.solve_system, 2, "solve", is_elementwise=False),
    **{
        f"solve with a positive definite {'lower' if lower else 'upper'} triangle": _Function(
            functools.partial(jax.scipy.linalg.solve, assume_a="pos", lower=lower),
            functools.partial(linalg.solve_positive_definite, lower=lower),
            arity=2,
            call_name="solve",
            is_elementwise=False,
        )
        for lower in (False, True)
    },
    "slogdet": _Function(jnp.linalg.slogdet, linalg.compute_slogdet, 1, "slogdet", is_elementwise=False),
    "det": _Function(jnp.linalg.det, linalg.compute_determinant, 1, "det", is_elementwise=False),
}


def recognize_library_function(reader: "JaxprReader", name: str, eqn: Any, inputs: list[Var]) -> list[Var] | None:
    """Return the outputs of the jaxpr equation `eqn` if they are those of a library function, and otherwise None."""
    if name not in ("jit", "custom_jvp_call", "mul", "select_n") or IS_READING_BODY.get():
        return None
    if not eqn.outvars or eqn.outvars[0].aval.dtype not in (np.float32, np.float64):
        return None
    return (_recognize_inlined if name in ("mul", "select_n") else _recognize_call)(reader, eqn, inputs)


def _recognize_call(reader: "JaxprReader", eqn: Any, inputs: list[Var]) -> list[Var] | None:
    jaxpr, dtype = get_call_jaxpr(eqn), eqn.outvars[0].aval.dtype
    call_name = (eqn.params.get("name") or jaxpr.debug_info.func_name).lstrip("_")
    candidates = {name: function for name, function in _FUNCTIONS.items() if function.call_name == call_name}
    elementwise = {name: function for name, function in candidates.items() if function.is_elementwise}
    if elementwise and len(eqn.outvars) == 1:
        body = read_body(reader.read, jaxpr)
        outer, result = dict(zip(body.arguments, inputs, strict=True)), body.program.outputs[0]
        for name, function in elementwise.items():
            operands = match_elementwise(reader.read, function.original, function.arity, dtype, body.graph, result)
            if operands and all(operand.var in outer for operand in operands):
                return _emit_elementwise(reader, name, eqn, [Operand(outer[var], axes) for var, axes in operands])
    graph = Graph(reader.makers, reader.constants)
    for name, function in candidates.items():
        if function.is_elementwise and name != "erfcx":  # which has a loop inside before JAX 0.12
            continue
        arguments = inputs[-function.arity :]
        for in_axes in _list_batchings(arguments) if len(arguments) == function.arity else ():
            if match_call(reader.read, _vectorize(function.original, in_axes), function.arity, eqn, graph, inputs):
                return reader.emit(LIBRARY_FUNCTION, None, arguments, eqn, function=name, in_axes=in_axes)
    return None


def _list_batchings(arguments: Sequence[Var]) -> Iterator[_InAxes]:
    """No `vmap`, one over any axes, or two over leading axes."""
    yield ()
    for axes in itertools.product(*([*range(len(var.shape)), None] for var in arguments)):
        yield (axes,)
    yield from itertools.product(itertools.product([0, None], repeat=len(arguments)), repeat=2)


@functools.lru_cache(maxsize=256)
def _vectorize(function: Callable[..., Any], in_axes: _InAxes) -> Callable[..., Any]:
    return functools.reduce(jax.vmap, in_axes, function)


def _recognize_inlined(reader: "JaxprReader", eqn: Any, inputs: list[Var]) -> list[Var] | None:
    nearby_names: set[str] = set()
    frontier = inputs
    for _ in range(4):
        makers = [reader.makers[var] for var in frontier if var in reader.makers]
        nearby_names.update(maker.name for maker in makers)
        frontier = [var for maker in makers if maker.name in _BETWEEN_RESULT_AND_MARKER for var in maker.inputs]
    candidates = {name: function for name, function in _FUNCTIONS.items() if function.marker in nearby_names}
    if not candidates:
        return None
    aval = eqn.outvars[0].aval
    result, dtypes = Var(-1, tuple(aval.shape), aval.dtype, True), tuple(atom.aval.dtype for atom in eqn.invars)
    root = Eqn(eqn.primitive.name, eqn.primitive, tuple(inputs), (result,), tuple(sorted(eqn.params.items())), dtypes)
    graph = Graph(collections.ChainMap({result: root}, reader.makers), reader.constants)
    for name, function in candidates.items():
        operands = match_elementwise(reader.read, function.original, function.arity, aval.dtype, graph, result)
        if operands:
            return _emit_elementwise(reader, name, eqn, operands)
    return None


def _emit_elementwise(reader: "JaxprReader", name: str, eqn: Any, operands: Sequence[Operand]) -> list[Var] | None:
    variables, axes = zip(*operands, strict=True)
    if name in ("xlogy", "xlog1py") and not variables[0].varies:  # comparing data with 0 makes no kink
        return None
    return reader.emit(LIBRARY_FUNCTION, None, variables, eqn, function=name, axes=axes)


def evaluate_library_function(eqn: Eqn, operands: Sequence[Array], dtype: Any) -> Any:
    operands = [jnp.asarray(x, dtype) for x in operands]  # a matrix may hold integers
    replacement, shape = _FUNCTIONS[eqn.params["function"]].replacement, eqn.outputs[0].shape
    if "in_axes" in eqn.params:
        return _vectorize(replacement, eqn.params["in_axes"])(*operands)
    aligned = [_align_axes(x, axes, len(shape)) for x, axes in zip(operands, eqn.params["axes"], strict=True)]
    return jnp.broadcast_to(replacement(*aligned), shape)


def _align_axes(x: Array, axes: Axes, rank: int) -> Array:
    """Return `x` with `rank` axes, its own at the positions `axes`, and the others of length 1."""
    positions = [axis for axis in axes if axis is not None]
    squeezed = jnp.squeeze(x, [index for index, axis in enumerate(axes) if axis is None])
    return jnp.expand_dims(squeezed.transpose(np.argsort(positions)), sorted(set(range(rank)) - set(positions)))

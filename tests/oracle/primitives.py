"""What each JAX primitive means on object arrays of Arb numbers."""

import functools
import itertools
import math
import operator

import jax
import numpy as np
from flint import arb

from tests.oracle import special
from tests.oracle.numbers import elementwise, exact

_NAN = arb(math.nan)


def by_position(primitive, operands, params):
    """Let JAX move the entries' positions, for a primitive that only copies. A position of -1 is the fill value."""
    if not any(x.dtype == object for x in operands):
        return primitive.bind(*operands, **params)
    entries, numbered = [], []
    for x in operands:
        numbered.append(np.arange(x.size, dtype=float).reshape(x.shape) + len(entries) if x.dtype == object else x)
        entries += list(x.ravel()) if x.dtype == object else []
    if "fill_value" in params:
        entries.append(_NAN if params["fill_value"] is None else arb(float(params["fill_value"])))
        params = params | {"fill_value": -1.0}
    take = lambda positions: np.array(entries, object)[np.asarray(positions).astype(int)]
    result = primitive.bind(*numbered, **params)
    return list(map(take, result)) if primitive.multiple_results else take(result)


def _undefined(x):
    return x.is_nan() or not x.rad().is_finite()


def _comparison(relation):
    one = lambda a, b: relation is operator.ne if _undefined(a) or _undefined(b) else relation(a.mid(), b.mid())
    return lambda a, b: elementwise(one)(a, b)


def _max(a, b):
    return _NAN if _undefined(a) or _undefined(b) else a if a.mid() >= b.mid() else b


def _min(a, b):
    return _NAN if _undefined(a) or _undefined(b) else a if a.mid() <= b.mid() else b


def _sign(x):
    return _NAN if _undefined(x) else x.mid().sgn()


def _round(x, rounding_method):
    below = abs(x).mid().floor()
    excess = abs(x).mid() - below
    to_even = rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN and (below / 2).is_integer()
    return _sign(x) * (below + int(excess > 0.5 or (excess == 0.5 and not to_even)))


def _cast(x, new_dtype, **_):
    if jax.numpy.issubdtype(new_dtype, np.floating):
        return x
    if new_dtype == np.dtype(bool):
        return _comparison(operator.ne)(x, arb(0))
    return elementwise(lambda y: int((_sign(y) * abs(y).mid().floor()).unique_fmpz()))(x)


def _reduction(pair, identity):
    function = np.frompyfunc(pair, 2, 1)
    over = lambda x, axis: np.asarray(function.reduce(x, axis, initial=arb(identity)), object)
    return lambda x, axes, **_: functools.reduce(over, sorted(axes, reverse=True), x)


def _cumulative(pair):
    def rule(x, axis, reverse):
        turn = (lambda y: np.flip(y, axis)) if reverse else (lambda y: y)
        return turn(np.frompyfunc(pair, 2, 1).accumulate(turn(x), axis))

    return rule


def _windows(x, fill, lengths, strides, padding, base_dilation, window_dilation):
    """Yield each offset in a window, with the entries that all the windows have there."""
    spread = np.full([(n - 1) * step + 1 for n, step in zip(x.shape, base_dilation, strict=True)], fill, object)
    spread[tuple(slice(None, None, step) for step in base_dilation)] = x
    padded = np.pad(spread, np.maximum(padding, 0), constant_values=fill)
    padded = padded[tuple(slice(max(-lo, 0), hi if hi < 0 else None) for lo, hi in padding)]
    spans = np.array(padded.shape) - (np.array(lengths) - 1) * window_dilation
    for offset in itertools.product(*map(range, lengths)):
        starts = np.multiply(offset, window_dilation)
        yield offset, padded[tuple(map(slice, starts, starts + spans, strides))]


def _pooling(pair, identity):
    def rule(x, window_dimensions, window_strides, padding, base_dilation, window_dilation):
        parts = _windows(x, arb(identity), window_dimensions, window_strides, padding, base_dilation, window_dilation)
        return functools.reduce(elementwise(pair), (part for _, part in parts))

    return rule


def _convolution(x, kernel, dimension_numbers, window_strides, padding, lhs_dilation, rhs_dilation, **params):
    x, kernel = x.transpose(dimension_numbers.lhs_spec), kernel.transpose(dimension_numbers.rhs_spec)
    axis, groups = (0, params["batch_group_count"]) if params["batch_group_count"] > 1 else (1, None)
    groups = groups or params["feature_group_count"]
    layout = (1, 1, *window_strides), ((0, 0), (0, 0), *padding), (1, 1, *lhs_dilation), (1, 1, *rhs_dilation)
    results = []
    for inputs, weights in zip(np.split(x, groups, axis), np.split(kernel, groups), strict=True):
        parts = _windows(inputs, arb(0), (1, 1, *weights.shape[2:]), *layout)
        results.append(sum(np.tensordot(weights[(..., *offset[2:])], part, (1, 1)) for offset, part in parts))
    return np.concatenate(results).swapaxes(0, 1).transpose(np.argsort(dimension_numbers.out_spec))


def _dot(a, b, dimension_numbers, **_):
    summed, batch = dimension_numbers
    labels = [list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))]
    for first, second in [*zip(*summed, strict=True), *zip(*batch, strict=True)]:
        labels[1][second] = first
    free = [label for i in (0, 1) for axis, label in enumerate(labels[i]) if axis not in (*summed[i], *batch[i])]
    return elementwise(arb)(np.einsum(exact(a), labels[0], exact(b), labels[1], [*batch[0], *free]))


def _scatter_add(x, indices, updates, dimension_numbers, mode, **_):
    scatter = lambda u: jax.lax.scatter_add(np.zeros(x.shape), indices, u, dimension_numbers, mode=mode)
    (places,) = jax.vjp(scatter, np.zeros(updates.shape))[1](np.arange(1.0, x.size + 1).reshape(x.shape))
    result = np.array([arb(0), *x.ravel()])  # dropped updates land in front
    np.add.at(result, np.asarray(places).astype(int).ravel(), updates.ravel())
    return result[1:].reshape(x.shape)


def _broadcast(x, shape, broadcast_dimensions, **_):
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([lengths.get(axis, 1) for axis in range(len(shape))]), shape)


def _keys(x):
    """Floats that sort as the entries do."""
    mids = [y.mid() for y in x.ravel()]
    return np.reshape([float(sum(other < mid for other in mids)) for mid in mids], x.shape)


def _top_k(x, k, **_):
    order = np.argsort(-_keys(x), -1, kind="stable")[..., :k]  # Arb has one zero, so no case has -0.0
    return [np.take_along_axis(x, order, -1), order]


def _sort(*operands, dimension, num_keys, **_):
    assert num_keys == 1
    order = np.argsort(_keys(operands[0]), dimension, kind="stable")
    return [np.take_along_axis(x, order, dimension) for x in operands]


def _pointwise(function):
    return lambda *operands, **_: elementwise(function)(*operands)


def _arg(select):
    return lambda x, axes, **_: select(elementwise(arb.mid)(x), axes[0])


_METHODS = "exp expm1 log1p sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh erf erfc"

RULES = {
    **{name: _pointwise(getattr(arb, name)) for name in _METHODS.split()},
    **{name: _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{f"{name}_to": _comparison(getattr(operator, name)) for name in ("lt", "le", "eq")},
    **dict.fromkeys(("stop_gradient", "copy", "reduce_precision"), lambda x, **_: x),
    **dict.fromkeys(("add", "add_any"), lambda a, b, **_: a + b),
    **dict.fromkeys(("fma", "fmuladd"), lambda a, b, c, **_: a * b + c),
    "sub": lambda a, b, **_: a - b,
    "mul": lambda a, b, **_: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "abs": _pointwise(abs),
    "sign": _pointwise(_sign),
    "max": _pointwise(_max),
    "min": _pointwise(_min),
    "clamp": _pointwise(lambda lo, x, hi: _min(_max(lo, x), hi)),
    "floor": _pointwise(lambda x: x.mid().floor()),
    "ceil": _pointwise(lambda x: x.mid().ceil()),
    "round": lambda x, rounding_method: elementwise(lambda y: _round(y, rounding_method))(x),
    "is_finite": _pointwise(arb.is_finite),
    "square": lambda x: x * x,
    "one_minus_square": lambda x, **_: 1 - x * x,
    "integer_pow": lambda x, y: x**y,
    "pow": _pointwise(lambda x, y: x ** (y if isinstance(y, arb) else int(y))),
    "cbrt": _pointwise(lambda x: x if x.is_zero() else _sign(x) * abs(x).root(3)),
    "exp2": _pointwise(lambda x: arb(2) ** x),
    "log": _pointwise(lambda x: arb(-math.inf) if x.is_zero() else x.log()),
    "log2": _pointwise(lambda x: x.log() / arb(2).log()),
    "lgamma": _pointwise(arb.lgamma),
    "digamma": _pointwise(arb.digamma),
    "polygamma": _pointwise(lambda order, x: special.polygamma(x, int(float(order)))),
    "polynomial": lambda x, *coefficients, **_: sum(c * x**power for power, c in enumerate(coefficients)),
    "rem": _pointwise(special.remainder),
    "cholesky": special.cholesky,
    "triangular_solve": special.solve_triangular,
    "logistic": _pointwise(lambda x: 1 / (1 + (-x).exp())),
    "convert_element_type": _cast,
    "reduce_sum": _reduction(operator.add, 0),
    "reduce_prod": _reduction(operator.mul, 1),
    "reduce_max": _reduction(_max, -math.inf),
    "reduce_min": _reduction(_min, math.inf),
    "argmax": _arg(np.argmax),
    "argmin": _arg(np.argmin),
    "sort": _sort,
    "top_k": _top_k,
    "cumsum": _cumulative(operator.add),
    "cumprod": _cumulative(operator.mul),
    "cummax": _cumulative(_max),
    "cummin": _cumulative(_min),
    "cumlogsumexp": _cumulative(lambda a, b: _max(a, b) + (-abs(a - b)).exp().log1p()),
    "reduce_window_sum": _pooling(operator.add, 0),
    "reduce_window_max": _pooling(_max, -math.inf),
    "reduce_window_min": _pooling(_min, math.inf),
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "scatter-add": _scatter_add,
    "scatter-sub": lambda x, indices, updates, **params: _scatter_add(x, indices, -updates, **params),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}

"""A small loss and its gradient written out entry by entry.

Under `vmap`, XLA gives each product and sum over an axis of length 2 a pass through memory of its own. With those axes
written out, everything is elementwise in the batch and fuses into one vectorised loop.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jbias._dynamics.pointwise import derived
from jbias._losses.program import Eqn
from jbias._losses.structure import Derived, Structure

_MOST_OPERATIONS = 250  # beyond this, compiling takes longer than a large grid saves
_ELEMENTWISE = {
    *("add", "add_any", "sub", "mul", "neg", "max", "min", "abs", "select_n", "convert_element_type", "stop_gradient"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "sign", "clamp"),
}


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(broadcast_dimensions)), new), shape)


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x: np.ndarray, fill: np.ndarray, padding_config: Any) -> np.ndarray:
    for axis, (low, high, between) in enumerate(padding_config):
        size = x.shape[axis]
        places = np.arange(size + max(size - 1, 0) * between + low + high) - low
        source, offset = np.divmod(places, between + 1)
        filled = np.insert(x, size, fill, axis)
        x = filled.take(np.where((places >= 0) & (offset == 0) & (source < size), source, size), axis)
    return x


# These only move entries, so they act on arrays of the entries' numbers.
_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "pad": _pad,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}


@functools.lru_cache(maxsize=64)
def unrollable(structure: Structure, exact: bool) -> Derived | None:
    """Return the program of the value and the gradient, if it is short and `unrolled` knows all its operations."""
    if sum(math.prod(var.shape) for var in structure.program.inputs) > _MOST_OPERATIONS:
        return None
    both = derived(structure, exact)
    return both if sum(map(_operations, both.program.eqns)) <= _MOST_OPERATIONS else None


def _operations(eqn: Eqn) -> float:
    sizes = [math.prod(var.shape) for var in (*eqn.inputs, *eqn.outputs)]
    if 0 in sizes:
        return math.inf
    if eqn.name in _MOVES:
        return 0
    if eqn.name in _ELEMENTWISE or eqn.name.startswith("jbias_") or eqn.name == "reduce_sum":
        return max(sizes)
    if eqn.name == "dot_general" and eqn.outputs[0].is_float:
        (contracted, _), _ = eqn.params["dimension_numbers"]
        return 2 * sizes[-1] * math.prod(eqn.inputs[0].shape[axis] for axis in contracted)
    return math.inf


def unrolled(both: Derived, data: Sequence[Any], theta: Sequence[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
    """Return the value and the entries of the gradient, from the entries of theta."""
    entries: list[Any] = []

    def numbered(scalars: Any, shape: tuple[int, ...]) -> np.ndarray:
        entries.extend(list(scalars))
        return np.arange(len(entries) - math.prod(shape), len(entries)).reshape(shape)

    def rule(eqn: Eqn, operands: list[np.ndarray]) -> Any:
        if eqn.name in _MOVES:
            return _MOVES[eqn.name](*operands, **eqn.params)
        shape = eqn.outputs[0].shape
        if eqn.name in ("reduce_sum", "dot_general"):
            product = lambda term: functools.reduce(operator.mul, (entries[number] for number in term))
            sums = _terms(eqn, operands).reshape(math.prod(shape), -1, len(operands))
            return numbered((functools.reduce(operator.add, map(product, terms)) for terms in sums), shape)
        rows = zip(*(np.broadcast_to(x, shape).flat for x in operands), strict=True)
        return numbered((eqn.bind(*(entries[number] for number in row)) for row in rows), shape)

    inputs = [numbered(x.ravel() if x.shape else [x], x.shape) for x in (*both.constants, *data)]
    value, gradient = both.program.run([*inputs, numbered(theta, (len(theta),))], rule)
    return entries[value], [entries[number] for number in gradient]


def _terms(eqn: Eqn, operands: list[np.ndarray]) -> np.ndarray:
    """Arrange a sum's factors with the result's axes first, then the summed axes, then one axis for the factors."""
    if eqn.name == "reduce_sum":
        axes = eqn.params["axes"]
        return np.moveaxis(operands[0], axes, range(-len(axes), 0))[..., None]
    sides = []
    for x, summed, batch in zip(operands, *eqn.params["dimension_numbers"], strict=True):
        groups = batch, [axis for axis in range(x.ndim) if axis not in (*batch, *summed)], summed
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        sides.append(x.transpose([axis for group in groups for axis in group]).reshape(sizes))
    return np.stack(np.broadcast_arrays(sides[0][:, :, None], sides[1][:, None]), -1)

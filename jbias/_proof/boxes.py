"""Batches of boxes, as arrays of shape (boxes, 2, parameters) that hold the lower and the upper corner."""

import numbers
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbias._enclosure.ball import Ball, rounding, upward
from jbias._losses.parameters import Parameters
from jbias._losses.program import is_float

DIMENSION_LIMIT = 10


def read_box(lower: Any, upper: Any) -> tuple[Parameters, np.ndarray]:
    """Return the layout of theta and the two corners. A list of numbers is read as a vector, and integers as floats."""
    corners = [_as_floats(x) if _is_plain(x) else x for x in (lower, upper)]
    if all(map(_is_plain, corners)) and sum(np.ndim(x) == 0 for x in corners) == 1:
        corners = list(np.broadcast_arrays(*corners))
    layouts = [(jax.tree.structure(x), [np.shape(leaf) for leaf in jax.tree.leaves(x)]) for x in corners]
    if layouts[0] != layouts[1]:
        raise ValueError("lower and upper must both have the structure and the shapes of theta.")
    first, second = (Parameters(jax.tree.map(_as_range, *pair)) for pair in (corners, corners[::-1]))
    if first.size > DIMENSION_LIMIT:
        raise ValueError(
            f"lower has {first.size:,} parameters, and a box can be searched in at most {DIMENSION_LIMIT}. "
            "Use jbias.certify for one pair of points, or jbias.zone_slice for a plane."
        )
    box = np.stack([first.to_numpy(), second.to_numpy()])
    if not (np.isfinite(box[1] - box[0]).all() and (box[0] < box[1]).all()):
        raise ValueError(
            f"lower must be below upper in every entry, and both finite, but they are {box[0]} and {box[1]}."
        )
    return first, box


def _as_range(leaf: Any, other: Any) -> Any:
    """A leaf that is not floating point is carried along if it is the same in both corners, and is a range if not."""
    if _is_plain(leaf) and _is_plain(other):
        fixed = all(np.asarray(x).dtype.kind in "biu" for x in (leaf, other)) and np.array_equal(leaf, other)
        return leaf if fixed else _as_floats(leaf)
    return leaf


def _as_floats(x: Any) -> Any:
    """A float keeps its type, so that the losses are traced as the user calls them."""
    if type(x) in (int, float):
        return float(x)
    return np.asarray(x) if hasattr(x, "dtype") and is_float(x.dtype) else np.asarray(x, float)


def _is_plain(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return all(isinstance(entry, numbers.Real) for entry in x)
    if isinstance(x, np.ndarray | jax.Array):
        return jax.dtypes.issubdtype(x.dtype, np.integer) or is_float(x.dtype)
    return isinstance(x, numbers.Real)


def to_ball(boxes: np.ndarray) -> Ball:
    lo, hi = boxes[:, 0], boxes[:, 1]
    mid = lo / 2 + hi / 2
    return Ball(mid, upward(np.maximum(hi - mid, mid - lo)))


def to_corners(balls: Ball) -> np.ndarray:
    reach = upward(balls.rad + rounding(abs(balls.mid)))
    return np.stack([balls.mid - reach, balls.mid + reach], 1)


def inside(inner: Ball, outer: Ball) -> np.ndarray:
    """Whether one box is proved to lie in the interior of the other."""
    return (upward(abs(inner.mid - outer.mid) + inner.rad) < outer.rad).all(-1)


def grid(box: np.ndarray, counts: Sequence[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the edges along each axis, and the cells between them in row-major order."""
    edges = [np.sort(np.linspace(lo, hi, count + 1)) for lo, hi, count in zip(*box, counts, strict=True)]
    corner = lambda part: np.stack(np.meshgrid(*(axis[part] for axis in edges), indexing="ij"), -1)
    return edges, np.stack([corner(slice(-1)), corner(slice(1, None))], -2).reshape(-1, 2, len(edges))


def take(tree: Any, rows: Any) -> Any:
    """Index every array of a batch alike."""
    return jax.tree.map(lambda x: x[rows], tree)

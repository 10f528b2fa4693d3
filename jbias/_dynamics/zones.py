"""Where a step down L also helps a group, and where it does not."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbias._core.result import Result
from jbias._dynamics.blocks import THREADS, block_size, side_by_side, threads_pay
from jbias._dynamics.pointwise import Function
from jbias._dynamics.starts import Starts
from jbias._dynamics.unrolled import unrollable, unrolled
from jbias._losses.structure import Derived

_BLOCK_ENTRIES = 2**17  # of a block's largest array, so that its arrays stay in cache
_MANY_POINTS = 2**14
_UNROLLED_POINTS = 2**20  # an unrolled loss stores next to nothing between its operations

# (source, start, count) -> `count` points from number `start` on, one to a row
Rows = Callable[[Any, Any, int], jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Zones(Result):
    """The zones of a batch of points. Each field has the shape of the batch.

    Attributes:
        majority_adverse: <grad L, grad L1> <= 0, so descent on L does not lower L1. False where not `finite`.
        minority_adverse: <grad L, grad L0> <= 0. False where not `finite`.
        majority_alignment: <grad L, grad L1>, the rate at which the flow of L lowers L1. NaN where not `finite`.
            A value too small for the dtype becomes its least normal number, with the right sign.
        minority_alignment: <grad L, grad L0>. NaN where not `finite`.
        finite: the point, both losses and their gradients are finite. Other points are in no zone, so use
            `majority_training` and not `~majority_adverse`.
    """

    majority_adverse: Any
    minority_adverse: Any
    majority_alignment: Any
    minority_alignment: Any
    finite: Any

    @property
    def majority_training(self) -> Any:
        """<grad L, grad L1> > 0."""
        return self.finite & ~self.majority_adverse

    @property
    def minority_training(self) -> Any:
        """<grad L, grad L0> > 0."""
        return self.finite & ~self.minority_adverse

    def __str__(self) -> str:
        if isinstance(self.finite, jax.core.Tracer) or not hasattr(self.finite, "shape"):
            return f"zones of {self.finite}"
        masks = self.majority_adverse, self.minority_adverse, ~self.finite
        majority, minority, neither = (np.count_nonzero(mask) for mask in masks)
        return (
            f"zones of {self.finite.size:,} point{'s' * (self.finite.size != 1)}: {majority:,} majority-adverse, "
            f"{minority:,} minority-adverse, {neither:,} not finite"
        )


def zones(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    points: Any,
    batch_ndim: int | None = None,
    *,
    args: tuple[Any, ...] = (),
) -> Zones:
    """Say which of `points` are in the majority-adverse zone, and which in the minority-adverse zone.

    With L = L1 + L0, a point is majority-adverse if <grad L, grad L1> <= 0 (the paper's equation 10), and
    minority-adverse if <grad L, grad L0> <= 0. The signs are those of floats in the dtype of `points`, and are not
    proved: rounding decides them on the boundary, and a gradient that underflows to zero counts as zero.

    The function works under `jit` and `vmap`. It takes the points a block at a time, so its working memory does not
    grow with their number.

    Args:
        L1: the majority's loss, `L1(theta, *args)`, for one theta.
        L0: the minority's.
        points: theta with `batch_ndim` more axes at the front of every float leaf. Other leaves have no batch axes,
            and go to the losses as they are.
        batch_ndim: 0 for one point, 1 for a list, 2 for a grid. The default is 1, except that scalars and vectors
            for which both losses return a scalar are one point.
        args: further arguments of both losses.

    >>> import jax.numpy as jnp, jbias
    >>> z = jbias.zones(lambda x: x**2 / 2, lambda x: -x, jnp.array([-1.0, 0.5, 2.0]))
    >>> z.majority_adverse.tolist(), z.majority_alignment.tolist()
    ([False, True, False], [2.0, -0.25, 2.0])
    """
    if (leaves := jax.tree.leaves(points)) and all(getattr(leaf, "size", 1) == 0 for leaf in leaves):
        raise ValueError("points is empty. Pass at least one point.")
    if batch_ndim is None:
        batch_ndim = 0 if _is_single_point(L1, L0, points, args) else 1
    batch = Starts(points, batch_ndim, args)
    losses = [batch.function("L1", L1), batch.function("L0", L0)]
    result, _ = survey(losses, given_leaves(batch_ndim), batch.leaves, batch.shape)
    if (dtype := jnp.result_type(*set(batch.dtypes))) == batch.dtype:
        return result
    return jax.tree.map(lambda field: field if field.dtype == bool else field.astype(dtype), result)


def _is_single_point(L1: Callable[..., Any], L0: Callable[..., Any], points: Any, args: tuple[Any, ...]) -> bool:
    """Whether `points` is one parameter vector. A loss of a scalar returns no scalar for a vector, or raises."""
    point = Starts(points, 0, args)
    if any(np.ndim(leaf) > 1 for leaf in point.leaves):
        return False
    try:
        point.function("L1", L1)
        point.function("L0", L0)
    except Exception:  # an error that does not depend on the shape is raised again when the batch is traced
        return False
    return True


@functools.cache
def given_leaves(batch_ndim: int) -> Rows:
    def rows(leaves: list[jax.Array], start: Any, count: int) -> jax.Array:
        flat = [leaf.reshape(math.prod(leaf.shape[:batch_ndim]), math.prod(leaf.shape[batch_ndim:])) for leaf in leaves]
        return jnp.concatenate([lax.dynamic_slice_in_dim(part, start, count) for part in flat], 1)

    return rows


class _Plan(NamedTuple):
    rows: Rows
    width: int  # points in a block
    keep_values: bool


def survey(
    losses: list[Function], rows: Rows, source: Any, shape: tuple[int, ...], keep_values: bool = False
) -> tuple[Zones, list[jax.Array]]:
    """Return the zones of the points that `rows` makes from `source`, and with `keep_values` L1 and L0 there."""
    total, width, threads = math.prod(shape), _UNROLLED_POINTS, 1
    if not _unrolled_programs(losses, keep_values):
        width = min(block_size(loss, keep_values, _BLOCK_ENTRIES) for loss in losses)
        threads = min(THREADS, total // width)
    if threads < 2 or not threads_pay(losses, keep_values, (losses, source)):
        return _all_blocks(_Plan(rows, min(width, total), keep_values), shape, losses, source, 0)
    share = math.ceil(total / threads)
    plan, source = _Plan(rows, math.ceil(share / math.ceil(share / width)), keep_values), jax.device_put(source)
    starts = [min(start, total - share) for start in range(0, total, share)]  # the last overlaps the one before it
    shares = side_by_side(functools.partial(_all_blocks, plan, (share,), losses, source), starts)
    whole = lambda *parts: np.concatenate([*parts[:-1], parts[-1][len(parts) * share - total :]]).reshape(shape)
    return jax.device_put(jax.tree.map(whole, *shares))


def _labelled(majority: jax.Array, minority: jax.Array) -> Zones:
    return Zones(majority <= 0, minority <= 0, majority, minority, ~jnp.isnan(majority))


def _unrolled_programs(losses: list[Function], keep_values: bool) -> list[Derived]:
    programs = [program for loss in losses if (program := unrollable(loss.structure, keep_values))]
    return programs if len(programs) == len(losses) else []


@functools.partial(jax.jit, static_argnums=(0, 1))
def _all_blocks(
    plan: _Plan, shape: tuple[int, ...], losses: list[Function], source: Any, first: Any
) -> tuple[Zones, list[jax.Array]]:
    """Survey as many points as `shape` holds, from number `first` on."""
    total, count = math.prod(shape), plan.width
    block = jax.jit(functools.partial(_block, plan))

    def fill(number: Any, fields: Any) -> Any:
        start = jnp.minimum(number * count, total - count)  # the last block overlaps the one before it
        put = lambda field, part: lax.dynamic_update_slice_in_dim(field, part, start, 0)
        return jax.tree.map(put, fields, block(losses, source, first + start))

    if count == total:
        fields = _block(plan, losses, source, first)
    else:
        empty = [jnp.zeros(total, part.dtype) for part in block.eval_shape(losses, source, 0)]
        fields = lax.fori_loop(0, -(-total // count), fill, empty)
    majority, minority, *values = (field.reshape(shape) for field in fields)
    if count < total or total < _MANY_POINTS:
        return _labelled(majority, minority), values
    # XLA would take the gradients again for each of the five fields, and removes `optimization_barrier` too early to
    # prevent it. It computes the two halves of a complex array in one pass, and does not fuse across a branch.
    both, unpack = lax.complex(majority, minority), lambda both: _labelled(both.real, both.imag)
    return lax.cond(both.ravel()[0].real > 0, unpack, unpack, both), values


def _block(plan: _Plan, losses: list[Function], source: Any, start: Any) -> list[jax.Array]:
    programs = _unrolled_programs(losses, plan.keep_values)

    def at(theta: jax.Array) -> list[jax.Array]:
        # A vector is a list of parts: its entries if the losses are unrolled, and otherwise the whole of it.
        parts = [theta[index] for index in range(len(theta))] if programs else [theta]

        def group(number: int) -> tuple[jax.Array, list[jax.Array]]:
            if programs:
                return unrolled(programs[number], losses[number].data, parts)
            value, gradient = losses[number].value_and_gradient(theta, plan.keep_values)
            return value, [gradient]

        (v1, g1), (v0, g0) = group(0), group(1)
        g = [a + b for a, b in zip(g1, g0, strict=True)]
        # log(x) has a finite gradient where x is negative, so the values count too.
        finite = functools.reduce(operator.and_, (jnp.isfinite(x).all() for x in (v1, v0, *parts, *g)))
        alignments = [jnp.where(finite, _inner(g, own), jnp.nan) for own in (g1, g0)]
        return [*alignments, v1, v0] if plan.keep_values else alignments

    return jax.vmap(at)(plan.rows(source, start, plan.width).astype(losses[0].structure.dtype))


def _inner(a: list[jax.Array], b: list[jax.Array]) -> jax.Array:
    """An inner product that keeps its sign: one that underflowed to zero would read as adverse."""
    limits = jnp.finfo(a[0].dtype)
    edge = 2.0 ** (limits.maxexp // 3)
    total = lambda parts: functools.reduce(operator.add, (part.sum() for part in parts))

    def scales(parts: list[jax.Array]) -> list[jax.Array]:
        size = total(map(abs, parts))
        choose = lambda factor: jnp.where(size < 1 / edge, factor, jnp.where(size > edge, 1 / factor, 1))
        return [choose(edge**power).astype(size.dtype) for power in (2, -2)]

    (up_a, down_a), (up_b, down_b) = scales(a), scales(b)
    scaled = total((x * up_a) * (y * up_b) for x, y in zip(a, b, strict=True))
    product = scaled * jnp.where(down_a * down_b == 1, 1, down_a) * jnp.where(down_a * down_b == 1, 1, down_b)
    return jnp.where(abs(product) < limits.tiny, jnp.sign(scaled) * limits.tiny, product)

"""`path_report`: each group's loss along a path, and the share of the path in each adverse zone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._core.result import Result
from jbias._dynamics.starts import Starts
from jbias._dynamics.zones import Zones, given_leaves, survey


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Share(Result):
    """How much of a path lies in a zone. NaN if the path has no duration, or no length."""

    by_time: Any
    by_length: Any

    def __str__(self) -> str:
        if isinstance(self.by_time, jax.core.Tracer) or not hasattr(self.by_time, "shape"):
            return f"share of {self.by_time}"
        time, length = (
            "no share" if np.isnan(x).all() else f"{np.nanmean(np.asarray(x, float)):.1%}"
            for x in (self.by_time, self.by_length)
        )
        return f"{time} of the time, {length} of the length{' (means over paths)' if self.by_time.ndim else ''}"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PathReport(Result):
    """The outcome of `path_report`. Everything is an estimate. With many paths, the batch axes come first.

    Attributes:
        ts: the path's times.
        majority_loss: L1 at those times. NaN where the path has no point.
        minority_loss: L0 likewise.
        zones: the zones of the path's points. Where it has no point, it is in no zone.
        majority_adverse: the share of the path in the majority-adverse zone, `by_time` and `by_length`.
        minority_adverse: the same for the minority-adverse zone.
    """

    ts: Any
    majority_loss: Any
    minority_loss: Any
    zones: Zones
    majority_adverse: Share
    minority_adverse: Share

    def __str__(self) -> str:
        return (
            "Along the path (estimates):\n"
            f"  majority-adverse  {self.majority_adverse}\n  minority-adverse  {self.minority_adverse}"
        )


def path_report(L1: Callable[..., Any], L0: Callable[..., Any], path: Any, *, args: tuple[Any, ...] = ()) -> PathReport:
    """Evaluate both losses along a path, and measure its share in each adverse zone by time and by length.

    The two shares can differ greatly, because training crawls where it nears its end. Both are taken over the points
    that the path kept, joined by straight lines, so give it enough times. End it before it has converged to rounding
    error, where the zones are noise. The function works under `jit` and `vmap`.

    Args:
        L1: the majority's loss, `L1(theta, *args)` -> scalar.
        L0: the minority's loss.
        path: from `flow`, `gradient_descent` or `unlucky_curve`.
        args: passed on to both losses.

    >>> import numpy as np, jbias
    >>> L1, L0 = lambda x: x**2 / 2, lambda x: -x
    >>> path = jbias.flow(lambda x: L1(x) + L0(x), -1.0, np.linspace(0, 5, 200))
    >>> share = jbias.path_report(L1, L0, path).majority_adverse
    >>> round(float(share.by_time), 2), round(float(share.by_length), 2)
    (0.86, 0.5)
    """
    if getattr(path, "ts", None) is None or getattr(path, "thetas", None) is None:
        raise TypeError("path must hold a curve from flow, gradient_descent or unlucky_curve, with `ts` and `thetas`.")
    points = Starts(path.thetas, np.ndim(path.ts), args)
    losses = [points.function("L1", L1), points.function("L0", L0)]
    ts, vectors = jnp.asarray(path.ts, points.dtype), points.vectors()
    return _report(ts, vectors, *survey(losses, given_leaves(ts.ndim), [vectors], ts.shape, keep_values=True))


@jax.jit
def _report(ts: Array, vectors: Array, zones: Zones, values: list[Array]) -> PathReport:
    present = jnp.isfinite(vectors).all(-1)
    joined = present[..., 1:] & present[..., :-1]
    sizes = jnp.diff(ts), jnp.linalg.norm(jnp.diff(vectors, axis=-2), axis=-1)

    def share(adverse: Array, alignment: Array) -> Share:
        """Where a segment crosses the border, put the border where the alignment, taken as linear, is zero."""
        first, second = alignment[..., :-1], alignment[..., 1:]
        crossing = -jnp.minimum(first, second) / jnp.where(first == second, 1, abs(first - second))
        inside = jnp.where(adverse[..., 1:] == adverse[..., :-1], adverse[..., 1:], crossing)
        inside = jnp.where(zones.finite[..., 1:] & zones.finite[..., :-1], inside, jnp.nan)
        return Share(*((inside * size).sum(-1, where=joined) / size.sum(-1, where=joined) for size in sizes))

    majority, minority = (jnp.where(present, value, jnp.nan) for value in values)
    shares = (
        share(zones.majority_adverse, zones.majority_alignment),
        share(zones.minority_adverse, zones.minority_alignment),
    )
    return PathReport(ts, majority, minority, zones, *shares)

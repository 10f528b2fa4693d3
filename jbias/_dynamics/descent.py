"""`gradient_descent`: full-batch steps of one size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbias._core.checks import check_positive, is_traced
from jbias._dynamics.blocks import paths_by_blocks
from jbias._dynamics.paths import Ending, Path, checked_times, first_ending, in_order, over_batch
from jbias._dynamics.pointwise import Function
from jbias._dynamics.starts import Starts


def gradient_descent(
    L: Callable[..., Any],
    theta: Any,
    step_size: float,
    steps: Any,
    *,
    args: tuple[Any, ...] = (),
    until: Callable[..., Any] | None = None,
    batch_ndim: int = 0,
) -> Path:
    """Repeat theta <- theta - step_size grad L(theta). It works in theta's dtype, and under `jit` and `vmap`.

    Args:
        L: the loss, `L(theta, *args)` -> scalar.
        theta: the start, as for `flow`.
        step_size: the learning rate.
        steps: a number n, to keep the start and all n iterates, or the step counts to keep, in order.
        args: further arguments of `L` and `until`.
        until: `until(theta, *args)` -> scalar. Descent stops at the first iterate where this is zero or less.
        batch_ndim: how many leading axes of each float leaf run over starts.

    Returns:
        A `Path` whose times are step counts times `step_size`, so that it can be laid over a flow. If it `stopped`,
        `steps` is the count at which it did. Iterates after a stop or an overflow are NaN.

    >>> import jbias
    >>> path = jbias.gradient_descent(lambda x: x**2 / 2, 1.0, 0.5, 3, until=lambda x: x - 0.25)
    >>> path.thetas.tolist(), int(path.steps)
    ([1.0, 0.5, 0.25, nan], 2)
    """
    starts = Starts(theta, batch_ndim, args)
    check_positive(step_size=step_size)
    if isinstance(steps, int | np.integer) and steps >= 0:
        steps = np.arange(steps + 1)
    if isinstance(steps, int | float) or (counts := checked_times("steps", steps)).dtype.kind == "f":
        raise ValueError("steps must be a whole number of at least 0, or a list of them such as range(0, 100, 10).")
    loss, size = starts.function("L", L), (jnp if is_traced(step_size) else np).asarray(step_size, starts.dtype)
    return starts.path(paths_by_blocks(_descend, loss, (loss, starts.event(until), size, counts), starts.vectors()))


class _Iterate(NamedTuple):
    number: Array
    y: Array
    gradient: Array
    ending: Array


@jax.jit
def _descend(problem: tuple[Function, Function | None, Array, Array], ys: Array) -> Path:
    loss, until, size, counts = problem
    counts, first = counts.astype(int), first_ending({Ending.BAD_TIMES: ~(in_order(counts) & (size > 0))})

    def visit(count: Array, y: Array) -> _Iterate:
        (value, gradient), level = loss.value_and_gradient(y), 1.0 if until is None else until(y)
        endings = {
            Ending.NOT_FINITE: ~(jnp.isfinite(y).all() & jnp.isfinite(value)) | jnp.isnan(level),
            Ending.STOPPED: level <= 0,
            Ending.FINISHED: count >= counts[-1],
        }
        return _Iterate(count, y, gradient, first_ending(endings))

    def sample(now: _Iterate, target: Array) -> tuple[_Iterate, tuple[Array, Array]]:
        behind = lambda now: (now.number < target) & (now.ending == Ending.RUNNING)
        now = lax.while_loop(behind, lambda now: visit(now.number + 1, now.y - size * now.gradient), now)
        reached = (now.number == target) & (now.ending != Ending.NOT_FINITE) & (now.ending != Ending.BAD_TIMES)
        return now, (jnp.where(reached, now.y, jnp.nan), reached)

    def one(y: Array) -> Path:
        # A step of no length leads to the start, so that the gradient is compiled once.
        last, samples = lax.scan(sample, _Iterate(jnp.array(-1, counts.dtype), y, jnp.zeros_like(y), first), counts)
        time, point = (jnp.where(last.ending == Ending.STOPPED, x, jnp.nan) for x in (last.number * size, last.y))
        return Path(counts * size, samples[0], samples[1], time, point, jnp.maximum(last.number, 0), last.ending)

    return over_batch(one, ys.ndim - 1)(ys)

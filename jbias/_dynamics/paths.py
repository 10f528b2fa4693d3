"""What `flow` and `gradient_descent` return, and the times that they are asked for."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._core.checks import is_traced
from jbias._core.result import Result

MAX_STEPS = 20_000  # the default budget of a flow


class Ending(enum.IntEnum):
    """Why a path ends."""

    FINISHED = 0
    STOPPED = 1
    OUT_OF_STEPS = 2
    NOT_FINITE = 3
    BAD_TIMES = 4
    RUNNING = 5  # never in a result


REASONS = {
    Ending.FINISHED: "it reached the last time",
    Ending.STOPPED: "`until` fell to zero",
    Ending.OUT_OF_STEPS: "the solver ran out of steps. Raise max_steps or rtol, or use float64, and look for a kink",
    Ending.NOT_FINITE: "the loss, its gradient or `until` is not finite there, or the path blows up or meets a kink",
    Ending.BAD_TIMES: "the times are negative or out of order, or a tolerance or step size is not positive",
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Path(Result):
    """A training curve at chosen times. With many starts, every field has the batch axes first, as under `vmap`.

    Attributes:
        ts: the times. For gradient descent, the number of steps times their size.
        thetas: theta with a leading axis for `ts` on each float leaf. NaN at a time that was not reached.
        reached: a flag for each time.
        stop_time: when `until` first fell to zero. NaN unless `stopped`.
        stop_theta: the point where it did. NaN unless `stopped`.
        steps: how many steps were taken. For a flow, that is how much of `max_steps` was used.
        ending: why the path ends, as an integer. `reason` has it in words.
    """

    ts: Any
    thetas: Any
    reached: Any
    stop_time: Any
    stop_theta: Any
    steps: Any
    ending: Any

    @property
    def stopped(self) -> Any:
        """The path ended at its event, which is neither the last time nor a failure."""
        return self.ending == int(Ending.STOPPED)

    @property
    def failed(self) -> Any:
        """The path reached neither the last time nor its event."""
        return self.ending > int(Ending.STOPPED)

    @property
    def reason(self) -> str:
        """Why the path ends. For many starts, how many end for each reason."""
        codes, counts = np.unique(np.asarray(self.ending), return_counts=True)
        if not np.ndim(self.ending):
            return REASONS[Ending(codes[0])]
        return "; ".join(f"{count:,}: {REASONS[Ending(code)]}" for code, count in zip(codes, counts, strict=True))

    def __str__(self) -> str:
        if isinstance(self.reached, jax.core.Tracer) or not hasattr(self.reached, "shape"):
            return f"path of {self.reached}"
        reached = f"{np.count_nonzero(self.reached):,} of {self.reached.size:,} times reached"
        if self.reached.ndim > 1:
            return f"{self.ending.size:,} paths, {reached}. {self.reason}."
        when = f" at time {float(self.stop_time):.6g}" if self.stopped else ""
        return f"path of {int(self.steps):,} steps, {reached}: {self.reason}{when}."


def first_ending(conditions: dict[Ending, Any]) -> Array:
    ending = jnp.int32(Ending.RUNNING)
    for code, condition in reversed(conditions.items()):
        ending = jnp.where(condition, jnp.int32(code), ending)
    return ending


def over_batch(function: Callable[..., Any], ndim: int) -> Callable[..., Any]:
    for _ in range(ndim):
        function = jax.vmap(function)
    return function


def checked_times(name: str, times: Any) -> Any:
    """Return `times` as an array with one axis. Traced values can only be checked later, by `in_order`."""
    times = jnp.asarray(times) if is_traced(times) else np.asarray(times)
    if times.ndim != 1 or not times.size or times.dtype.kind not in "fiu":
        raise ValueError(
            f"{name} must be a list of numbers, such as [0, 1, 2], but is {times.dtype}{list(times.shape)}."
        )
    if not (is_traced(times) or in_order(times)):
        raise ValueError(f"{name} must be finite, at least 0 and in increasing order. The path starts at 0.")
    return times


def in_order(times: Any) -> Any:
    return (times[0] >= 0) & (times[1:] >= times[:-1]).all() & (times[-1] < np.inf)

"""Full-batch gradient descent that knows when it has arrived, and can tell afterwards when it first came near."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

SNAPSHOTS = 16  # at most this many points of the path are kept, evenly spaced


class State(NamedTuple):
    theta: Any
    carry: Any  # what rounding took from theta. Without it, small steps vanish and float32 seems to have converged

    def position(self) -> np.ndarray:
        return np.asarray(self.theta, float) + np.asarray(self.carry, float)


Step = Callable[[State, Any], tuple[Any, ...]]  # from a state and the origin; it begins with what `advance` returns


def advance(state: State, origin: jax.Array, change: jax.Array) -> tuple[State, jax.Array]:
    """Add `change` with Kahan's summation. Also return the length of the step and the new distance from `origin`."""
    addend = change + state.carry
    theta = state.theta + addend
    lengths = jnp.stack([jnp.linalg.norm(change), jnp.linalg.norm(theta - origin)])
    return State(theta, addend - (theta - state.theta)), lengths


def length(vector: Any) -> float:
    return float(np.linalg.norm(np.asarray(vector, float)))


class Descent:
    """A path from `start`. The loop is Python's, because XLA's loops slow the gradients of convolutions."""

    def __init__(self, step: Step, start: Any) -> None:
        self._step, self._stride = step, 1
        self.start, self.state = start, State(start, np.zeros(start.shape, start.dtype))
        self.distances, self.last_step, self.longest_step = [0.0], 0.0, 0.0
        self._snapshots = [self.state]

    @property
    def steps(self) -> int:
        return len(self.distances) - 1

    @property
    def at_snapshot(self) -> bool:
        return self.steps % self._stride == 0

    def move(self) -> None:
        self.state, lengths, *_ = self._step(self.state, self.start)
        self.last_step, distance = np.asarray(lengths).tolist()
        self.distances.append(distance)
        self.longest_step = max(self.longest_step, self.last_step)
        if self.at_snapshot:
            self._snapshots.append(jax.device_get(self.state))
            if len(self._snapshots) > SNAPSHOTS:
                self._snapshots, self._stride = self._snapshots[::2], 2 * self._stride

    def drift(self) -> float:
        """Return how far as many steps again would go, at the speed of the last tenth or so of the path."""
        index = len(self._snapshots) - 2
        moved = length(self.state.position() - self._snapshots[index].position())
        return moved * self.steps / (self.steps - index * self._stride)

    def has_settled(self, tolerance: float, long_step: float) -> bool:
        """Tell whether the drift is within `tolerance`, or within rounding once steps are far shorter than `long_step`.

        A path that goes on like a power or a logarithm of time never passes, however slowly it moves. Nor does one
        that jumps to and fro, which the length of the last step gives away.
        """
        if self.last_step <= max(long_step, self.longest_step) / 100:
            tolerance = max(tolerance, SNAPSHOTS * float(jnp.finfo(self.start.dtype).eps) * length(self.state.theta))
        return self.steps >= SNAPSHOTS and self.drift() <= tolerance and self.last_step <= 10 * tolerance

    def entry(self, radius: float) -> int:
        """Return the step at which the path came within `radius` of its end, by running one stretch of it again."""
        end = np.asarray(self.state.theta)
        outside = lambda state: length(np.asarray(state.theta) - end) > radius
        before = [index for index, state in enumerate(self._snapshots) if outside(state)]
        if not before:
            return 0
        state, steps = self._snapshots[before[-1]], before[-1] * self._stride
        while outside(state) and steps < self.steps:
            state, steps = self._step(state, self.start)[0], steps + 1
        return steps

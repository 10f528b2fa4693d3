"""Adaptive integration of a gradient flow on vectors: sampling, events, and the change to a stiff method."""

import functools
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbias._core.checks import is_traced
from jbias._curvature.hessian import DENSE_LIMIT
from jbias._dynamics.methods import Arc, Explicit, Implicit, Method
from jbias._dynamics.paths import Ending, Path, first_ending, in_order, over_batch
from jbias._dynamics.pointwise import Function

_STRAINED_STEPS = 15  # this many steps at the edge of stability show that a problem is stiff
# These have a finite derivative outside their domain, so only the loss's value shows that a step has left it.
_LOGARITHMS = ("log", "log1p", "log2", "atanh", "acosh")


class Problem(NamedTuple):
    """The functions are pytrees, so that new data does not recompile."""

    loss: Function
    until: Function | None
    ts: Any
    rtol: Any
    atol: Any
    max_steps: Any


class _Progress(NamedTuple):
    t: Array
    y: Array
    ys: Array  # NaN after `t`
    steps: Array
    ending: Array


class _Crossing(NamedTuple):
    """The step in which `until` fell to zero."""

    t: Array  # when it began
    arc: Arc
    probe: Array  # its first probe at which `until` is at most zero


class _State(NamedTuple):
    t: Array
    y: Array
    ys: Array
    steps: Array
    ending: Array
    slope: Array
    h: Array  # of the next step
    due: Array  # the index of the next time to sample
    strained: Array
    crossing: _Crossing | None


def integrate(problem: Problem, y: Any, stiff: bool | None) -> Path:
    """Follow the flow from each vector on the last axis of `y`."""
    changes = stiff is None and y.shape[-1] <= DENSE_LIMIT
    progress, path = _advance(Implicit if stiff else Explicit, changes, problem, y)
    # Outside jit, the implicit method is compiled only once some path needs it.
    if changes and (is_traced(progress) or (np.asarray(path.ending) == Ending.RUNNING).any()):
        progress, path = _advance(Implicit, False, problem, progress)
    return path


@functools.partial(jax.jit, static_argnums=(0, 1))
def _advance(kind: type[Method], changes: bool, problem: Problem, start: _Progress | Array) -> tuple[_Progress, Path]:
    """Go on until the path ends or, if it `changes`, until the implicit method would be cheaper."""
    if not isinstance(start, _Progress):
        start = over_batch(functools.partial(_begin, problem), start.ndim - 1)(start)
    progress = over_batch(_Leg(kind(problem.loss), changes, problem).run, start.t.ndim)(start)
    t, y, ys, steps, ending = progress
    stopped, reached = ending == Ending.STOPPED, jnp.isfinite(ys).all(-1)
    stop = jnp.where(stopped, t, jnp.nan), jnp.where(stopped[..., None], y, jnp.nan)
    ys = jnp.where(reached[..., None], ys, jnp.nan)
    return progress._replace(ys=ys), Path(
        jnp.broadcast_to(problem.ts, reached.shape), ys, reached, *stop, steps, ending
    )


def _begin(problem: Problem, y: Array) -> _Progress:
    level = 1.0 if problem.until is None else problem.until(y)
    valid = in_order(problem.ts) & (problem.rtol > 0) & (problem.atol > 0)
    finite = jnp.isfinite(y).all() & jnp.isfinite(problem.loss.value_and_gradient(y)[0]) & ~jnp.isnan(level)
    endings = {Ending.BAD_TIMES: ~valid, Ending.NOT_FINITE: ~finite, Ending.STOPPED: level <= 0}
    ending = first_ending(endings | {Ending.FINISHED: problem.ts[-1] <= 0})
    samples = jnp.where((valid & finite & (problem.ts == 0))[:, None], y, jnp.nan)
    return _Progress(jnp.zeros((), y.dtype), y, samples, jnp.int32(0), ending)


class _Leg:
    """The part of one path that one method covers."""

    def __init__(self, method: Method, changes: bool, problem: Problem) -> None:
        self.method, self.changes, self.problem, self.end = method, changes, problem, problem.ts[-1]
        self.controller = diffrax.PIDController(problem.rtol, problem.atol, factormax=method.growth)

    def run(self, progress: _Progress) -> _Progress:
        t, y, ys, steps, ending = progress
        slope, ts, zero = self.method.slope(y), self.problem.ts, jnp.int32(0)
        running = ending == Ending.RUNNING
        ending = jnp.where(running & ~jnp.isfinite(slope).all(), jnp.int32(Ending.NOT_FINITE), ending)
        crossing = None if self.problem.until is None else _Crossing(t, Arc(y, y, y, y, y), zero)
        due = (ts <= t).sum(dtype=jnp.int32)
        state = _State(t, y, ys, steps, ending, slope, self._first_step(t, y, slope), due, zero, crossing)
        state = lax.while_loop(lambda state: _in_any_path(self._goes_on(state)), self._step, state)
        if state.crossing is None:
            return _Progress(*state[:5])
        t, y = self._locate(state, state.crossing, running & (state.ending == Ending.STOPPED))
        return _Progress(t, y, jnp.where((ts <= t)[:, None], state.ys, jnp.nan), state.steps, state.ending)

    def _first_step(self, t: Array, y: Array, slope: Array) -> Array:
        """Move by a small part of the point's size. The controller soon corrects a step that is too short."""
        size = abs(y).sum() + len(y) * self.problem.atol / self.problem.rtol
        return jnp.fmin(jnp.fmax(1e-2 * size / abs(slope).sum(), 1e-3 * t), 1e-2 * self.end)

    def _goes_on(self, state: _State) -> Array:
        running = state.ending == Ending.RUNNING
        if not self.changes:
            return running
        far = self.end - state.t > state.h * (200 + 4 * len(state.y))  # about the price of finishing with Hessians
        stiff = (state.strained >= _STRAINED_STEPS) & far
        return running & ~stiff & (state.h > 16 * jnp.finfo(state.h.dtype).eps * state.t)

    def _step(self, state: _State) -> _State:
        """Try one step. In a batch this also runs for paths that have ended, and leaves them as they are."""
        problem, active, t = self.problem, self._goes_on(state), jnp.minimum(state.t + state.h, self.end)
        h = t - state.t
        step = self.method.step(state.y, state.slope, h)
        finite = jnp.isfinite(step.y + step.error + step.slope).all()
        if any(map(problem.loss.structure.program.uses, _LOGARITHMS)):
            finite &= jnp.isfinite(problem.loss.value_and_gradient(step.y)[0])
        crossed, crossing = jnp.array(False), None
        if problem.until is not None:
            fractions = jnp.arange(1, self.method.probes + 1, dtype=h.dtype) / self.method.probes
            levels = jax.vmap(functools.partial(self._level, step.arc))(fractions)
            crossed, crossing = (levels <= 0).any(), _Crossing(state.t, step.arc, jnp.argmax(levels <= 0))
            finite &= ~jnp.isnan(levels).any()
        new, error = jnp.where(finite, step.y, state.y), jnp.where(finite, step.error, jnp.inf)
        memory = jnp.ones_like(h), jnp.ones_like(h), False  # an integral controller makes no use of past errors
        verdict = self.controller.adapt_step_size(0 * h, h, state.y, new, None, error, self.method.error_order, memory)
        keep, next_h = active & verdict[0], verdict[2] - verdict[1]
        next_h = jnp.where(keep, next_h, jnp.minimum(next_h, 0.9 * state.h))  # `h` may have been rounded up
        steps = state.steps + self.method.price(len(new))
        endings = {
            Ending.STOPPED: keep & crossed,
            Ending.FINISHED: keep & (t >= self.end),
            Ending.NOT_FINITE: ~(next_h > jnp.finfo(h.dtype).eps * state.t),
            Ending.OUT_OF_STEPS: steps >= problem.max_steps,
        }
        state = _updated(
            self._sample(state, step.arc, t, keep), active, h=next_h, steps=steps, ending=first_ending(endings)
        )
        strained = jnp.maximum(state.strained + jnp.where(step.strained, 1, -1), 0)  # a kink strains a step or two
        return _updated(state, keep, t=t, y=new, slope=step.slope, strained=strained, crossing=crossing)

    def _sample(self, state: _State, arc: Arc, t: Array, keep: Array) -> _State:
        """Interpolate at the times that a step from `state` to `t` has passed."""
        ts = self.problem.ts
        time = lambda due: ts.at[due].get(mode="fill", fill_value=np.inf)
        passed = lambda due: keep & (time(due) <= t)

        def write(samples: tuple[Array, Array]) -> tuple[Array, Array]:
            ys, due = samples
            y = arc.at((time(due) - state.t) / (t - state.t))
            return ys.at[jnp.where(passed(due), due, len(ts))].set(y, mode="drop"), due + passed(due)

        ys, due = lax.while_loop(lambda samples: _in_any_path(passed(samples[1])), write, (state.ys, state.due))
        return state._replace(ys=ys, due=due)

    def _level(self, arc: Arc, fraction: Array) -> Array:
        assert self.problem.until is not None
        return self.problem.until(arc.at(fraction))

    def _locate(self, state: _State, crossing: _Crossing, stopped: Array) -> tuple[Array, Array]:
        """Return where the path ends: at its event, found by bisection in the last step, or where that step does."""
        resolution = jnp.finfo(state.t.dtype).eps

        def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            crossed = self._level(crossing.arc, middle) <= 0
            return jnp.where(crossed, ends[0], middle), jnp.where(crossed, middle, ends[1])

        low, high = ((crossing.probe + side).astype(state.t.dtype) / self.method.probes for side in (0, 1))
        wide = lambda ends: stopped & (ends[1] - ends[0] > resolution * jnp.maximum(2 * ends[1], resolution))
        fraction = lax.while_loop(wide, halve, (low, high))[1]
        t, y = crossing.t + fraction * (state.t - crossing.t), crossing.arc.at(fraction)
        return jnp.where(stopped, jnp.minimum(t, state.t), state.t), jnp.where(stopped, y, state.y)


def _updated(state: _State, condition: Array, **fields: Any) -> _State:
    choose = lambda new, old: jnp.where(condition, new, old).astype(old.dtype)
    return state._replace(**{name: jax.tree.map(choose, new, getattr(state, name)) for name, new in fields.items()})


@jax.custom_batching.custom_vmap
def _in_any_path(flag: Array) -> Array:
    """One condition for a whole batch. With one for each path, `vmap` would copy all the samples at every step."""
    return flag


@_in_any_path.def_vmap
def _in_any_path_of_batch(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return _in_any_path(flags.any()), False

"""Compiled epochs and evaluation passes, on one device or data-parallel over several."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jbias._training.batches import cut
from jbias._training.learner import Learner, State

_ENGINES: dict[Any, "Engine"] = {}
_KEPT = 16
_WORK_PER_CALL = 10**10  # parameters times rows: some seconds on a CPU, after which a bar can move or Ctrl-C act
_RUN_ONCE = {"xla_backend_optimization_level": 1}  # random draws then compile three times faster


@dataclasses.dataclass(frozen=True)
class Schedule:
    """What an epoch goes through: `count` rows in batches, then those from `measured_from` on in evaluation mode."""

    count: int
    batch_size: int
    measured_from: int
    devices: tuple[Any, ...]


def engine_for(learner: Learner, schedule: Schedule, data: Any, plan: np.ndarray) -> "Engine":
    """Return an engine, with its compiled code, from an earlier run if that computed the very same thing."""
    inputs = jax.eval_shape(lambda *arrays: arrays, data, plan)
    if any("callback" in name for name in learner.operations):  # a digest cannot see into Python code
        return Engine(learner, schedule, *inputs)
    leaves, layout = jax.tree.flatten((learner.shapes, inputs))
    key = *learner.digests.values(), *leaves, layout, schedule
    _ENGINES[key] = _ENGINES.pop(key) if key in _ENGINES else Engine(learner, schedule, *inputs)
    if len(_ENGINES) > _KEPT:
        del _ENGINES[next(iter(_ENGINES))]
    return _ENGINES[key]


class Engine:
    """Every device holds the state and all rows, and takes its share of each batch.

    XLA adds the sums across devices, so gradients and batch statistics are those of the whole batch.
    """

    def __init__(self, learner: Learner, schedule: Schedule, data: Any, plan: Any) -> None:
        self._schedule = schedule
        mesh = Mesh(np.array(schedule.devices), ("batch",))
        self._whole, self._split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))

        full, short = divmod(schedule.count, schedule.batch_size)
        # XLA's convolution gradients are dozens of times slower inside a loop. Other models gain from one.
        looped = "conv_general_dilated" not in learner.operations
        most = min(full, max(1, _WORK_PER_CALL // (learner.parameters * schedule.batch_size))) if looped else 1
        self._calls = [(schedule.batch_size, most)] * -(-full // most)
        self._calls += [(short, 1)] * bool(short)

        state, clock = learner.shapes, jax.ShapeDtypeStruct((2,), jnp.uint32)
        carry = jax.eval_shape(self._begin, state)
        given = None if learner.network.given is None else (state.params, state.rest)
        # Each program is compiled in a thread of its own while the next is traced. Several hosts tune GPU kernels
        # together, so they must compile in the same order.
        with ThreadPoolExecutor(5 if self._whole.is_fully_addressable else 1) as pool:

            def compiled(function: Any, *shapes: Any, **options: Any) -> Any:
                jitted = jax.jit(function, in_shardings=self._whole, out_shardings=self._whole, **options)
                return pool.submit(jitted.lower(*shapes).compile)

            programs: dict[Any, Any] = {}
            for call in dict.fromkeys(self._calls):
                steps = functools.partial(self._steps, learner, *call)
                programs[call] = compiled(steps, carry, data, plan, clock, donate_argnums=0)
            start = lambda clock, given: learner.start(_key(clock), given)
            programs["start"] = compiled(start, clock, given, compiler_options=_RUN_ONCE)
            programs["measure"] = compiled(functools.partial(self._measure, learner), state, data)
            programs["begin"] = compiled(self._begin, state)
        self._programs = {name: future.result() for name, future in programs.items()}

    def put(self, tree: Any) -> Any:
        """Copy to every device what every host holds."""
        if self._whole.is_fully_addressable:
            return jax.device_put(tree, self._whole)
        return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(self._whole, np.asarray(leaf)), tree)

    def start(self, seed: int, given: Any) -> State:
        return self._programs["start"](*self.put((np.array([seed, 0], np.uint32), given)))

    def epoch(
        self, state: State, data: Any, plan: np.ndarray, seed: int, epoch: int, tick: Callable[[int], Any]
    ) -> tuple[State, np.ndarray, bool]:
        """Return the state after an epoch, every row's scores, and whether training is finite. `state` stays valid."""
        draws, clock = self.put((plan, np.array([seed, epoch], np.uint32)))
        carry = self._programs["begin"](state)
        done = 0
        for size, steps in self._calls:
            carry = self._programs[size, steps](carry, data, draws, clock)
            now = int(carry[2]) // size if steps > 1 else done + 1  # single steps are queued, and not waited for
            tick(now - done)
            done = now
        measured, finite = map(np.asarray, self._programs["measure"](carry[0], data))
        tally = np.empty((len(plan), 2), np.float32)
        tally[plan[:, 0]] = np.asarray(carry[1])
        scores = np.concatenate([tally[: self._schedule.measured_from], measured])
        return carry[0], scores, bool(finite and np.isfinite(tally).all() and np.isfinite(scores[: len(plan)]).all())

    def evaluate(self, state: State, data: Any) -> np.ndarray:
        """Return the scores of the rows that are measured in evaluation mode."""
        return np.asarray(self._programs["measure"](state, data)[0])

    def _begin(self, state: State) -> tuple[State, jax.Array, jax.Array]:
        """Return what the steps carry: a copy of the state for them to overwrite, the tally, and the position."""
        return jax.tree.map(jnp.copy, state), jnp.zeros((self._schedule.count, 2), jnp.float32), jnp.int32(0)

    def _steps(self, learner: Learner, size: int, steps: int, carry: Any, data: Any, plan: Any, clock: Any) -> Any:
        """Take `steps` steps of `size` rows, or as many as the epoch has left."""

        def step(_: Any, carry: Any) -> Any:
            state, tally, position = carry
            batch = self._batch(data, jax.lax.dynamic_slice_in_dim(plan, position, size))
            state, scores = learner.step(state, *batch, jax.random.fold_in(_key(clock), position))
            return state, jax.lax.dynamic_update_slice_in_dim(tally, scores, position, 0), position + size

        if steps == 1:
            return step(0, carry)
        whole_calls = len(plan) // size % steps == 0
        count = steps if whole_calls else jnp.minimum(steps, (len(plan) - carry[2]) // size)
        return jax.lax.fori_loop(0, count, step, carry)

    def _measure(self, learner: Learner, state: State, data: Any) -> tuple[jax.Array, jax.Array]:
        finite = jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(state.params)])).all()
        first = self._schedule.measured_from
        count = len(data["y"]) - first
        if not count:
            return jnp.zeros((0, 2), jnp.float32), finite
        chunks = -(-count // self._schedule.batch_size)
        size = -(-count // chunks)
        rows = first + jnp.arange(chunks * size, dtype=jnp.int32).reshape(chunks, size, 1) % count
        scores = jax.lax.map(lambda chunk: learner.scores(state, *self._batch(data, chunk)), rows)
        return scores.reshape(-1, 2)[:count], finite

    def _batch(self, data: Any, draws: jax.Array) -> tuple[jax.Array, jax.Array]:
        share = lambda tree: jax.lax.with_sharding_constraint(tree, self._split)
        return share(cut(data, share(draws)))


def _key(clock: jax.Array) -> jax.Array:
    """Return the key of a seed and an epoch."""
    return jax.random.fold_in(jax.random.key(clock[0]), clock[1])

"""A model's full-batch steps on the majority and on all rows, compiled once for each thing that they compute."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jbias._training import digest
from jbias._training.batches import Rows, cut
from jbias._training.network import Network
from jbias._training.objective import Objective, check_outputs
from jbias._training.stereotype_descent import State, advance

_cut = jax.jit(cut)


class Steps:
    """`on_majority` and `on_all` are steps for `Descent`, on the parameters as one vector, which begins at `start`.

    With `authors`, the model is in training mode, one augmentation is drawn, and the majority's loss is its own mean.
    """

    def __init__(
        self,
        network: Network,
        objective: Objective,
        rows: Rows,
        step_size: float,
        ridge: float,
        seed: int,
        authors: bool,
    ) -> None:
        draws = rows.plan(seed, 0) if authors else np.arange(rows.count, dtype=np.int32)[:, None]
        minority = rows.minority[draws[:, 0]]
        self._majority, self._network, key = int(np.sum(~minority)), network, jax.random.key(seed)
        everyone = _cut(rows.arrays, draws[np.argsort(minority, kind="stable")])  # the majority comes first
        majority = tuple(array[: self._majority] for array in everyone)
        example = np.zeros((1, *everyone[0].shape[1:]), everyone[0].dtype)
        with ThreadPoolExecutor(3) as pool:  # each program is compiled while the next is traced
            params, self._rest = network.given or _compile(pool, network.init, key, example).result()(key, example)
            self.start, self._unravel = ravel_pytree(params)

            def step(state: State, origin: Any, x: Any, y: Any, rest: Any, key: Any, settings: Any) -> tuple[Any, ...]:
                step_size, ridge, total = settings

                def loss(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
                    outputs, _ = network.apply(self._unravel(theta), rest, x, key, authors)
                    check_outputs(outputs, len(y), rows.classes)
                    scores = objective(outputs, y)[1]
                    return scores[:, 0].sum() / total, scores[:, 1]

                # A GPU's default precision is too coarse for a path to settle.
                with jax.default_matmul_precision(None if authors else "highest"):
                    gradient, right = jax.grad(loss, has_aux=True)(state.theta)
                return *advance(state, origin, -step_size * (gradient + ridge * state.theta)), right

            def bound(batch: Any, total: int) -> Callable[..., Any]:
                settings = np.array([step_size, ridge, total], self.start.dtype)
                constants = jax.device_put((*batch, self._rest, key, settings))
                program = _compile(pool, step, State(self.start, self.start), self.start, *constants)
                return lambda state, origin: program.result()(state, origin, *constants)

            self.on_majority = bound(majority, self._majority if authors else rows.count)
            self.on_all = bound(everyone, rows.count)

    def accuracies(self, state: State) -> tuple[float, float]:
        """Return the accuracy on all rows and on the minority's."""
        right = np.asarray(self.on_all(state, self.start)[2], float)
        return float(right.mean()), float(right[self._majority :].mean())

    def variables(self, state: State) -> Any:
        return jax.device_get(self._network.variables(self._unravel(state.theta), self._rest))


@functools.lru_cache(16)
def _shelf(identity: Any) -> list[Future[Any]]:
    """A place for the compiled code of one program, which is kept while it is among the last used."""
    return []


def _compile(pool: ThreadPoolExecutor, function: Any, *arguments: Any) -> Future[Any]:
    traced = jax.jit(function).trace(*arguments)
    opaque = any("callback" in name for name in digest.primitives(traced.jaxpr))  # a digest cannot see into Python code
    shelf = (
        [] if opaque else _shelf((digest.of_programs(traced.jaxpr), jax.tree.structure((arguments, traced.out_info))))
    )
    if not shelf:
        shelf.append(pool.submit(traced.lower().compile))
    return shelf[0]

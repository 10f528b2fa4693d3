"""A model, a loss and an optimiser traced for one data set: the pure functions that an epoch is made of."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jbias._training import digest
from jbias._training.batches import Rows, cut
from jbias._training.network import Network
from jbias._training.objective import Objective, check_outputs
from jbias._training.optimizers import trace_optimizer


class State(NamedTuple):
    params: Any
    rest: Any
    optimizer: Any


class Learner:
    """Tracing happens here, once a run. It checks the pieces against each other and yields their `digests`."""

    def __init__(self, network: Network, objective: Objective, optimizer: Any, rows: Rows, batch_size: int) -> None:
        self.network, self.objective = network, objective
        # Under jit, a later trace with the same shapes costs nothing.
        self._gradient = jax.jit(jax.value_and_grad(self._loss, has_aux=True))
        self._init = jax.jit(network.init) if network.init else None

        key = jax.eval_shape(jax.random.key, 0)
        x, y = jax.eval_shape(cut, rows.arrays, jax.ShapeDtypeStruct((batch_size, 1), jnp.int32))
        self._example = jax.ShapeDtypeStruct((min(2, batch_size), *x.shape[1:]), x.dtype)
        if self._init:
            start, (params, rest) = jax.make_jaxpr(self._init, return_shape=True)(key, self._example)
        else:
            start, (params, rest) = None, jax.eval_shape(lambda tree: tree, network.given)
        predict, outputs = jax.make_jaxpr(self._predict, return_shape=True)(params, rest, x)
        check_outputs(outputs, batch_size, rows.classes)
        loss = jax.make_jaxpr(objective)(outputs, y)
        gradient = self._gradient.trace(params, rest, x, y, key).jaxpr

        self.parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
        if not self.parameters:
            raise ValueError("the model has no parameters to train.")
        self.optimizer, optimizer_state, update = trace_optimizer(optimizer, params)
        self.prediction_program, self.optimizer_program = predict, update
        state = State(params, rest, optimizer_state)
        self.shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), state)
        self.operations = set().union(*map(digest.primitives, (predict, gradient, update)))
        self.digests = {
            "loss": digest.of_programs(loss),
            "model": digest.of_programs(start, predict, gradient),
            "optimizer": digest.of_programs(update),
        }

    def start(self, key: jax.Array, given: Any) -> State:
        example = jnp.zeros(self._example.shape, self._example.dtype)
        params, rest = self._init(key, example) if self._init else given
        return self._typed(State(params, rest, self.optimizer.init(params)))

    def step(self, state: State, x: jax.Array, y: jax.Array, key: jax.Array) -> tuple[State, jax.Array]:
        """Return the next state, and the rows' scores in training mode before the update."""
        (value, (rest, scores)), grads = self._gradient(state.params, state.rest, x, y, key)
        loss = lambda params: self._loss(params, state.rest, x, y, key)[0]
        params, optimizer = self.optimizer.take_step(state.params, state.optimizer, value, grads, loss)
        return self._typed(State(params, rest, optimizer)), scores

    def scores(self, state: State, x: jax.Array, y: jax.Array) -> jax.Array:
        """Return the rows' scores in evaluation mode."""
        return self.objective(self._predict(state.params, state.rest, x), y)[1]

    def _predict(self, params: Any, rest: Any, x: jax.Array) -> Any:
        return self.network.apply(params, rest, x, jax.random.key(0), False)[0]

    def _loss(self, params: Any, rest: Any, x: jax.Array, y: jax.Array, key: jax.Array) -> tuple[jax.Array, Any]:
        outputs, rest = self.network.apply(params, rest, x, key, True)
        value, scores = self.objective(outputs, y)
        return value, (rest, scores)

    def _typed(self, state: State) -> State:
        """Keep each leaf's type, whatever the model computes in."""
        cast = lambda leaf, old: leaf if is_key(old) else jnp.asarray(leaf, old.dtype)
        return jax.tree.map(cast, state, self.shapes)


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)

"""A network with one hidden layer, trained under many weightings of the rows at once.

All copies share their start and their batches, so that they differ only through the weights. The parameters of an epoch
are the mean over its steps: at any one step, Adam's jitter moves a small group's accuracy by several points.

A feature that is constant in the majority is shifted to zero there, and its weights start at zero. The stereotype then
keeps them at zero, so its predictions do not depend on how that feature is coded.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jbias._audit.learner import NO_CHANGE, Change, Path, find_constant_features, recorded_epochs, weights
from jbias._audit.linear import Linear
from jbias._audit.task import Task

HIDDEN = 32
BATCH = 128
LEARNING_RATE = 1e-3
_STEPS = 2_000  # that the default number of epochs allows at least
_OPTIMIZER = optax.adam(LEARNING_RATE)


class Network:
    """A ReLU layer and a linear one, trained by Adam in float32 on the loss of `Linear`. No bias is penalised."""

    def __init__(
        self,
        task: Task,
        X: np.ndarray,
        targets: np.ndarray,
        ridge: float,
        epochs: int | None,
        seed: int,
        minority: np.ndarray | None = None,
    ) -> None:
        self.task, self.X, self.targets, self.ridge, self.seed = task, X, targets, ridge, seed
        self.batches = math.ceil(len(X) / BATCH)
        self.epochs = epochs or max(10, math.ceil(_STEPS / self.batches))
        self.scale = float(targets.std()) if task.kind == "numeric" else 1.0  # the network sees a standardised target
        self.minority = minority

    def replace_data(self, X: np.ndarray, minority: np.ndarray | None) -> "Network":
        return Network(self.task, X, self.targets, self.ridge, self.epochs, self.seed, minority)

    def scores(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        return np.stack([self.scale * _outputs(theta, X, np) for theta in thetas])

    @functools.cached_property
    def representative(self) -> np.ndarray:
        return self._path.thetas[self._path.at(self.epochs)]

    def fit(self, change: Change) -> np.ndarray:
        return self.fit_many([change])[0]

    def fit_many(self, changes: Sequence[Change]) -> np.ndarray:
        return self._train(self.X, changes, [self.epochs])[0]

    def path(self) -> Path:
        return self._path

    @functools.cached_property
    def _path(self) -> Path:
        epochs = np.union1d(recorded_epochs(10 * self.epochs), [self.epochs])
        return Path(epochs, self._train(self.X, [NO_CHANGE], epochs.tolist())[:, 0], False)

    def stop(self, path: Path, accuracy: np.ndarray, loss: np.ndarray) -> int:
        return self.epochs

    def whitened(self, epochs: int) -> np.ndarray:
        """The features are decorrelated, to a variance of 1 in every direction that has well over the ridge."""
        mean, width = self.X.mean(0), self.X.shape[1]
        values, vectors = np.linalg.eigh(self.X.T @ self.X / len(self.X) - np.outer(mean, mean))
        root = vectors / np.sqrt(np.maximum(values, 0) + self.ridge) @ vectors.T
        root[-1], root[:, -1], root[-1, -1] = -mean[:-1] @ root[:-1], 0, 1  # centre, and keep the column of ones
        theta = self._train(self.X @ root, [NO_CHANGE], [epochs])[0, 0]
        first, last = _layers(theta, width)
        return np.append(first @ root.T, last)

    def head(self, X: np.ndarray) -> tuple[Linear, np.ndarray]:
        seen = lambda X: np.column_stack([self.compute_hidden(self.representative, X), np.ones(len(X))])
        return Linear(self.task, seen(self.X), self.targets, self.ridge, self.minority), seen(X)

    def compute_hidden(self, theta: np.ndarray, X: np.ndarray) -> np.ndarray:
        return np.maximum(X @ _layers(theta, X.shape[1])[0].T, 0)

    def extract_features(self) -> np.ndarray:
        return self.compute_hidden(self.fit(NO_CHANGE), self.X)

    def last_layer(self, theta: np.ndarray) -> np.ndarray:
        return self.scale * _layers(theta, self.X.shape[1])[1].ravel()

    def _train(self, X: np.ndarray, changes: Sequence[Change], requested_epochs: list[int]) -> np.ndarray:
        """Return the parameters after each of `requested_epochs`, for each of `changes`."""
        rng, (row_count, width) = np.random.default_rng([self.seed, 1]), X.shape
        majority = np.ones(row_count, bool) if self.minority is None else ~self.minority
        is_constant = find_constant_features(X, majority)
        offset, varying_count = np.where(is_constant, X[majority.argmax()], 0), width - is_constant.sum()
        start = np.zeros(HIDDEN * width + self.task.outputs * (HIDDEN + 1), np.float32)
        _layers(start, width)[0][:, ~is_constant] = rng.normal(0, varying_count**-0.5, (HIDDEN, varying_count))
        thetas, arrays = np.tile(start, (len(changes), 1)), (X - offset, self.targets.T / self.scale)
        row_weights = weights(changes, row_count, np.float32).T
        data = jax.device_put([*(np.asarray(array, np.float32) for array in arrays), row_weights])
        permutation = None
        if permutations := [change.permutation for change in changes if change.permutation]:
            orders = np.column_stack([each.order for each in permutations]).astype(np.int32)
            permutation = jax.device_put((permutations[0].columns, orders))
        state, snapshots = (thetas, _OPTIMIZER.init(thetas)), []
        for epoch in range(1, requested_epochs[-1] + 1):
            order = np.append(rng.permutation(row_count), np.full(-row_count % BATCH, row_count)).astype(np.int32)
            batches = order.reshape(-1, BATCH)
            state, thetas = _epoch(self.task.kind, state, data, permutation, batches, np.float32(self.ridge))
            snapshots += [np.asarray(thetas, float)] if epoch in requested_epochs else []
        result = np.array(snapshots)
        for theta in result.reshape(-1, len(start)):  # fold `offset` into the hidden biases
            first = _layers(theta, width)[0]
            first[:, -1] -= first @ offset
        return result


def _layers(theta: Any, width: int) -> tuple[Any, Any]:
    return theta[: HIDDEN * width].reshape(HIDDEN, width), theta[HIDDEN * width :].reshape(-1, HIDDEN + 1)


def _outputs(theta: Any, X: Any, xp: Any, hidden_offset: Any = 0) -> Any:
    first, last = _layers(theta, X.shape[1])
    return last[:, :-1] @ xp.maximum(first @ X.T + hidden_offset, 0) + last[:, -1:]


@functools.partial(jax.jit, static_argnums=0)
def _epoch(kind: str, state: Any, data: list[jax.Array], permutation: Any, order: jax.Array, ridge: jax.Array) -> Any:
    """The last batch is padded with rows past the end, which are read as zeros and so have no weight.

    `permutation` is None, or the indices of some features and the source row of those for each row and copy.
    """

    def loss(theta: jax.Array, X: jax.Array, targets: jax.Array, weight: jax.Array, sources: Any) -> jax.Array:
        (first, last), hidden_offset = _layers(theta, X.shape[1]), 0
        if permutation is not None:
            columns = permutation[0]
            hidden_offset = first[:, columns] @ (data[0][sources[:, None], columns] - X[:, columns]).T
        losses = Task(kind).loss(_outputs(theta, X, jnp, hidden_offset), targets.T, jax.nn)
        penalty = (first[:, :-1] ** 2).sum() + (last[:, :-1] ** 2).sum()
        return weight @ losses * len(order) / len(data[0]) + ridge / 2 * penalty

    def step(carry: Any, rows: jax.Array) -> tuple[Any, None]:
        (thetas, moments), total = carry
        arrays = [*data, None if permutation is None else permutation[1]]
        batch = jax.tree.map(lambda array: array.at[rows].get(mode="fill", fill_value=0), arrays)
        updates, moments = _OPTIMIZER.update(jax.vmap(jax.grad(loss), (0, None, None, 1, 1))(thetas, *batch), moments)
        return ((thetas + updates, moments), total + (thetas + updates)), None

    state, total = jax.lax.scan(step, (state, jnp.zeros_like(state[0])), order)[0]
    return state, total / len(order)

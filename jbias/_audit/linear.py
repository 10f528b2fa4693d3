"""Logistic, softmax and least-squares regression with a ridge, refitted many times over.

An audit makes dozens of fits of one size, each in a few milliseconds. Compiling for them would cost more than they do,
so they run on the host, as the search of `certify` does.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import norm

from jbias._audit.descent import descent_path
from jbias._audit.learner import Change, ColumnPermutation, Path, blocks, weights
from jbias._audit.penalty import has_every_class, make_penalty
from jbias._audit.task import Task
from jbias._solve.descent import descend

_MOST_EPOCHS = 1_000_000
_BATCH_ENTRIES = 2**24  # of the weights of the fits that are made together
_MAX_SPARSE_DENSITY = 0.25  # of nonzero features, for a sparse product to be faster than a dense one
_MIN_SPARSE_ENTRIES = 2**19
_MIN_FLOAT32_RIDGE = 5e-6  # per unit of row weight
_STOP_LOSS_FRACTION = 0.95  # of the final improvement over a constant prediction


class Linear:
    """The loss is the weighted sum over the rows, divided by their number, plus ridge / 2 times `penalty`.

    The last column of `X` is all ones. `minority` marks the rows that the stereotype is fitted without.
    """

    def __init__(
        self, task: Task, X: np.ndarray, targets: np.ndarray, ridge: float, minority: np.ndarray | None = None
    ) -> None:
        self.task, self.X, self.targets, self.ridge = task, X, targets, ridge
        self.size = task.outputs * X.shape[1]
        self.penalty = make_penalty(task, X, targets, np.ones(len(X), bool) if minority is None else ~minority)
        self.penalty_hessian = ridge * self.penalty.to_matrix()
        self.minority = minority

    def replace_data(self, X: np.ndarray, minority: np.ndarray | None) -> "Linear":
        return Linear(self.task, X, self.targets, self.ridge, minority)

    def scores(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        return (thetas.reshape(-1, X.shape[1]) @ X.T).reshape(len(thetas), -1, X.shape[0])

    def evaluate(
        self,
        thetas: np.ndarray,
        weight: np.ndarray | None = None,
        value: bool = False,
        permutations: Sequence[ColumnPermutation] = (),
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a batch's losses (if `value`) and gradients. `weight` and `permutations` have one entry each."""
        values, gradients = np.zeros(len(thetas)), np.zeros_like(thetas)
        columns = permutations[0].columns if permutations else np.zeros(0, int)
        permuted, shape = self.X[:, columns], (len(thetas), self.task.outputs, -1)
        is_sparse = len(thetas) == 1 and self._sparse_X is not None
        for rows in [slice(None)] if is_sparse else blocks(len(self.X)):
            X, targets = self._sparse_X if is_sparse else self.X[rows], self.targets[:, rows]
            scores, own = self.scores(thetas, X), np.ones((1, 1)) if weight is None else weight[:, rows]
            if permutations:
                offsets = permuted.take([each.order[rows] for each in permutations], 0) - permuted[rows]
                scores += thetas.reshape(shape)[..., columns] @ offsets.mT
            slopes = (self.task.expected(scores) - targets) * own[:, None]
            if permutations:
                gradients.reshape(shape)[..., columns] += slopes @ offsets
            gradients += (slopes.reshape(-1, X.shape[0]) @ X).reshape(thetas.shape)
            if value:
                values += (self.task.loss(scores, targets) * own).sum(1)
        penalty_gradients = thetas @ self.penalty_hessian
        return values / len(self.X) + (thetas * penalty_gradients).sum(1) / 2, gradients / len(
            self.X
        ) + penalty_gradients

    @functools.cached_property
    def _sparse_X(self) -> Any:
        """`X` in CSR format if it is large and mostly one-hot, and otherwise None. One gradient is memory-bound."""
        if self.X.size < _MIN_SPARSE_ENTRIES or (is_nonzero := self.X != 0).mean() > _MAX_SPARSE_DENSITY:
            return None
        from scipy.sparse import csr_array

        indices, width = np.flatnonzero(is_nonzero), self.X.shape[1]
        row_starts = np.searchsorted(indices, width * np.arange(len(self.X) + 1))
        return csr_array((self.X.take(indices), indices % width, row_starts), self.X.shape)

    @functools.cached_property
    def _float32_X(self) -> np.ndarray:
        return self.X.astype(np.float32)

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        return self.evaluate(theta[None])[1][0]

    def hessian(self, theta: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        """The curvature of a row's loss in its scores is 1, p (1 - p), or diag(p) - p p'.

        No proof uses this matrix. For a large table it is formed in float32, if the ridge dominates that rounding.
        """
        total, width = np.zeros((self.size, self.size)), self.X.shape[1]
        max_weight = 1 if weight is None else weight.max()
        is_float32 = self._sparse_X is not None and self.ridge >= _MIN_FLOAT32_RIDGE * max_weight
        features = self._float32_X if is_float32 else self.X
        expected = self.task.expected(self.scores(theta[None], self.X if self._sparse_X is None else self._sparse_X)[0])
        for rows in blocks(len(self.X), 1024):
            X, p, own = features[rows], expected[:, rows], 1.0 if weight is None else weight[rows]
            diagonal = np.ones_like(p) if self.task.kind == "numeric" else p * (1 - p) if len(p) == 1 else p
            for output, root in enumerate(np.sqrt(diagonal * own)):
                part, scaled = slice(output * width, (output + 1) * width), X * root[:, None].astype(X.dtype)
                total[part, part] += scaled.T @ scaled
            if len(p) > 1:
                outer = ((p * np.sqrt(own)).astype(X.dtype).T[:, :, None] * X[:, None]).reshape(len(X), -1)
                total -= outer.T @ outer
        return total / len(self.X) + self.penalty_hessian

    @functools.cached_property
    def bound(self) -> np.ndarray:
        """A matrix that lies above the Hessian for each output, everywhere."""
        width = self.X.shape[1]
        block_row = self.penalty_hessian[:width].reshape(width, -1, width)
        return self.task.steepest * (self.X.T @ self.X) / len(self.X) + block_row.sum(1)

    @functools.cached_property
    def step_size(self) -> float:
        """The longest step of gradient descent that is sure not to overshoot."""
        return 1 / float(np.linalg.eigvalsh(self.bound)[-1])

    @functools.cached_property
    def representative(self) -> np.ndarray:
        return self._minimise(np.zeros(self.size), None, self._for_each_output(np.linalg.inv(self.bound)))

    @functools.cached_property
    def curvature(self) -> np.ndarray:
        return self.hessian(self.representative)

    def fit(self, change: Change) -> np.ndarray:
        weight = weights([change], len(self.X))
        model = self.replace_data(change.permutation.apply(self.X), self.minority) if change.permutation else self
        if len(model.penalty.anchors) < self.task.outputs and not has_every_class(
            self.task, self.targets, weight[0] > 0
        ):
            model = model.replace_data(model.X, weight[0] == 0)
        return model._minimise(self.representative, weight, np.linalg.inv(self.curvature))

    def fit_many(self, changes: Sequence[Change]) -> np.ndarray:
        size = max(1, _BATCH_ENTRIES // len(self.X))
        return np.concatenate([self._refit(changes[part]) for part in blocks(len(changes), size)])

    def _refit(self, changes: Sequence[Change]) -> np.ndarray:
        """Newton steps from one start, all with its Hessian, to a millionth of the distance from the representative.

        That suits rows left out at random. A fit whose steps do not shrink fast is made on its own.
        """
        weight, ridge = weights(changes, len(self.X)), self.penalty_hessian
        permutations = [change.permutation for change in changes if change.permutation]
        if permutations:
            start = self.fit(changes[0])
            hessian = self.replace_data(permutations[0].apply(self.X), self.minority).hessian(start, weight[0])
        else:
            start, hessian = self.representative, np.median(weight.mean(1)) * (self.curvature - ridge) + ridge
        inverse = np.linalg.inv(hessian)
        thetas, lengths = np.tile(start, (len(changes), 1)), np.full(len(changes), np.inf)
        active = np.arange(len(changes))
        while len(active):
            active_permutations = [permutations[index] for index in active] if permutations else ()
            steps = self.evaluate(thetas[active], weight, permutations=active_permutations)[1] @ inverse
            thetas[active] -= steps
            slow, lengths[active] = norm(steps, axis=1) >= 0.4 * lengths[active], norm(steps, axis=1)
            done = lengths[active] <= 1e-6 * norm(thetas[active] - self.representative, axis=1)
            for which in active[slow & ~done]:
                thetas[which] = self.fit(changes[which])
            if (slow | done).any():
                active, weight = active[~(slow | done)], weight[~(slow | done)]
        return thetas

    def _minimise(self, theta: np.ndarray, weight: np.ndarray | None, inverse: np.ndarray) -> np.ndarray:
        """Quasi-Newton descent, with a new Hessian whenever it has not finished in twelve steps."""

        def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
            values, gradients = self.evaluate(theta[None], weight, value=True)
            return values[0], gradients[0]

        scale = abs(self.targets).max()
        for _ in range(50):
            theta, _, gradient = descend(evaluate, inverse.__matmul__, theta, 12, 1e3 * (scale + norm(theta)))
            if norm(inverse @ gradient) <= 1e-9 * (norm(theta) + 1e-3 * scale):
                return theta
            inverse = np.linalg.inv(self.hessian(theta, None if weight is None else weight[0]))
        raise ValueError(f"a fit did not converge with a ridge of {self.ridge:g}. Raise --ridge.")

    def path(self) -> Path:
        return descent_path(self, np.sqrt(self.step_size) * np.eye(self.size), _MOST_EPOCHS)

    def stop(self, path: Path, accuracy: np.ndarray, loss: np.ndarray) -> int:
        """Return the first epoch with 99% of the final accuracy and 95% of the final loss improvement over a constant.

        With skewed labels, an untrained model already meets the condition on the accuracy.
        """
        improvement = max(self.task.compute_constant_loss(self.targets) - loss[-1], 0)
        is_trained = loss <= loss[-1] + (1 - _STOP_LOSS_FRACTION) * improvement
        return int(path.epochs[np.argmax(is_trained & (accuracy >= 0.99 * accuracy[-1]))])

    def whitened(self, epochs: int) -> np.ndarray:
        root = np.linalg.inv(np.linalg.cholesky(self.bound)).T
        return descent_path(self, self._for_each_output(root), epochs).thetas[-1]

    def head(self, X: np.ndarray) -> tuple["Linear", np.ndarray]:
        return self, X

    def extract_features(self) -> np.ndarray:
        return self.X[:, :0]

    def last_layer(self, theta: np.ndarray) -> np.ndarray:
        return theta

    def _for_each_output(self, matrix: np.ndarray) -> np.ndarray:
        return np.kron(np.eye(self.task.outputs), matrix)

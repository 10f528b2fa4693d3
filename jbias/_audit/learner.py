"""What an audit needs of a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from jbias._audit.linear import Linear


class ColumnPermutation(NamedTuple):
    """Row i takes the values of the features `columns` from row `order[i]`, and keeps its other features."""

    columns: np.ndarray
    order: np.ndarray

    def apply(self, X: np.ndarray) -> np.ndarray:
        permuted = X.copy()
        permuted[:, self.columns] = X[:, self.columns][self.order]
        return permuted


class Change(NamedTuple):
    """Give the training rows `rows` this weight in the loss instead of 1. A weight of 0 excludes them.

    Within one batch of changes, either none has a `permutation`, or all permute the same columns.
    """

    rows: np.ndarray
    weight: float
    permutation: ColumnPermutation | None = None


NO_CHANGE = Change(np.zeros(0, int), 1.0)


class Path(NamedTuple):
    """The parameters after each of some epochs. `converged` says that the last are those of the optimum."""

    epochs: np.ndarray
    thetas: np.ndarray
    converged: bool

    def at(self, epoch: int) -> int:
        """The position of the last record up to `epoch`."""
        return int(np.searchsorted(self.epochs, epoch, "right")) - 1


class Learner(Protocol):
    """A model with its training rows. Parameters are vectors, and a batch of them has one to a row."""

    @property
    def representative(self) -> np.ndarray:
        """The parameters after training on every row."""

    def replace_data(self, X: np.ndarray, minority: np.ndarray | None) -> "Learner":
        """Return the same model for the training features `X`, whose stereotype is fitted without `minority`."""

    def fit(self, change: Change) -> np.ndarray: ...

    def fit_many(self, changes: Sequence[Change]) -> np.ndarray: ...

    def scores(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The outputs, with shape (len(thetas), outputs, len(X))."""

    def path(self) -> Path:
        """Training on every row, well past the usual end."""

    def stop(self, path: Path, accuracy: np.ndarray, loss: np.ndarray) -> int:
        """The epoch at which training would usually end, given its accuracy and loss on the training rows."""

    def whitened(self, epochs: int) -> np.ndarray:
        """The parameters, for the original features, after so many epochs on whitened ones."""

    def head(self, X: np.ndarray) -> tuple["Linear", np.ndarray]:
        """The representative's last layer as a convex model, and the inputs that it sees for `X`."""

    def extract_features(self) -> np.ndarray:
        """Return the nonlinear features that training on every row learns, with one row per training row."""

    def last_layer(self, theta: np.ndarray) -> np.ndarray: ...


def weights(changes: Sequence[Change], rows: int, dtype: type = float) -> np.ndarray:
    table: np.ndarray = np.ones((len(changes), rows), dtype)
    for row, change in zip(table, changes, strict=True):
        row[change.rows] = change.weight
    return table


def find_constant_features(X: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
    """Return a mask of the features, other than the intercept, that have one value in the selected rows."""
    constant = (X[row_mask.argmax()] == X).all(0, where=row_mask[:, None])
    constant[-1] = False
    return constant


def recorded_epochs(last: int) -> np.ndarray:
    """Every epoch to 40, and then at most a tenth apart. Ten times any of them is among them too."""
    leading = [*range(10, 40), *range(40, 100, 2)]
    epochs = np.append(np.arange(1, 10), np.outer(10 ** np.arange(8), leading))
    return np.append(epochs[epochs < last], last)


def blocks(rows: int, size: int = 2048) -> list[slice]:
    """Working on a block of rows at a time keeps the intermediate arrays in the processor's cache."""
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]

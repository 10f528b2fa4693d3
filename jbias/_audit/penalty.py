"""The ridge penalty of a linear model: on the coefficients, and not on the intercepts."""

from typing import Any, NamedTuple

import numpy as np

from jbias._audit.task import Task


class Penalty(NamedTuple):
    """The quadratic form |mask * theta|^2 + |anchors @ theta|^2, which the loss multiplies by ridge / 2.

    Attributes:
        mask: 1 for each coefficient and 0 for each intercept.
        anchors: one row for each direction of the intercepts in which the data term has no unique minimum.
    """

    mask: np.ndarray
    anchors: np.ndarray

    def evaluate(self, theta: Any) -> Any:
        """Return the form's value for a NumPy or JAX vector."""
        total = ((self.mask * theta) ** 2).sum()
        return total + ((self.anchors @ theta) ** 2).sum() if len(self.anchors) else total

    def to_matrix(self) -> np.ndarray:
        return np.diag(self.mask) + self.anchors.T @ self.anchors


def has_every_class(task: Task, targets: np.ndarray, row_mask: np.ndarray) -> bool:
    """Whether the selected rows determine finite intercepts. For a numeric target they always do."""
    return task.kind == "numeric" or bool(np.bincount(task.decide(targets)[row_mask], minlength=task.classes).all())


def make_penalty(task: Task, X: np.ndarray, targets: np.ndarray, majority: np.ndarray) -> Penalty:
    """Return a penalty under which the stereotype exists, is unique, and ignores columns constant in `majority`.

    Softmax is invariant under a common shift of its intercepts. Penalising their sum selects the optimum at which it
    is zero, and changes no prediction. If `majority` lacks a class, a free intercept would diverge. The scores at the
    majority's mean feature vector are penalised then: unlike the intercept, they do not depend on the columns' coding.
    """
    intercept = np.eye(1, X.shape[1], X.shape[1] - 1)
    mask = np.tile(1 - intercept[0], task.outputs)
    if not has_every_class(task, targets, majority):
        return Penalty(mask, np.kron(np.eye(task.outputs), majority @ X / majority.sum()))
    common_shift = (1 - mask[None]) / np.sqrt(task.outputs)
    return Penalty(mask, common_shift if task.outputs > 1 else common_shift[:0])

"""The null hypothesis of the verdict: one rule gives the labels of the group and of all other rows."""

from typing import NamedTuple

import numpy as np

from jbias._audit.learner import blocks
from jbias._audit.linear import Linear
from jbias._audit.task import Task

# The ridge times the row count. It only keeps the fit finite: shrinkage would bias the residuals of atypical rows.
_TOTAL_RIDGE = {"binary": 0.25, "multiclass": 0.25, "numeric": 1e-4}
_MAX_NEWTON_STEPS = 50
_MAX_DECREMENT = 0.1  # in the summed loss; the score test corrects for the remaining step


class NullModel(NamedTuple):
    """A linear model at its optimum.

    Attributes:
        model: its data and loss.
        theta: its parameters.
        hessian: of the mean loss at `theta`, penalty included.
        predictions: the expected targets, with shape (outputs, rows).
    """

    model: Linear
    theta: np.ndarray
    hessian: np.ndarray
    predictions: np.ndarray


def fit_null_model(task: Task, X: np.ndarray, targets: np.ndarray, learned_features: np.ndarray) -> NullModel:
    """Fit `targets` on `X` and `learned_features`, and then also on smooth functions of the resulting scores.

    The second fit calibrates the link. Without it, label noise or a probit rule would make a group stand out merely
    for being near the decision boundary.
    """
    ridge = _TOTAL_RIDGE[task.kind] / len(X)
    model = Linear(task, _prepend_features(learned_features, X), targets, ridge)
    theta = _minimise_loss(model, np.zeros(model.size))[0]
    scores = model.scores(theta[None], model.X)[0]
    bounded = np.tanh(standardise_columns(scores.T) / 2) if task.kind == "numeric" else task.expected(scores).T
    link_features = np.hstack(
        [standardise_columns(bounded) ** power for power in ((1, 2) if task.outputs > 1 else (1, 2, 3))]
    )
    model = Linear(task, _prepend_features(link_features, model.X), targets, ridge)
    start = np.pad(theta.reshape(task.outputs, -1), ((0, 0), (link_features.shape[1], 0))).ravel()
    theta, hessian = _minimise_loss(model, start)
    return NullModel(model, theta, hessian, task.expected(model.scores(theta[None], model.X)[0]))


def compute_leverages(null: NullModel) -> np.ndarray:
    """Return the diagonal of the hat matrix of a least-squares null model."""
    X, inverse = null.model.X, np.linalg.inv(null.hessian)
    return np.concatenate([np.vecdot(X[rows] @ inverse, X[rows]) for rows in blocks(len(X))]) / len(X)


def standardise_columns(features: np.ndarray) -> np.ndarray:
    """Centre and scale each column. One that is constant up to rounding becomes zero."""
    deviations = features.std(0)
    return (features - features.mean(0)) / np.where(deviations > 1e-9 * abs(features).max(0), deviations, np.inf)


def _prepend_features(features: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.hstack([standardise_columns(features), X]) if features.size else X


def _minimise_loss(model: Linear, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run Newton's method with backtracking. Return the last point and its Hessian."""
    evaluate = lambda theta: [each[0] for each in model.evaluate(theta[None], value=True)]
    value, gradient = evaluate(theta)
    is_quadratic, hessian = model.task.kind == "numeric", model.hessian(theta)
    for _ in range(_MAX_NEWTON_STEPS):
        step = np.linalg.solve(hessian, gradient)
        if is_quadratic:
            return theta - step, hessian
        if len(model.X) * (step @ gradient) <= _MAX_DECREMENT:
            break
        while (trial := evaluate(theta - step))[0] > value:
            step /= 2
        theta, (value, gradient) = theta - step, trial
        hessian = model.hessian(theta)
    return theta, hessian

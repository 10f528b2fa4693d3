"""Losses and decisions for two classes, several classes and numbers.

Scores and targets have shape (..., outputs, rows). There is one output, except for several classes, whose targets are
one-hot.
"""

import dataclasses
from typing import Any

import numpy as np


class _Host:
    """The two functions of `jax.nn` that a loss needs, for NumPy arrays."""

    @staticmethod
    def softplus(x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0) + np.log(1 + np.exp(-abs(x)))  # log1p is slower, and losses need only absolute accuracy

    @staticmethod
    def logsumexp(x: np.ndarray, axis: int) -> np.ndarray:
        top = x.max(axis, keepdims=True)
        return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)


@dataclasses.dataclass(frozen=True)
class Task:
    """`kind` is "binary", "multiclass" or "numeric". With one output, the decision is 1 above `cutoff`."""

    kind: str
    classes: int = 2
    cutoff: float = 0.0

    @property
    def outputs(self) -> int:
        return self.classes if self.kind == "multiclass" else 1

    @property
    def steepest(self) -> float:
        """A bound on the second derivative of a row's loss in its scores."""
        return {"binary": 0.25, "multiclass": 0.5, "numeric": 1.0}[self.kind]

    def targets(self, y: np.ndarray) -> np.ndarray:
        return (np.arange(self.classes)[:, None] == y if self.kind == "multiclass" else y[None]).astype(float)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The decision for each row. That of the targets is the true label."""
        return scores.argmax(-2) if self.kind == "multiclass" else (scores[..., 0, :] > self.cutoff).view(np.int8)

    def loss(self, scores: Any, targets: Any, nn: Any = _Host) -> Any:
        """Cross-entropy, or half the squared error, of each row. With `nn=jax.nn` it is the loss that is certified."""
        if self.kind == "multiclass":
            return nn.logsumexp(scores, axis=-2) - (targets * scores).sum(-2)
        score, target = scores[..., 0, :], targets[..., 0, :]
        return (score - target) ** 2 / 2 if self.kind == "numeric" else nn.softplus(score) - target * score

    def compute_constant_loss(self, targets: np.ndarray) -> float:
        """Return the mean loss of the best prediction that ignores the features."""
        if self.kind == "numeric":
            return float(targets.var() / 2)
        frequencies = np.unique(self.decide(targets), return_counts=True)[1] / targets.shape[-1]
        return float(-frequencies @ np.log(frequencies))

    def expected(self, scores: np.ndarray) -> np.ndarray:
        """The target that the scores expect. Less the true one, it is the derivative of the loss."""
        if self.kind == "multiclass":
            weights = np.exp(scores - scores.max(-2, keepdims=True))
            return weights / weights.sum(-2, keepdims=True)
        return scores if self.kind == "numeric" else 1 / (1 + np.exp(np.minimum(-scores, 700)))

    def lead(self, scores: np.ndarray, label: int) -> np.ndarray:
        """By how much each row's scores favour `label` over the next best decision."""
        if self.kind == "multiclass":
            return scores[label] - np.delete(scores, label, 0).max(0)
        return (scores[0] - self.cutoff) * (2 * label - 1)

    def favour(self, label: int) -> np.ndarray:
        """The change of a row's scores that adds 1 to the lead of `label`."""
        return np.eye(self.classes)[:, [label]] if self.kind == "multiclass" else np.array([[2.0 * label - 1]])


def numeric_cutoff(values: np.ndarray) -> float:
    """The median, or the mean where the median is the least or the greatest value and so divides nothing."""
    median = np.median(values)
    return float(median if values.min() < median < values.max() else values.mean())

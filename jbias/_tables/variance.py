"""One-way analysis of variance of the target over the levels of a column."""

import math
from typing import NamedTuple

import numpy as np

MIN_Z_SCORE = 4.0  # a one-sided p-value of 3e-5 per column


class LevelVariance(NamedTuple):
    """Sums of squares are summed over the outputs. Only levels that occur are included.

    Attributes:
        is_present: for each level of the column, whether it occurs.
        counts: the number of rows of each level.
        means: shape (outputs, levels), relative to the overall mean.
    """

    is_present: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    between_sum: float
    total_sum: float

    @property
    def within_degrees(self) -> int:
        return int(self.counts.sum()) - len(self.counts)

    @property
    def within_variance(self) -> float:
        return max(self.total_sum - self.between_sum, 0.0) / max(self.within_degrees, 1)

    def is_significant(self, sum_of_squares: float, degrees: int) -> bool:
        """The F test against the variance within levels, by Paulson's normal approximation."""
        if min(degrees, self.within_degrees) < 1 or self.total_sum <= 0 or sum_of_squares <= 0:
            return False
        root = (sum_of_squares / degrees / max(self.within_variance, 1e-12 * self.total_sum)) ** (1 / 3)
        a, b = 2 / (9 * degrees), 2 / (9 * self.within_degrees)
        return ((1 - b) * root - (1 - a)) / math.sqrt(b * root**2 + a) > MIN_Z_SCORE


def analyse_variance(codes: np.ndarray, targets: np.ndarray) -> LevelVariance:
    """`targets` has shape (outputs, rows). Rows with a negative code are ignored; at least one must remain."""
    if (is_missing := codes < 0).any():
        codes, targets = codes[~is_missing], targets[:, ~is_missing]
    centred = targets - targets.mean(1, keepdims=True)
    counts = np.bincount(codes)
    is_present = counts > 0
    means = np.array([np.bincount(codes, output)[is_present] for output in centred]) / counts[is_present]
    between_sum = float((counts[is_present] * means**2).sum())
    return LevelVariance(is_present, counts[is_present], means, between_sum, float((centred**2).sum()))

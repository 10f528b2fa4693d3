"""Means over rows, with their standard errors."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from jbias._core.result import Result

if TYPE_CHECKING:  # `compare` must not import the table readers
    from jbias._audit.study import Study


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate(Result):
    """A mean over `rows` rows. `error` is its standard error. The mean of no rows and the error of one are NaN."""

    value: float
    error: float
    rows: int

    @property
    def clear(self) -> bool:
        """More than two standard errors from zero. Where a few rows all agree, their error of zero shows nothing."""
        return abs(self.value) > 2 * self.error and (self.error > 0 or self.rows > 5)

    def __str__(self) -> str:
        return f"{self.value:.4g} +- {self.error:.2g}"


@dataclasses.dataclass(frozen=True, repr=False)
class ByGroup(Result):
    """One measure for all the rows, the majority's and the minority's."""

    overall: Estimate
    majority: Estimate
    minority: Estimate

    def __str__(self) -> str:
        return f"overall {self.overall}, majority {self.majority}, minority {self.minority}"


def estimate_mean(values: np.ndarray, row_mask: np.ndarray, subjects: np.ndarray | None = None) -> Estimate:
    """Average the selected rows. With `subjects`, an integer per row, the standard error is cluster-robust."""
    if not len(values := values[row_mask]):
        return Estimate(math.nan, math.nan, 0)
    deviations = values - values.mean()
    if subjects is not None:
        deviations = np.bincount(np.unique(subjects[row_mask], return_inverse=True)[1], deviations)
    count = len(deviations)
    error = math.sqrt(deviations @ deviations * count / (count - 1)) / len(values) if count > 1 else math.nan
    return Estimate(float(values.mean()), error, len(values))


def by_group(values: np.ndarray, minority: np.ndarray, subjects: np.ndarray | None = None) -> ByGroup:
    masks = np.ones_like(minority), ~minority, minority
    return ByGroup(*(estimate_mean(values, mask, subjects) for mask in masks))


def get_held_out_subjects(study: "Study") -> np.ndarray | None:
    return None if study.subjects is None else study.subjects[study.held_out]


def summarise_held_out(study: "Study", values: np.ndarray) -> ByGroup:
    """Average `values`, which has one entry per held-out row, over each group."""
    return by_group(values, study.minority[study.held_out], get_held_out_subjects(study))


def percent(share: float, signed: bool = False) -> str:
    """A share as a percentage, or with `signed` a difference of shares in points."""
    if math.isnan(share):
        return "n/a"
    return f"{100 * share:+.1f}" if signed else f"{share:.2%}" if 0 < share < 0.001 else f"{share:.1%}"

"""Nonlinear features for the null model, so that a nonlinear rule of all rows is not ascribed to the group."""

import itertools
import math

import numpy as np

from jbias._audit.null_model import standardise_columns

_MAX_COLUMNS = 8
_TERMS_PER_COLUMN = 4
_MIN_ROWS_PER_TERM = 10
_MAX_ENTRIES = 2**25  # rows times terms, beyond the terms of one column


def expand_features(X: np.ndarray, is_input: np.ndarray, group: np.ndarray, sample_size: int) -> np.ndarray:
    """Return cubic splines and pairwise products of the numeric features among `is_input`, after a rank transform.

    Misspecification biases the group's score through features whose distribution differs in `group`, so those are
    expanded first. The selection ignores the labels, and therefore does not affect the level of the test.
    The effective `sample_size` limits the number of terms.
    """
    indices = np.flatnonzero(is_input & ((X != 0) & (X != 1)).any(0))
    max_terms = min(sample_size // _MIN_ROWS_PER_TERM, max(_MAX_ENTRIES // len(X), _TERMS_PER_COLUMN))
    column_count = max(
        count for count in range(_MAX_COLUMNS + 1) if count * _TERMS_PER_COLUMN + math.comb(count, 2) <= max_terms
    )
    selected = sorted(indices, key=lambda index: -_measure_imbalance(X[:, index], group))[:column_count]
    scores = [_compute_rank_logits(X[:, index]) for index in selected]
    terms = [term for score in scores for term in (score, score**2, score * score**2, abs(score) * score**2)]
    terms += [first * second for first, second in itertools.combinations(scores, 2)]
    return np.column_stack(terms) if terms else X[:, :0]


def _measure_imbalance(values: np.ndarray, group: np.ndarray) -> float:
    """Return the squared standardised differences of `group` in location and in scale, summed."""
    moments = standardise_columns(np.column_stack([values, abs(values - values.mean())]))
    return float((moments[group].mean(0) ** 2).sum())


def _compute_rank_logits(values: np.ndarray) -> np.ndarray:
    """Return the logit of each value's mid-rank, which is invariant under monotone transforms such as a logarithm."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / len(values)
    return np.log(quantiles / (1 - quantiles))[inverse]

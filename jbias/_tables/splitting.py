"""The split into training rows and held-out rows."""

import numpy as np

from jbias._tables.columns import Column

_MAX_ATTEMPTS = 20


def get_subject_codes(column: Column) -> np.ndarray:
    """Number the subjects from 0. Each row with a missing value is a subject of its own."""
    codes = column.codes.copy()
    codes[codes < 0] = len(column.levels) + np.arange(column.missing_count)
    return codes


def _draw_held_out(is_minority: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    is_held_out = np.zeros(len(is_minority), bool)
    for indices in (np.flatnonzero(~is_minority), np.flatnonzero(is_minority)):
        if len(indices) > 1:
            count = min(max(round(fraction * len(indices)), 1), len(indices) - 1)
            is_held_out[rng.choice(indices, count, replace=False)] = True
    return is_held_out


def split_rows(
    is_minority: np.ndarray, fraction: float, seed: int, subjects: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """Hold out `fraction` of each group's rows, or of the subjects with and without a row in the minority.

    Returns:
        The row indices with the training rows first, and the number of training rows.
    """
    rng = np.random.default_rng(seed)
    subjects = np.arange(len(is_minority)) if subjects is None else subjects
    has_minority_row = np.bincount(subjects, is_minority) > 0
    for _ in range(_MAX_ATTEMPTS):  # a draw of subjects can leave the majority on one side only
        is_held_out = _draw_held_out(has_minority_row, fraction, rng)[subjects]
        if np.bincount(2 * is_held_out + is_minority, minlength=4).all():
            return np.argsort(is_held_out, kind="stable"), int((~is_held_out).sum())
    minority_count, majority_count = (len(np.unique(subjects[rows])) for rows in (is_minority, ~is_minority))
    raise ValueError(
        f"--subject leaves {minority_count:,} subject(s) in the minority and {majority_count:,} in the majority, too "
        "few to put both groups in the training rows and in the held-out rows."
    )

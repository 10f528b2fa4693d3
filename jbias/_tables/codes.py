"""Detection of integer columns that contain nominal codes, such as occupations or postal codes."""

import math
import re
from typing import Literal

import numpy as np

from jbias._tables.columns import Column
from jbias._tables.strings import tokenise_name
from jbias._tables.variance import analyse_variance

Scale = Literal["quantity", "code", "either"]

# Name patterns match the output of `tokenise_name`.
_STANDARD_CODE_NAME = re.compile(r"(.* )?(zip ?(code)?|post(al)? ?code|code postal|postal|plz|fips|naics|isco|icd)")
_CODE_NAME = re.compile(r"(?!.* of )(.* )?(code|id)")
_NOMINAL_NAME = re.compile(
    r"(.* )?(type|category|occupation|industry|sector|region|state|county|district|country|race|ethnicity|religion"
    r"|language|status|department|branch|diagnosis)"
)
_MIN_ROWS_PER_LEVEL = 4
_MAX_SPARSE_LEVELS = 30
_MAX_LACK_OF_FIT_LEVELS = 12
_MIN_EXPLAINED_FRACTION = 0.01


def infer_scale(column: Column, targets: np.ndarray, is_tested_for_equality: bool) -> Scale:
    """Classify a numeric column from the training rows.

    Args:
        column: restricted to the training rows.
        targets: shape (outputs, rows).
        is_tested_for_equality: whether a --minority condition applies = or != to the column.
    """
    level_count, tokens = len(column.levels), tokenise_name(column.name)
    if level_count < 3 or not column.is_integer or abs(column.levels).max() > 2**53:
        return "quantity"
    if _STANDARD_CODE_NAME.fullmatch(tokens) or _CODE_NAME.fullmatch(tokens):
        return "code"
    counts = np.bincount(column.codes + 1)[1:]
    if counts.sum() < _MIN_ROWS_PER_LEVEL * level_count:
        return "quantity"
    steps = np.diff(column.levels).astype(np.int64)
    is_sparse = steps.sum() > 5 * level_count * np.gcd.reduce(steps)
    is_zero_inflated = column.levels[counts.argmax()] == 0 and 2 * counts.max() > counts.sum()  # an amount or a count
    if column.padded_width >= 4 and column.levels[-1] >= 10 ** (column.padded_width - 2):
        return "code"
    if is_tested_for_equality and is_sparse and not is_zero_inflated:
        return "code"
    if is_zero_inflated and level_count > _MAX_LACK_OF_FIT_LEVELS:
        return "quantity"
    is_nominal = is_sparse or is_tested_for_equality or column.padded_width > 0
    if (is_nominal and level_count <= _MAX_SPARSE_LEVELS) or _NOMINAL_NAME.fullmatch(tokens):
        return "either"
    return "either" if _has_nominal_effect(column, targets) else "quantity"


def _has_nominal_effect(column: Column, targets: np.ndarray) -> bool:
    """Whether the mean target is nonlinear in a few levels, or is unrelated between adjacent levels of many."""
    variance = analyse_variance(column.codes, targets)
    counts, level_count, noise = variance.counts, len(variance.counts), variance.within_variance
    if level_count <= _MAX_LACK_OF_FIT_LEVELS:
        centred = column.levels - np.average(column.levels, weights=counts)
        linear_sum = ((variance.means @ (counts * centred)) ** 2).sum() / (counts @ centred**2)
        sum_of_squares, degrees = variance.between_sum - linear_sum, level_count - 2
    else:
        sum_of_squares, degrees = variance.between_sum, level_count - 1
        # Von Neumann's statistic. Less the noise, it is about the between-level sum for codes and 0 for a smooth trend.
        weights = 1 / (1 / counts[1:] + 1 / counts[:-1])
        roughness = (weights * np.diff(variance.means) ** 2).sum() - degrees * noise
        if roughness < max(0.5 * (sum_of_squares - degrees * noise), 3 * math.sqrt(3 * degrees) * noise):
            return False
    is_large = sum_of_squares - degrees * noise >= _MIN_EXPLAINED_FRACTION * variance.total_sum
    return bool(is_large) and variance.is_significant(sum_of_squares, degrees)

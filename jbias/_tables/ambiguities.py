"""Checks that stop an audit when two readings of the table give different answers."""

import re
import shlex
from collections.abc import Sequence

import numpy as np

from jbias._tables import identifiers
from jbias._tables.columns import Column, Table
from jbias._tables.number_parsing import is_unitless_number
from jbias._tables.strings import format_number
from jbias._tables.type_inference import INTERVAL, PLACEHOLDER
from jbias._tables.variance import analyse_variance

LEAK_THRESHOLD = 0.95  # balanced accuracy or R^2 of one column alone
_SUSPICION_THRESHOLD = 0.8  # beside a leak, such columns are named too: together they often leak as well
_MIN_BASELINE_ERRORS = 10
_MAX_BIN_COUNT = 64
_MIN_DESIGN_EFFECT = 1.1
_MIN_CLUSTER_COUNT = 20  # for an ID that does not name people
_MIN_CLUSTER_CORRELATION = 0.1
_LOOKUP_ID_NAME = re.compile(r"type|category|class|status|occupation|region|state|country|source|code", re.IGNORECASE)


def _format_flag(flag: str, value: str) -> str:
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value) if value.isprintable() else repr(value)}"


def check_target_placeholder(target: Column, table: Table) -> None:
    """Reject a target in which one value, such as '-' or -999, could be either a class or a missing value."""
    placeholder = next((text for text in _find_placeholders(target) if text not in table.options.not_missing), None)
    if target.placeholders:
        raise ValueError(
            f"the numeric target {target.name!r} contains {target.placeholders[0]!r}, which could mean zero or a "
            f"missing value. Pass {_format_flag('--missing', target.placeholders[0])} to exclude those rows, or "
            "replace it by a number."
        )
    if placeholder is not None:
        rows = np.flatnonzero(target.codes == target.labels.index(placeholder))
        # A number can be a real value in other columns.
        marker = f"{target.name}={placeholder}" if is_unitless_number(placeholder) else placeholder
        raise ValueError(
            f"the target {target.name!r} is {placeholder!r} in {len(rows):,} row(s) (first: "
            f"{table.describe_row(rows[0])}), which could be a placeholder. Pass "
            f"{_format_flag('--missing', marker)} to exclude those rows, or "
            f"{_format_flag('--not-missing', placeholder)} if it is a real value."
        )


def _find_placeholders(target: Column) -> list[str]:
    if len(target.levels) < 3:
        return []
    if target.is_numeric:
        (lowest, second), (penultimate, highest) = target.levels[:2], target.levels[-2:]
        candidates = [lowest] if lowest < 0 <= second else []
        candidates += [highest] if highest - penultimate > 2 * (penultimate - lowest) else []
        pattern = r"-9+[789]|-9|9*[789]" if len(target.levels) <= 10 else r"-?99+"
        return [text for value in candidates if re.fullmatch(pattern, text := format_number(value))]
    labels = target.labels
    words = [label for label in labels if not is_unitless_number(label) and not INTERVAL.fullmatch(label)]
    if len(words) == 1:
        return words
    return [word for word in words if PLACEHOLDER.fullmatch(word) and not (word == "-" and "+" in words)]


def check_repeated_subjects(
    columns: Sequence[Column], row_indices: np.ndarray, targets: np.ndarray, labels: np.ndarray
) -> None:
    """Reject a table in which an identifier repeats and the rows that share it have correlated targets."""
    if len(labels) - np.bincount(labels).max() < _MIN_BASELINE_ERRORS:
        return  # the F test does not hold its level with so few rows of the rarer classes
    for column in columns:
        if len(column.levels) < identifiers.MIN_IDENTIFIER_LEVELS:
            continue
        codes = column.codes[row_indices]
        counts = np.bincount(codes + 1)[1:]
        if counts[counts > 1].sum() < 0.1 * len(codes) or (min_correlation := _get_min_correlation(column)) is None:
            continue
        variance = analyse_variance(codes, targets)
        degrees, row_count = len(variance.counts) - 1, variance.counts.sum()
        if not variance.is_significant(variance.between_sum, degrees):
            continue
        weighted_size = (variance.counts**2).sum() / row_count
        between_variance = (variance.between_sum - degrees * variance.within_variance) / (row_count - weighted_size)
        correlation = between_variance / (between_variance + variance.within_variance)
        if correlation >= min_correlation and 1 + (weighted_size - 1) * correlation >= _MIN_DESIGN_EFFECT:
            raise ValueError(
                f"column {column.name!r} has {degrees + 1:,} distinct values in {row_count:,} rows, and rows with the "
                f"same value have correlated targets (intraclass correlation {correlation:.2f}). If it identifies "
                "subjects, a random split puts each of them in both the training and the held-out rows. Pass "
                f"{_format_flag('--subject', column.name)} to split by subject, or --independent-rows if the rows "
                "are independent."
            )


def _get_min_correlation(column: Column) -> float | None:
    """Return the intraclass correlation at which the column stops the audit, or None if it is not an identifier."""
    if identifiers.is_subject_id(column):
        return 0.0
    if identifiers.is_personal(column):
        return None if identifiers.is_name_part(column) else _MIN_CLUSTER_CORRELATION
    is_id = identifiers.has_id_name(column) and not _LOOKUP_ID_NAME.search(column.name)
    return _MIN_CLUSTER_CORRELATION if is_id and len(column.levels) >= _MIN_CLUSTER_COUNT else None


def check_leakage(columns: Sequence[Column], labels: np.ndarray, values: np.ndarray | None, target_name: str) -> None:
    """Reject columns that alone nearly determine the target.

    Args:
        columns: the features, restricted to independent training rows. Dates are numbers.
        labels: the class or the decision of each of those rows.
        values: the target of each, if it is numeric.
        target_name: for the message.
    """
    describe = lambda column, threshold: _describe_leak(column, labels, values, threshold)
    leaks = [(column, score) for column in columns if (score := describe(column, LEAK_THRESHOLD))]
    if not leaks:
        return
    format_flags = lambda flag: " ".join(_format_flag(flag, column.name) for column, _ in leaks)
    subject_hint = "".join(
        f" If {column.name!r} identifies subjects, pass {_format_flag('--subject', column.name)}."
        for column, _ in leaks
        if _MIN_CLUSTER_COUNT <= len(column.levels) <= len(column.codes) / 2
        and not (column.missing_count or column.unit)
        and (column.is_integer or not column.is_numeric)
    )
    others = [column for column in columns if column not in dict(leaks)]
    suspects = " ".join(
        _format_flag("--exclude", column.name) for column in others if describe(column, _SUSPICION_THRESHOLD)
    )
    suspect_hint = f" Other strong predictors may leak the target in combination: check {suspects}." * bool(suspects)
    raise ValueError(
        f"the target {target_name!r} is nearly determined by one column alone: "
        f"{', '.join(f'{column.name!r} ({score})' for column, score in leaks)}. If such a column is derived from the "
        f"target or recorded after it, pass {format_flags('--exclude')}. If it is known when the decision is made, "
        f"pass {format_flags('--allow-leak')}.{subject_hint}{suspect_hint}"
    )


def _describe_leak(column: Column, labels: np.ndarray, values: np.ndarray | None, threshold: float) -> str | None:
    """Predict the target by leave-one-out from the levels, from quantile bins of numbers, and from missingness."""
    partitions = [column.codes + 1]
    bin_count = min(_MAX_BIN_COUNT, len(labels) // 4)
    if column.is_numeric and len(column.levels) > bin_count:
        counts = np.bincount(column.codes + 1)[1:]
        bins = ((np.cumsum(counts) - counts / 2) * bin_count / counts.sum()).astype(int)
        partitions = [np.append(bins + 1, 0)[column.codes], *partitions[: 2 * len(counts) <= len(labels)]]
    if column.missing_count:
        partitions.append((column.codes < 0).astype(int))
    for bins in partitions:
        if values is not None and (r_squared := _compute_r_squared(bins, values)) >= threshold:
            return f"R^2 {r_squared:.3f}"
        if score := _describe_classification_leak(bins, labels, threshold):
            return score
    return None


def _compute_r_squared(bins: np.ndarray, values: np.ndarray) -> float:
    centred = values - values.mean()
    if len(values) < 2 * _MIN_BASELINE_ERRORS or not centred.any():
        return 0.0
    predictions = (np.bincount(bins, centred)[bins] - centred) / np.maximum(np.bincount(bins)[bins] - 1, 1)
    return float(1 - ((predictions - centred) ** 2).sum() / (centred**2).sum())


def _describe_classification_leak(bins: np.ndarray, labels: np.ndarray, threshold: float) -> str | None:
    class_counts = np.bincount(labels)
    class_count, baseline_errors = len(class_counts), len(labels) - class_counts.max()
    if baseline_errors < _MIN_BASELINE_ERRORS:
        return None
    counts = np.bincount(bins * class_count + labels, minlength=(bins.max() + 1) * class_count).reshape(-1, class_count)
    tie_break = 1e-9 * (np.arange(class_count) == class_counts.argmax())

    def count_correct(weights: np.ndarray) -> np.ndarray:
        """For each class, the rows that the weighted vote of the other rows in their bin assigns to it."""
        votes = counts * weights + tie_break
        runner_up, winner = np.sort(votes, 1)[:, -2:].T
        best_other = np.where(votes == winner[:, None], runner_up[:, None], winner[:, None])
        return (counts * (votes - weights > best_other)).sum(0)

    error_count = len(labels) - count_correct(np.ones(class_count)).sum()
    if error_count <= 2 * (1 - threshold) * baseline_errors:  # the same criterion, for two classes of equal size
        return f"accuracy {1 - error_count / len(labels):.1%}"
    recalls = count_correct(1 / np.maximum(class_counts, 1))[class_counts > 0] / class_counts[class_counts > 0]
    return f"balanced accuracy {recalls.mean():.1%}" if recalls.mean() >= threshold else None

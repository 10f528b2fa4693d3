"""Encoding of columns as features. Every statistic comes from the training rows, which are the first rows."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jbias._core.escaping import escape_unprintable
from jbias._core.result import Result
from jbias._tables.codes import Scale
from jbias._tables.columns import Column
from jbias._tables.date_parsing import is_date_column, parse_compact_dates, parse_dates
from jbias._tables.identifiers import find_identifier_reason, is_personal, is_subject_id
from jbias._tables.limits import check_model_size
from jbias._tables.strings import format_list, format_number
from jbias._tables.type_inference import make_numeric_column

MAX_LEVELS = 100
DATE_UNIT = "days since 1970"


@dataclasses.dataclass(frozen=True, repr=False)
class Treatment(Result):
    """How one column was used. `role` is "target", "number", "categories", "number and categories" or "left out"."""

    column: str
    role: str
    detail: str
    missing: int = 0

    def __str__(self) -> str:
        return escape_unprintable(f"{self.column}: {self.role} ({self.detail})")


class FeatureBlock(NamedTuple):
    """The features of one column: `numbers`, if any, at offset 0, and a one at each non-negative `one_hot_offsets`."""

    treatment: Treatment
    names: Sequence[str] = ()
    numbers: np.ndarray | None = None
    one_hot_offsets: np.ndarray | None = None


def make_empty_block(column: Column, reason: str) -> FeatureBlock:
    return FeatureBlock(Treatment(column.name, "left out", reason, column.missing_count))


def convert_dates(column: Column, date_order: str | None) -> Column:
    """Return a column of dates as numbers, and any other column unchanged."""
    if column.is_numeric:
        days = parse_compact_dates(column.levels)
    elif column.is_declared_categorical or not is_date_column(column.labels):
        days = None
    else:
        days = parse_dates(column.name, column.labels, date_order)
    if days is None:
        return column
    return dataclasses.replace(make_numeric_column(column.name, np.append(days, np.nan)[column.codes]), unit=DATE_UNIT)


def encode_column(column: Column, training_count: int, scale: Scale) -> FeatureBlock:
    """`scale` applies to a numeric column."""
    if np.ptp(column.codes[:training_count]) == 0:
        return make_empty_block(column, f"{'empty' if column.codes[0] < 0 else 'constant'} in the training rows")
    if not column.is_numeric:
        return _encode_categories(column, training_count)
    if scale == "quantity":
        return _encode_numbers(column, training_count)
    categories = _encode_categories(column, training_count)
    if scale == "code":
        detail = f"integer codes; {categories.treatment.detail}"
        return categories._replace(treatment=dataclasses.replace(categories.treatment, detail=detail))
    # The linear model then contains both readings, and the ridge selects between them.
    detail = f"quantities or codes: standardised, and {categories.treatment.detail}"
    offsets = np.asarray(categories.one_hot_offsets)
    return FeatureBlock(
        Treatment(column.name, "number and categories", detail, column.missing_count),
        [column.name, *categories.names],
        _encode_numbers(column, training_count).numbers,
        np.where(offsets < 0, -1, offsets + 1),
    )


def _encode_numbers(column: Column, training_count: int) -> FeatureBlock:
    values, is_missing = column.numbers, column.codes < 0
    names, offsets = [column.name], None
    unit = f"dates, as {DATE_UNIT}, " if column.unit == DATE_UNIT else f"in {column.unit}, " * bool(column.unit)
    detail = f"{unit}standardised"
    if column.placeholders:
        detail += f"; {format_list(column.placeholders)} read as missing"
    if is_missing.any():
        values[is_missing] = median = np.nanmedian(values[:training_count])
        detail += f"; missing cells imputed with the training median, {format_number(median)}"
    if is_missing[:training_count].any():
        names, offsets = [*names, f"{column.name} is missing"], np.where(is_missing, 1, -1)
        detail += ", and flagged"
    training_values = values[:training_count]
    numbers = (values - training_values.mean()) / (training_values.std() if np.ptp(training_values) else np.inf)
    return FeatureBlock(Treatment(column.name, "number", detail, column.missing_count), names, numbers, offsets)


def _encode_categories(column: Column, training_count: int) -> FeatureBlock:
    labels, codes = ["missing", *column.labels], column.codes + 1
    if is_personal(column) or is_subject_id(column):  # named in --feature
        labels[1:] = [f"#{number}" for number in range(1, len(labels))]
    if len(column.markers) > 1 and column.marker_codes is not None:  # 'NA' beside empty cells can be a value
        codes = np.where(column.marker_codes < (column.markers[0] == ""), codes, len(labels) + column.marker_codes)
        labels += column.markers
    counts = np.bincount(codes[:training_count], minlength=len(labels))
    seen_codes = np.flatnonzero(counts)
    kept_codes = np.sort(seen_codes[np.argsort(-counts[seen_codes], kind="stable")[:MAX_LEVELS]])
    pooled_count = len(seen_codes) - len(kept_codes)
    offsets = np.full(len(labels), len(kept_codes) if pooled_count else -1)
    offsets[kept_codes] = np.arange(len(kept_codes))
    details = [f"{len(kept_codes)} one-hot features"]
    details += [f"one more for the {pooled_count:,} rarest values together"] if pooled_count else []
    details += ["missing is a category of its own"] if counts[0] else []
    if unseen_count := int((counts[codes] == 0).sum()):
        category = "rare" if pooled_count else "none"
        details.append(f"{unseen_count:,} held-out row(s) with a value new to training count as {category}")
    names = [f"{column.name} is {label}" for label in [labels[code] for code in kept_codes] + ["rare"][:pooled_count]]
    treatment = Treatment(column.name, "categories", "; ".join(details), column.missing_count)
    return FeatureBlock(treatment, names, None, offsets[codes])


def bound_feature_count(sample: Column) -> int:
    """Estimate from below how many features a column makes, given its first rows."""
    if len(sample.levels) < 2 or sample.invalid_cell or find_identifier_reason(sample):
        return 0
    if sample.is_numeric or is_date_column(sample.labels):
        return 1
    # A level with three rows almost surely has one among the training rows.
    return min(int((np.bincount(sample.codes + 1) >= 3).sum()), MAX_LEVELS)


def build_design_matrix(blocks: Collection[FeatureBlock], row_count: int, output_count: int) -> np.ndarray:
    """Concatenate the blocks, and append a column of ones."""
    feature_counts = {block.treatment.column: len(block.names) for block in blocks}
    if not any(feature_counts.values()):
        reasons = "; ".join(f"{block.treatment.column!r}: {block.treatment.detail}" for block in blocks)
        raise ValueError(f"no column is left to predict from ({reasons[:300]}). Name some with --feature.")
    check_model_size(row_count, feature_counts, output_count)
    X, start = np.zeros((row_count, sum(feature_counts.values()) + 1)), 0
    for block in blocks:
        if block.numbers is not None:
            X[:, start] = block.numbers
        if (offsets := block.one_hot_offsets) is not None:
            X[offsets >= 0, start + offsets[offsets >= 0]] = 1
        start += len(block.names)
    X[:, -1] = 1
    return X

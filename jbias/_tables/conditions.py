"""Conditions such as 'sex=Female' and 'age>=65', which select the minority."""

import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbias._tables.columns import Column, Table, find_column_indices, get_column_index
from jbias._tables.date_parsing import is_date, is_date_column, parse_dates
from jbias._tables.identifiers import describe_levels, is_personal
from jbias._tables.number_parsing import parse_number
from jbias._tables.strings import format_suggestion, make_category_key, normalise_text

_OPERATOR = re.compile(r"==|!=|<=|>=|=|<|>")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_VERBS = {
    "=": ("is", "is not"),
    "!=": ("is not", "is"),
    "<": ("<", ">="),
    "<=": ("<=", ">"),
    ">": (">", "<="),
    ">=": (">=", "<"),
}


class Condition(NamedTuple):
    description: str
    negated_description: str
    column: Column
    is_met: np.ndarray
    is_undefined: np.ndarray  # the cell is missing
    tests_equality: bool  # with a value that is not missing
    notes: Sequence[str] = ()


def split_condition(text: str, names: Sequence[str]) -> tuple[int, str, str]:
    """Return the column index, the operator and the value.

    Names and values may contain operators ('income=>50K'), so the split is at the first one after a column name.
    """
    if not (matches := list(_OPERATOR.finditer(text))):
        raise ValueError(
            f"--minority {text!r} is not a condition. Write a column, one of = != < <= > >=, and a value, such as "
            "'sex=Female' or 'age>=65'. In a shell, quote it."
        )
    match = next((match for match in matches if find_column_indices(names, text[: match.start()])), matches[0])
    index = get_column_index(names, text[: match.start()].strip(), "--minority")
    return index, match[0].replace("==", "="), normalise_text(text[match.end() :])


def evaluate_condition(text: str, table: Table) -> Condition:
    index, symbol, value = split_condition(text, table.names)
    column = table.validate_column(table.columns[index])
    is_undefined, tests_equality, notes = column.codes < 0, False, []
    if symbol in _COMPARISONS:
        is_met = _COMPARISONS[symbol](*_get_comparison_operands(text, value, column, table))
    elif _selects_all_missing(value, column, table):
        is_met, is_undefined = is_undefined == (symbol == "="), np.zeros_like(is_undefined)
    else:
        choices = [value] if value in column.labels else [part.strip() for part in value.split("|")]
        markers = [column.markers.index(choice) for choice in choices if choice and choice in column.markers]
        codes = [
            _get_level_code(text, choice, column) for choice in choices if not choice or choice not in column.markers
        ]
        is_equal = np.isin(column.codes, codes)
        if markers and column.marker_codes is not None:  # 'NA' can be a value, such as North America
            is_equal |= np.isin(column.marker_codes, markers)
            if other_count := int((is_undefined & ~is_equal).sum()):
                notes.append(
                    f"{other_count:,} row(s) in which {column.name!r} is empty or has another missing-value marker "
                    f"count as not equal to {value!r}. The value '?' selects all missing cells."
                )
            is_undefined = np.zeros_like(is_undefined)
        is_met, tests_equality = (is_equal == (symbol == "=")) & ~is_undefined, True
    description, negated_description = (f"{column.name} {verb} {value or 'missing'}" for verb in _VERBS[symbol])
    return Condition(description, negated_description, column, is_met, is_undefined, tests_equality, notes)


def _selects_all_missing(value: str, column: Column, table: Table) -> bool:
    """'' and '?' always do. Any other marker does if the column has no cell with that spelling."""
    is_marker = value in table.options.specialise_to_column(column.name).missing_markers
    return is_marker and (value in ("", "?") or value not in column.markers)


def _get_comparison_operands(text: str, value: str, column: Column, table: Table) -> tuple[np.ndarray, float]:
    if column.is_numeric:
        return column.numbers, _parse_condition_number(text, value)
    if not is_date_column(column.labels):
        raise ValueError(
            f"--minority {text!r} is an order comparison, but {column.name!r} contains categories: "
            f"{describe_levels(column)}. Use = or !=, with | between several values."
        )
    if not (re.match(r"\d{4}", value) and is_date(value)):
        raise ValueError(f"--minority {text!r} needs a date such as 2024-12-31, but has {value!r}.")
    days = parse_dates(column.name, column.labels, table.options.date_order)
    return np.append(days, np.nan)[column.codes], parse_dates(column.name, [value], None)[0]


def _parse_condition_number(text: str, value: str) -> float:
    if math.isnan(number := parse_number(value)):
        raise ValueError(f"--minority {text!r} needs a number, such as 65 or 2.5, but has {value!r}.")
    return number


def _get_level_code(text: str, choice: str, column: Column) -> int:
    levels = column.levels.tolist()
    level = _parse_condition_number(text, choice) if column.is_numeric else choice
    if not column.is_numeric and level not in levels:
        key = make_category_key(choice)
        matches = [other for other in levels if make_category_key(other) == key]
        level = matches[0] if len(matches) == 1 else level
    if level not in levels:
        suggestion = "" if is_personal(column) else format_suggestion(choice, column.labels[:1000])
        has_second_condition = bool(re.search(r".[=<>]\D|, | and |&", choice))
        raise ValueError(
            f"--minority {text!r}: no row has {choice!r} in {column.name!r}. {suggestion}Its values are "
            f"{describe_levels(column)}." + " Give each condition a --minority of its own." * has_second_condition
        )
    return levels.index(level)

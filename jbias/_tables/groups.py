"""Selection of the minority, by conditions or by a mask."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jbias._core.alignment import align_rows, is_pandas
from jbias._losses.groups import checked_mask
from jbias._tables.columns import Column, Table
from jbias._tables.conditions import Condition, evaluate_condition
from jbias._tables.strings import format_list


class GroupSelection(NamedTuple):
    """The masks have one entry per element of `row_indices`.

    Attributes:
        row_indices: the rows of the table that have a target and a defined group.
        has_attribute: the rows that meet the conditions on columns other than the target. None if there are none.
        attribute_names: descriptions of the rows with and without the attribute.
        conditions: empty for a mask.
    """

    row_indices: np.ndarray
    is_minority: np.ndarray
    has_attribute: np.ndarray | None
    name: str
    attribute_names: tuple[str, str]
    conditions: Sequence[Condition]
    notes: list[str]


def get_condition_strings(minority: Any) -> list[str]:
    """Return the conditions in the `minority` argument, or an empty list if it is a mask."""
    if isinstance(minority, Mapping):
        raise TypeError(
            f"minority must be one group, but is a {type(minority).__name__} with the keys "
            f"{format_list([str(key) for key in minority])}. Pass one Boolean mask, or conditions such as "
            "'sex=Female', and call audit once per group."
        )
    if isinstance(minority, str):
        return [minority]
    is_string_list = isinstance(minority, list | tuple) and all(isinstance(item, str) for item in minority)
    return list(minority) if is_string_list else []


def select_group(table: Table, target: Column, minority: Any, drop_missing: bool) -> GroupSelection:
    is_used, notes = target.codes >= 0, []
    if not is_used.any():
        raise ValueError(f"the target {target.name!r} is missing in every row. Choose another --target.")
    if not is_used.all():
        first_row = table.describe_row(is_used.argmin())
        notes.append(f"{target.missing_count:,} row(s) with no target were left out, from {first_row}.")
    if not (condition_strings := get_condition_strings(minority)):
        mask = _check_group_sizes(_align_mask(minority, table)[is_used], "as given")
        names = "the row is marked", "the row is not marked"
        return GroupSelection(np.flatnonzero(is_used), mask, mask, "the marked rows", names, (), notes)
    conditions = [evaluate_condition(text, table) for text in condition_strings]
    for condition in conditions:
        notes += condition.notes
        if (is_undefined := condition.is_undefined & is_used).any():
            count, first_row = is_undefined.sum(), table.describe_row(is_undefined.argmax())
            if not drop_missing:
                marker = next((marker for marker in condition.column.markers if marker.isalpha()), None)
                raise ValueError(
                    f"--minority cannot place {count:,} row(s) (first: {first_row}): column {condition.column.name!r} "
                    "is missing in them. Pass --drop-missing to exclude them"
                    + (f", or --not-missing {marker} if {marker!r} is a real value." if marker else ".")
                )
            notes.append(f"{count:,} row(s) with no {condition.column.name!r} were left out, from {first_row}.")
            is_used &= ~is_undefined
    describe_all = lambda subset: " and ".join(condition.description for condition in subset)
    evaluate_all = lambda subset: np.all([condition.is_met[is_used] for condition in subset], 0)
    attribute = [condition for condition in conditions if condition.column is not target]
    negation = attribute[0].negated_description if len(attribute) == 1 else f"not ({describe_all(attribute)})"
    return GroupSelection(
        np.flatnonzero(is_used),
        _check_group_sizes(evaluate_all(conditions), repr(describe_all(conditions))),
        evaluate_all(attribute) if attribute else None,
        describe_all(conditions),
        (describe_all(attribute), negation),
        conditions,
        notes,
    )


def _align_mask(minority: Any, table: Table) -> np.ndarray:
    """Return the mask in the row order of the table. A Series is matched by index."""
    row_count = len(table.row_numbers)
    if is_pandas(minority):
        import pandas as pd

        if table.pandas_index is not None:
            minority = align_rows(table=pd.DataFrame(index=table.pandas_index), minority=minority)[1]
        elif not minority.index.equals(pd.RangeIndex(len(minority))):
            raise ValueError(
                "minority has an index other than 0, 1, 2, ..., but the file has no index to align it with. Pass the "
                "DataFrame instead of the path, or minority.to_numpy() to match the rows by position."
            )
    if len(mask := checked_mask(minority)) != row_count:
        raise ValueError(f"minority has {len(mask):,} labels, but the table has {row_count:,} rows.")
    return mask


def _check_group_sizes(mask: np.ndarray, name: str) -> np.ndarray:
    if not 2 <= mask.sum() <= len(mask) - 2:
        count = "no row" if not mask.any() else "every row" if mask.all() else f"{mask.sum():,} of {len(mask):,} rows"
        raise ValueError(
            f"--minority {name} matches {count}. The minority and the majority each need a training row and a "
            "held-out row."
        )
    return mask

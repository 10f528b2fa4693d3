"""A table as named, dictionary-encoded columns, independent of its file format."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jbias._tables.options import ReadOptions
from jbias._tables.strings import format_list, format_number, format_suggestion, normalise_text


class InvalidCell(NamedTuple):
    """A cell that prevents a numeric column from being read. `remedy` completes the error message."""

    row_index: int
    text: str
    remedy: str


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """Row i contains `levels[codes[i]]`, or is missing if its code is -1. The levels are sorted floats or strings.

    Attributes:
        invalid_cell: reported only if the column is used.
        is_declared_categorical: by the user or by the dtype.
        spelling_variants: other spellings of the levels, which were merged into them.
        markers: the distinct missing-value markers of a string column, the empty string included.
        marker_codes: for each row, its index in `markers`, or -1. None if there are no markers.
        placeholders: strings such as '-' in a numeric column, which were read as missing.
        unit: the currency or unit that was removed from the numbers.
        padded_width: the number of digits, if integers were written with leading zeros, and otherwise 0.
    """

    name: str
    levels: np.ndarray
    codes: np.ndarray
    invalid_cell: InvalidCell | None = None
    is_declared_categorical: bool = False
    spelling_variants: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    marker_codes: np.ndarray | None = None
    placeholders: tuple[str, ...] = ()
    unit: str = ""
    padded_width: int = 0

    @property
    def is_numeric(self) -> bool:
        return self.levels.dtype.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.is_numeric and bool((self.levels == np.round(self.levels)).all())

    @property
    def missing_count(self) -> int:
        return int((self.codes < 0).sum())

    @property
    def numbers(self) -> np.ndarray:
        return np.append(self.levels, np.nan)[self.codes]

    @property
    def labels(self) -> list[str]:
        """The levels as strings."""
        if not self.is_numeric:
            return self.levels.tolist()
        return [format_number(level).zfill(self.padded_width) for level in self.levels]

    def take_rows(self, row_indices: np.ndarray | slice) -> "Column":
        """Select rows, and drop the levels that they do not contain."""
        codes = self.codes[row_indices]
        is_used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        return dataclasses.replace(
            self,
            levels=self.levels[is_used],
            codes=np.append(np.cumsum(is_used) - 1, -1)[codes],
            invalid_cell=None,
            marker_codes=None if self.marker_codes is None else self.marker_codes[row_indices],
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """The result of `read_table`.

    Attributes:
        columns: in file order. One that the selection did not require has no rows.
        row_numbers: for messages: the line in a text file or the row in a sheet from 1, and otherwise the row from 0.
        row_unit: "line" or "row".
        pandas_index: of a DataFrame, or stored in a file. None if the rows have only positions.
    """

    columns: list[Column]
    row_numbers: np.ndarray
    row_unit: str
    notes: tuple[str, ...]
    options: ReadOptions
    pandas_index: Any = None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def describe_row(self, row_index: int | np.integer) -> str:
        return f"{self.row_unit} {self.row_numbers[row_index]}"

    def get_column(self, name: Any, flag: str) -> Column:
        return self.columns[get_column_index(self.names, name, flag)]

    def get_columns(self, names: Sequence[Any], flag: str) -> list[Column]:
        return [self.columns[index] for index in get_column_indices(self.names, names, flag)]

    def validate_column(self, column: Column) -> Column:
        """Reject a numeric column with an invalid cell: reading it as categories would change the model."""
        if cell := column.invalid_cell:
            raise ValueError(
                f"column {column.name!r} looks like numbers, but {self.describe_row(cell.row_index)} contains "
                f"{cell.text[:60]!r}{cell.remedy}"
            )
        return column


def find_column_indices(names: Sequence[str], name: Any) -> list[int]:
    """Match exactly, then as a column number, then ignoring case. Duplicates 'a#1' and 'a#2' both match 'a'."""
    name = normalise_text(str(name))
    for candidate in (name, f"column {name}"):
        if candidate in names:
            return [names.index(candidate)]
    keys = [other.casefold() for other in names]
    if name.casefold() in keys:
        return [keys.index(name.casefold())]
    return [index for index, key in enumerate(keys) if "#" in key and key.rpartition("#")[0] == name.casefold()]


def get_column_indices(names: Sequence[str], requested_names: Sequence[Any], flag: str) -> list[int]:
    indices = []
    for name in requested_names:
        if not (matches := find_column_indices(names, name)):
            hint = _format_lookup_hint(names, str(name))
            raise ValueError(f"{flag} names the column {str(name)!r}, which the table does not have. {hint}")
        indices += matches
    return indices


def get_column_index(names: Sequence[str], name: Any, flag: str) -> int:
    if len(indices := get_column_indices(names, [name], flag)) > 1:
        raise ValueError(
            f"{flag} names the column {str(name)!r}, but {len(indices)} columns have that name. Use one of "
            f"{format_list([names[index] for index in indices])}."
        )
    return indices[0]


def _format_lookup_hint(names: Sequence[str], name: str) -> str:
    if names[-1] == f"column {len(names)}" and names[0] == "column 1":
        return (
            f"The file was read as having no header, so its columns are numbered from 1 to {len(names)}. Use a number, "
            "name the columns with --names, or pass --header."
        )
    hint = f"{format_suggestion(name, names)}The columns are {format_list(names, 30)}."
    return hint + " If the first row is data, pass --no-header." * name.isdigit()

"""The options of the table reader."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

DEFAULT_MISSING_MARKERS = (
    *("?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The arguments of `jbias.audit` that control parsing. Those that are None are inferred from the data."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    header: bool | None = None
    names: Sequence[str] = ()
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    categorical: Sequence[Any] = ()

    def __post_init__(self) -> None:
        for flag, value in (("--decimal", self.decimal), ("--thousands", self.thousands)):
            if value not in (None, ".", ","):
                raise ValueError(f"{flag} must be '.' or ',', but is {value!r}.")
        if self.decimal and self.decimal == self.thousands:
            raise ValueError(f"--decimal and --thousands must differ, but both are {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"--date-order must be 'dmy', 'mdy' or 'ymd', but is {self.date_order!r}.")
        if conflicts := set(self.missing) & set(self.not_missing):
            raise ValueError(f"{min(conflicts)!r} is given to both --missing and --not-missing. Remove one.")

    def specialise_to_column(self, name: str) -> "ReadOptions":
        """Return the options for one column: `missing=["age=99"]` makes 99 a marker in the column 'age' only."""
        prefix = f"{name}="
        markers = [entry[len(prefix) :] for entry in self.missing if entry[: len(prefix)].lower() == prefix.lower()]
        return dataclasses.replace(self, missing=[*self.missing, *markers]) if markers else self

    @functools.cached_property
    def missing_markers(self) -> frozenset[str]:
        """The strings that denote a missing value, including the empty string."""
        return frozenset({*DEFAULT_MISSING_MARKERS, *self.missing} - set(self.not_missing) | {""})


class ColumnSelection(NamedTuple):
    """The arguments of `jbias.audit` that determine which columns must be loaded."""

    target: Any
    conditions: Sequence[str] = ()
    features: Sequence[Any] = ()
    exclude: Sequence[Any] = ()
    subject: Any = None

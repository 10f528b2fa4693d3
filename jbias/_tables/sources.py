"""The interface between the file formats and `read_table`."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jbias._tables.columns import Column
from jbias._tables.layout import SAMPLE_ROW_COUNT, Layout, NumberedRow, RowEvents, iterate_data_chunks
from jbias._tables.number_parsing import NumberFormat, infer_decimal_mark
from jbias._tables.options import ReadOptions
from jbias._tables.type_inference import make_string_column


class ColumnRequest(NamedTuple):
    position: int
    name: str
    is_categorical: bool  # named in --categorical


class LoadedColumns(NamedTuple):
    """One column per request. The other fields are those of `Table`."""

    columns: list[Column]
    row_numbers: np.ndarray
    row_unit: str = "row"
    notes: Sequence[str] = ()
    pandas_index: Any = None


class TableSource(NamedTuple):
    """An opened table whose cells have not been converted yet.

    Attributes:
        header: the column names as stored, which may be empty or duplicated.
        row_count: from the metadata. For a text file it is the number of lines below the header.
        load_columns: takes the requests and a maximum number of rows, or None for all rows.
    """

    header: Sequence[Any]
    row_count: int
    load_columns: Callable[[Sequence[ColumnRequest], int | None], LoadedColumns]


def convert_rows(
    rows: Iterator[NumberedRow],
    events: RowEvents,
    row_unit: str,
    layout: Layout,
    requests: Sequence[ColumnRequest],
    options: ReadOptions,
    default_decimal: str | None,
) -> LoadedColumns:
    """Dictionary-encode the non-empty rows of a text file or a sheet, starting from its first row, chunk by chunk."""
    dictionaries: list[dict[str, int]] = [defaultdict(itertools.count().__next__) for _ in requests]
    codes: list[list[int]] = [[] for _ in requests]
    row_numbers: list[int] = []
    for chunk in filter(None, iterate_data_chunks(rows, layout, row_unit, options, events)):
        chunk_numbers, chunk_rows = zip(*chunk, strict=True)
        row_numbers += chunk_numbers
        cells = list(zip(*chunk_rows, strict=True))
        for request, dictionary, column_codes in zip(requests, dictionaries, codes, strict=True):
            column_codes += map(dictionary.__getitem__, cells[request.position])
    sample = (cell.strip() for dictionary in dictionaries for cell in itertools.islice(dictionary, SAMPLE_ROW_COUNT))
    decimal = infer_decimal_mark(sample) or default_decimal
    number_format = NumberFormat(options.decimal, options.thousands, decimal)
    columns = []
    for (_, name, is_declared), dictionary, column_codes in zip(requests, dictionaries, codes, strict=True):
        cells_and_codes = list(dictionary), np.fromiter(column_codes, int, len(column_codes))
        column_codes.clear()
        columns.append(make_string_column(name, *cells_and_codes, options, number_format, is_declared, is_declared))
    notes = [f"{len(each):,} {event}, from {row_unit} {each[0]}." for event, each in events.items() if each]
    notes += ["The decimal mark is ','."] * ((options.decimal or decimal) == ",")
    return LoadedColumns(columns, np.array(row_numbers, int), row_unit, [*layout.notes, *notes])

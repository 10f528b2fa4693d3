"""DataFrames, and the formats that pandas and pyarrow read: Parquet, Feather, Stata, JSON and Excel."""

import base64
import contextlib
import io
import itertools
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jbias._tables import limits
from jbias._tables.columns import Column
from jbias._tables.delimited import count_lines, detect_encoding
from jbias._tables.layout import SAMPLE_ROW_COUNT, find_layout
from jbias._tables.number_parsing import NumberFormat
from jbias._tables.options import ReadOptions
from jbias._tables.sources import ColumnRequest, LoadedColumns, TableSource, convert_rows
from jbias._tables.strings import format_list, make_category_key
from jbias._tables.type_inference import make_numeric_column, make_string_column, mask_missing_numbers

_SHEET_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="(?:[A-Z]+\d+:)?([A-Z]+)(\d+)"')
_LARGE_SHEET_BYTES = 10_000_000


@contextlib.contextmanager
def translate_errors(format_name: str) -> Iterator[None]:
    """Report a failure of a library reader, whose exception types vary, as invalid input."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"the file cannot be read as {format_name} ({type(error).__name__}: {error}).") from error


def _convert_series(series: pd.Series, request: ColumnRequest, options: ReadOptions) -> Column:
    _, name, is_declared = request
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    is_categorical = is_declared or isinstance(series.dtype, pd.CategoricalDtype)
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype.kind in "iuf":
        series = series.astype(float)
    if series.dtype.kind == "m":
        series = series / pd.Timedelta(days=1)
    if series.dtype.kind in "iuf":
        values, epsilon = series.to_numpy(float, na_value=np.nan), 2**-52
        if series.dtype.kind == "f" and series.dtype.itemsize < 8:  # a float32 0.1 stands for 0.1
            distinct, codes = np.unique(values.astype("f4"), return_inverse=True)
            values, epsilon = distinct.astype(str).astype(float)[codes], 2**-23
        if series.dtype.kind == "f" or not (abs(values) > 2**53).any():
            values = mask_missing_numbers(values, options.specialise_to_column(name))
            return make_numeric_column(name, values, is_categorical, epsilon)
    if series.dtype == object or isinstance(series.dtype, pd.ArrowDtype):  # cells may be unhashable
        series = series.astype(object).map(str).where(series.notna())
    codes, distinct = pd.factorize(series)
    cells = [*map(str, distinct), ""]
    number_format = NumberFormat(options.decimal, options.thousands)
    return make_string_column(name, cells, codes % len(cells), options, number_format, is_categorical, is_declared)


def open_frame(frame: Any, options: ReadOptions) -> TableSource:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"table must be a pandas DataFrame or the path of a file, but is a {type(frame).__name__}.")
    index = frame.index
    if index_names := [name for name in index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(index_names)

    def load_columns(requests: Sequence[ColumnRequest], max_row_count: int | None) -> LoadedColumns:
        columns = [_convert_series(frame.iloc[:max_row_count, each.position], each, options) for each in requests]
        return LoadedColumns(columns, np.arange(len(frame))[:max_row_count], pandas_index=index)

    return TableSource(list(frame.columns), len(frame), load_columns)


def open_arrow(path: Path, format_name: str, options: ReadOptions) -> TableSource:
    """Open a Parquet or Feather file, or a directory of Parquet files with Hive partitioning."""
    from pyarrow import dataset

    with translate_errors(format_name.title()):
        files = dataset.dataset(path, format=format_name, partitioning="hive")
        row_count, dictionary_names = files.count_rows(), _get_dictionary_names(files)
    index_columns = (files.schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in files.schema.names if not name.startswith("__index_level_")]

    def load_columns(requests: Sequence[ColumnRequest], max_row_count: int | None) -> LoadedColumns:
        selected_names = [names[request.position] for request in requests]
        with translate_errors(format_name.title()):
            if max_row_count is None:
                table = files.to_table(selected_names)
            else:
                table = files.head(max_row_count, selected_names, batch_size=max_row_count, use_threads=False)
        columns = []
        for request, name in zip(requests, selected_names, strict=True):
            series = table[name].to_pandas()
            columns.append(
                _convert_series(series.astype("category") if name in dictionary_names else series, request, options)
            )
        index = None
        if max_row_count is None and index_columns and path.is_file():
            stored_names = [name for name in index_columns if isinstance(name, str)]
            index = files.to_table(stored_names or names[:1]).to_pandas().index
        return LoadedColumns(columns, np.arange(len(table)), pandas_index=index)

    return TableSource(names, row_count, load_columns)


def _get_dictionary_names(files: Any) -> set[str]:
    """Return the columns that were written as categoricals. Parquet readers restore that type only for strings."""
    import pyarrow as pa

    metadata = getattr(next(files.get_fragments(), None), "metadata", None)
    stored = (metadata.metadata or {}).get(b"ARROW:schema") if metadata else None
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else files.schema
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def open_stata(content: bytes, options: ReadOptions) -> TableSource:
    with translate_errors("Stata"), pd.read_stata(io.BytesIO(content), iterator=True) as reader:
        names, row_count = list(reader.variable_labels()), reader._nobs  # pandas has no public row count

    def load_columns(requests: Sequence[ColumnRequest], max_row_count: int | None) -> LoadedColumns:
        with translate_errors("Stata"), pd.read_stata(io.BytesIO(content), iterator=True) as reader:
            frame = reader.read(max_row_count, columns=[names[request.position] for request in requests])
        columns = []
        for request in requests:
            series = frame[names[request.position]]
            is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
            if is_categorical and series.cat.categories.inferred_type != "string":  # only some values have labels
                series = series.astype(object)
            columns.append(_convert_series(series, request, options))
        return LoadedColumns(columns, np.arange(len(frame)))

    return TableSource(names, row_count, load_columns)


def open_json(content: bytes, options: ReadOptions) -> TableSource:
    """Open JSON Lines, or one JSON array of records."""
    with translate_errors("JSON"):
        lines = io.TextIOWrapper(io.BytesIO(content), options.encoding or detect_encoding(content))
        is_array = lines.read(1000).lstrip("\ufeff \t\n").startswith("[")
        lines.seek(0)
        sample = [] if is_array else [line for line in itertools.islice(lines, 10) if line.strip()]
        key_count = len({key for line in sample for key in json.loads(line.lstrip("\ufeff"))})
    limits.check_shape(0 if is_array else count_lines(content), key_count)
    with translate_errors("JSON"):
        lines.seek(0)
        frame = pd.read_json(
            io.StringIO(lines.read().lstrip("\ufeff")),
            lines=not is_array,
            dtype=False,
            convert_axes=False,
            precise_float=True,
        )
    if any(isinstance(cell, dict) for cell in frame.head(SAMPLE_ROW_COUNT).to_numpy().flat):
        frame = pd.json_normalize(frame.to_dict("records"))
    return open_frame(frame, options)


def open_workbook(content: bytes, options: ReadOptions, target: str | None) -> TableSource:
    _check_workbook_size(content)
    with translate_errors("a workbook"):
        sheets = pd.read_excel(
            io.BytesIO(content), sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    sheet_name = _choose_sheet(sheets, options.sheet, target)
    cells = sheets[sheet_name].to_numpy(object).tolist()
    rows = [(number, row) for number, row in enumerate(cells, 1) if any(map(str.strip, row))]
    rows = [(number, row) for number, row in rows if number > options.skip_rows]
    layout = find_layout((row for _, row in rows), options, target)

    def load_columns(requests: Sequence[ColumnRequest], max_row_count: int | None) -> LoadedColumns:
        loaded = convert_rows(iter(rows[:max_row_count]), defaultdict(list), "row", layout, requests, options, ".")
        return loaded._replace(notes=[f"The sheet is {sheet_name!r}.", *loaded.notes])

    return TableSource(layout.header, len(rows) - layout.first_data_index, load_columns)


def _check_workbook_size(content: bytes) -> None:
    """Check the decompressed size and the declared dimensions of a zipped workbook."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with translate_errors("a workbook"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        sheets = [(each.file_size, archive.open(each).read(4096)) for each in members if "worksheets/" in each.filename]
    limits.check_byte_count("the decompressed workbook", sum(member.file_size for member in members))
    for byte_count, start in sheets:
        if match := _SHEET_DIMENSION.search(start):
            column_count = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(match[1])))
            # Formatted empty cells inflate the dimensions, so a sheet that loads quickly is checked after loading.
            if byte_count > _LARGE_SHEET_BYTES or int(match[2]) * column_count > limits.MAX_ENTRIES:
                limits.check_shape(int(match[2]) - 1, column_count)
                limits.check_cell_count(int(match[2]) - 1, column_count)


def _choose_sheet(sheets: dict[str, pd.DataFrame], requested_name: str | None, target: str | None) -> str:
    if requested_name is not None:
        if requested_name not in sheets:
            raise ValueError(f"--sheet is {requested_name!r}, but the sheets are {format_list(list(sheets))}.")
        return requested_name
    names = [name for name, sheet in sheets.items() if sheet.size] or list(sheets)[:1]
    if len(names) > 1 and target is not None:
        # A data dictionary also mentions the target, but has only about one row per column of the table.
        key = make_category_key(target)
        has_target = lambda sheet: any(key in map(make_category_key, row) for row in sheet.head(10).to_numpy(object))
        matches = [name for name in names if has_target(sheets[name])] or names
        widest = max(sheets[name].shape[1] for name in matches)
        names = [name for name in matches if len(sheets[name]) > widest + 10] or matches
    if len(names) > 1:
        raise ValueError(f"the workbook has tables in the sheets {format_list(names)}. Choose one with --sheet.")
    return names[0]

"""From a DataFrame, a file or a directory to a `Table`. pandas is imported only for the formats that need it."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jbias._tables import limits
from jbias._tables.columns import Column, Table, get_column_index, get_column_indices
from jbias._tables.conditions import split_condition
from jbias._tables.delimited import open_delimited
from jbias._tables.encoding import bound_feature_count
from jbias._tables.identifiers import is_identifier_name
from jbias._tables.options import ColumnSelection, ReadOptions
from jbias._tables.sources import ColumnRequest, TableSource
from jbias._tables.strings import normalise_text

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst", ".tar")
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), "feather"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    ".dta": "stata",
}
_MIN_SAMPLED_CELLS = 2_000_000  # a smaller table loads faster than a refusal has to be
_SAMPLE_CELL_COUNT = 200_000
_PREFIX_BYTE_COUNT = 200_000


def read_table(source: Any, options: ReadOptions, selection: ColumnSelection | None = None) -> Table:
    """Check the size limits, and then load the columns that `selection` requires, or all columns."""
    table_source = _open_source(source, options, None if selection is None else str(selection.target))
    limits.check_shape(table_source.row_count, len(table_source.header))
    if not table_source.header:
        raise ValueError("the table is empty.")
    if len(table_source.header) < 2:
        raise ValueError(
            "the table has 1 column, but an audit needs a target and a feature. If the "
            "cells of a text file were not split, pass --sep, or --skip-rows for lines above the header."
        )
    names = _resolve_names(table_source.header, options)
    categorical_indices = set(get_column_indices(names, options.categorical, "--categorical"))
    requests = [ColumnRequest(index, name, index in categorical_indices) for index, name in enumerate(names)]
    if selection is not None:
        requests = _select_columns(table_source, requests, selection)
    loaded = table_source.load_columns(requests, None)
    limits.check_shape(len(loaded.row_numbers), len(names))
    if not len(loaded.row_numbers):
        raise ValueError("the table has 0 rows below its header.")
    columns_by_name = {column.name: column for column in loaded.columns}
    columns = [columns_by_name.get(name) or Column(name, np.empty(0), np.empty(0, int)) for name in names]
    return Table(columns, loaded.row_numbers, loaded.row_unit, tuple(loaded.notes), options, loaded.pandas_index)


def _open_source(source: Any, options: ReadOptions, target: str | None) -> TableSource:
    if not isinstance(source, str | os.PathLike):
        from jbias._tables.frames import open_frame

        return open_frame(source, options)
    path = Path(source)
    suffix = next((each for each in map(str.lower, reversed(path.suffixes)) if each not in _COMPRESSION_SUFFIXES), "")
    format_name = "parquet" if path.is_dir() else _FORMATS.get(suffix, "text")
    if options.sheet is not None and format_name != "workbook":
        raise ValueError(f"--sheet applies only to a workbook, but the file is {path.name!r}.")
    limits.check_byte_count(f"the file {path.name!r}", path.stat().st_size)
    if format_name == "text":
        if path.suffix.lower() in _COMPRESSION_SUFFIXES:
            _check_compressed_width(path, options)
        return open_delimited(_read_content(path), options, target)
    from jbias._tables import frames

    if format_name == "workbook":
        return frames.open_workbook(_read_content(path), options, target)
    if format_name in ("json", "stata"):
        return (frames.open_json if format_name == "json" else frames.open_stata)(_read_content(path), options)
    return frames.open_arrow(path, format_name, options)


def _check_compressed_width(path: Path, options: ReadOptions) -> None:
    """Check the column limit before decompressing the whole file."""
    try:
        open_delimited(_read_content(path, _PREFIX_BYTE_COUNT), options, None)
    except limits.SizeLimitError:
        raise
    except ValueError:
        pass  # the prefix can end inside a cell; the full read reports real errors


def _read_content(path: Path, max_byte_count: int | None = None) -> bytes:
    """Return the bytes of a file, decompressed according to its extension."""
    if path.suffix.lower() not in _COMPRESSION_SUFFIXES:
        return path.read_bytes()
    from pandas.io.common import get_handle

    from jbias._tables.frames import translate_errors

    with translate_errors(f"a {path.suffix} file"), get_handle(path, "rb", compression="infer", is_text=False) as file:
        content = file.handle.read(max_byte_count or limits.MAX_BYTES + 1)
    limits.check_byte_count(f"the decompressed file {path.name!r}", len(content))
    return content


def _resolve_names(header: Sequence[Any], options: ReadOptions) -> list[str]:
    """Return unique names: an empty one becomes 'column 3', and duplicates become 'score#1' and 'score#2'."""
    if options.names and len(options.names) != len(header):
        raise ValueError(f"--names has {len(options.names)} names, but the table has {len(header)} columns.")
    names = [normalise_text(str(name)) or f"column {number}" for number, name in enumerate(options.names or header, 1)]
    counts = Counter(names)
    for index, name in enumerate(names):
        if counts[name] > 1:
            names[index] = next(new for n in range(1, len(names) + 1) if (new := f"{name}#{n}") not in names)
    return names


def _select_columns(
    source: TableSource, requests: list[ColumnRequest], selection: ColumnSelection
) -> list[ColumnRequest]:
    """Return the requests that the audit needs, after checking that its model can be within the limits."""
    names = [request.name for request in requests]
    target_index = get_column_index(names, selection.target, "--target")
    subject_indices = [] if selection.subject is None else [get_column_index(names, selection.subject, "--subject")]
    feature_indices = set(get_column_indices(names, selection.features, "--feature") or range(len(names)))
    feature_indices -= {target_index, *subject_indices, *get_column_indices(names, selection.exclude, "--exclude")}
    required_indices = {target_index, *subject_indices, *feature_indices}
    required_indices |= {split_condition(condition, names)[0] for condition in selection.conditions}
    # Repeated subjects invalidate the split even if their column is not a feature.
    required_indices |= {index for index, name in enumerate(names) if is_identifier_name(name)}
    limits.check_cell_count(source.row_count, len(feature_indices))
    if source.row_count * len(feature_indices) > _MIN_SAMPLED_CELLS:
        sample_requests = [requests[index] for index in (target_index, *sorted(feature_indices))]
        sample_row_count = min(_SAMPLE_CELL_COUNT // len(sample_requests), 2000)
        target, *features = source.load_columns(sample_requests, sample_row_count).columns
        class_count = 1 if target.is_numeric else len(target.levels)
        limits.check_model_size(
            int(source.row_count * (target.codes >= 0).mean()),
            {column.name: bound_feature_count(column) for column in features},
            class_count if 2 < class_count <= limits.MAX_CLASSES else 1,
        )
    return [requests[index] for index in sorted(required_indices)]

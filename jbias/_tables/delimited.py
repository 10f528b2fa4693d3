"""Delimited text files, such as CSV."""

import csv
import io
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jbias._tables import limits
from jbias._tables.layout import SAMPLE_ROW_COUNT, NumberedRow, RowEvents, find_layout
from jbias._tables.number_parsing import is_number
from jbias._tables.options import ReadOptions
from jbias._tables.sources import ColumnRequest, LoadedColumns, TableSource, convert_rows

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_SEPARATOR_ALIASES = {"\\t": "\t", "tab": "\t", "space": " "}
_SEPARATORS = "\t;|,"  # in order of precedence: the later ones also occur inside cells
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(.)"?[,;]*\n?', re.IGNORECASE)


def detect_encoding(content: bytes) -> str:
    if content.isascii():  # valid under any answer, so the import can be skipped
        return "utf-8"
    import chardet

    return chardet.detect(content, max_bytes=len(content), prefer_superset=True)["encoding"] or "utf-8"


def count_lines(content: bytes) -> int:
    return content.count(b"\n") or content.count(b"\r")


def open_delimited(content: bytes, options: ReadOptions, target: str | None) -> TableSource:
    line_count = count_lines(content)
    limits.check_shape(line_count - options.skip_rows if line_count > 1.001 * limits.MAX_ROWS else 0, 0)
    encoding = options.encoding or detect_encoding(content)
    skipped_count = options.skip_rows
    iterate_lines = lambda: itertools.islice(_decode_lines(content, encoding), skipped_count, None)
    sample_lines = list(itertools.islice(iterate_lines(), SAMPLE_ROW_COUNT))
    if directive := _SEPARATOR_DIRECTIVE.fullmatch(sample_lines[0] if sample_lines else ""):
        skipped_count += 1
    sep = options.sep or (directive[1] if directive else _infer_separator(sample_lines))
    if len(sep := _SEPARATOR_ALIASES.get(sep, sep)) != 1:
        raise ValueError(f"--sep must be one character, 'tab' or 'space', but is {sep!r}.")
    sample_rows = _iterate_rows(iterate_lines(), sep, skipped_count, defaultdict(list))
    layout = find_layout((row for _, row in sample_rows), options, target)
    notes = [f"The encoding is {encoding}, and cells are separated by {_SEPARATOR_NAMES.get(sep, repr(sep))}."]
    notes += [f"{skipped_count} line(s) at the top were skipped."] if skipped_count else []

    def load_columns(requests: Sequence[ColumnRequest], max_row_count: int | None) -> LoadedColumns:
        events: RowEvents = defaultdict(list)
        rows = itertools.islice(_iterate_rows(iterate_lines(), sep, skipped_count, events), max_row_count)
        loaded = convert_rows(rows, events, "line", layout, requests, options, "." if sep == "," else None)
        return loaded._replace(notes=[*notes, *loaded.notes])

    return TableSource(layout.header, line_count - skipped_count - layout.first_data_index, load_columns)


def _decode_lines(content: bytes, encoding: str) -> Iterator[str]:
    try:
        lines = io.TextIOWrapper(io.BytesIO(content), encoding)
        yield lines.readline().removeprefix("\ufeff")
        yield from lines
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"the file cannot be decoded as {encoding!r} ({error}). Pass --encoding, such as cp1252 or utf-16. If it "
            "is not a text file, give it the extension of its format."
        ) from None


def _infer_separator(lines: Sequence[str]) -> str:
    """Of the characters that are on most lines, choose the one that also splits the header and leaves atomic cells."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", "".join(lines)).split("\n") if line.strip()] or [""]
    candidates = [sep for sep in _SEPARATORS if 2 * sum(sep in line for line in lines) > len(lines)]
    if len(candidates) < 2:
        return candidates[0] if candidates else " " if sum(" " in line for line in lines) > 0.8 * len(lines) else ","
    first_indices, atomic_fractions = {}, {}
    for sep in candidates:
        counts = [line.count(sep) for line in lines]
        first_indices[sep] = counts.index(statistics.mode(counts))
        cells = [cell.strip() for line in lines[-20:] for cell in line.split(sep)]
        is_atomic = lambda cell: not any(other in cell for other in candidates) or is_number(cell)
        atomic_fractions[sep] = sum(map(is_atomic, cells)) / len(cells)
    header_index = min(first_indices.values())
    return max(candidates, key=lambda sep: atomic_fractions[sep] + 0.4 * (first_indices[sep] == header_index))


def _iterate_rows(lines: Iterable[str], sep: str, skipped_count: int, events: RowEvents) -> Iterator[NumberedRow]:
    """Yield the non-empty rows with the lines on which they start, and record the other lines in `events`."""
    lines = map(str.strip, lines) if sep == " " else lines
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)
    empty_numbers: list[int] = []
    line_number = skipped_count + 1
    try:
        for row in reader:
            if row and (row[0].strip() or any(map(str.strip, row))):
                if empty_numbers:  # trailing empty rows are not reported
                    events["empty row(s) were skipped"] += empty_numbers
                    empty_numbers = []
                yield line_number, row
            else:
                empty_numbers.append(line_number)
            if (last_line_number := skipped_count + reader.line_num) > line_number:
                events["row(s) span several lines"].append(line_number)
            line_number = last_line_number + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line_number} cannot be read ({error}). Look for an unbalanced quote there, or pass --sep."
        ) from None

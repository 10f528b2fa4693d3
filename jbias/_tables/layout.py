"""Location of the header and the data among the rows of a text file or a sheet."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jbias._tables.date_parsing import is_date
from jbias._tables.limits import check_shape
from jbias._tables.number_parsing import is_number, is_unitless_number
from jbias._tables.options import ReadOptions
from jbias._tables.strings import make_category_key

SAMPLE_ROW_COUNT = 200  # from which the separator, the decimal mark and the header are inferred
_MAX_PREAMBLE_ROWS = 50
_CHUNK_ROW_COUNT = 256  # small enough for the cells to stay in the CPU cache
_TOTAL_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_GENERATED_NAME = re.compile(r"(\D{0,6}|Unnamed: )\d+|[A-Za-z]")

NumberedRow = tuple[int, list[str]]
RowEvents = defaultdict[str, list[int]]  # from a description to the numbers of the rows that it applies to


class Layout(NamedTuple):
    """`header` has one string per column. They are all empty if the file has no header."""

    header: list[str]
    first_data_index: int
    notes: list[str]


class _RowEvidence(NamedTuple):
    """Counts of the cells of one row, by their relation to the rest of their column."""

    filled: int
    values: int  # numbers and dates
    labels: int  # words in a column of numbers or dates
    recurring: int  # words that recur in the column
    unseen: int  # words that do not recur in a column of few categories

    @property
    def is_data(self) -> bool:
        return min(self.recurring, self.values) > self.labels if self.labels else self.recurring + self.values > 0

    @property
    def is_annotation(self) -> bool:
        """Whether the row cannot be data: a row of units, group names or descriptions."""
        return not self.values and not self.recurring and (self.labels > 0 or self.unseen > 1)


class _RowClassifier:
    def __init__(self, rows: Sequence[Sequence[str]], options: ReadOptions) -> None:
        self.markers = options.missing_markers
        self.row_counts = Counter(tuple(cell.strip() for cell in row) for row in rows)
        self.cell_counts: list[Counter[str]] = [Counter() for _ in range(max(map(len, rows)))]
        for row in rows:
            for counts, cell in zip(self.cell_counts, row, strict=False):
                counts[cell.strip()] += 1
        self.is_typed, self.is_categorical = [], []
        for counts in self.cell_counts:
            cells = [cell for cell in counts if cell not in self.markers]
            self.is_categorical.append(len(cells) <= len(rows) / 5)
            cells = cells[1:][-15:]  # the first could be the header
            value_count = sum(counts[cell] for cell in cells if is_number(cell) or is_date(cell))
            self.is_typed.append(2 * value_count > sum(counts[cell] for cell in cells))
        self.typical_filled = statistics.median_high(sum(bool(cell.strip()) for cell in row) for row in rows)

    def classify_row(self, row: Sequence[str]) -> _RowEvidence:
        cells = tuple(cell.strip() for cell in row)
        values = labels = recurring = unseen = 0
        for index, cell in enumerate(cells[: len(self.cell_counts)]):
            if cell in self.markers:
                continue
            if is_unitless_number(cell) or (self.is_typed[index] and (is_number(cell) or is_date(cell))):
                values += 1
            elif self.is_typed[index]:
                labels += 1
            elif self.cell_counts[index][cell] > min(self.row_counts[cells], 2):
                recurring += 1
            else:
                unseen += self.is_categorical[index]
        return _RowEvidence(sum(map(bool, cells)), values, labels, recurring, unseen)


def get_trimmed_length(row: Sequence[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def find_layout(all_rows: Iterable[Sequence[str]], options: ReadOptions, target: str | None) -> Layout:
    """Infer the layout from the first non-empty rows. Of several header rows, the one that names `target` is used."""
    rows = []
    for row in itertools.islice(all_rows, SAMPLE_ROW_COUNT):
        check_shape(0, get_trimmed_length(row))
        rows.append(row)
    if not rows:
        raise ValueError("the file has no rows.")
    classifier = _RowClassifier(rows, options)
    evidence: list[_RowEvidence] = []
    for row in rows[:_MAX_PREAMBLE_ROWS]:
        evidence.append(classifier.classify_row(row))
        if evidence[-1].is_data and evidence[-1].filled >= 0.75 * classifier.typical_filled:
            break
    is_wide = [2 * each.filled > classifier.typical_filled for each in evidence]
    candidates = [index for index, each in enumerate(evidence) if is_wide[index] and not each.is_data]
    first_wide = is_wide.index(True) if True in is_wide else 0
    names = [cell.strip() for cell in rows[first_wide] if cell.strip()]
    has_pandas_header = len(names) > 2 and names == [str(number) for number in range(len(names))]
    if has_pandas_header or (options.header and not (candidates and candidates[0] == first_wide)):
        candidates = [first_wide]
    if options.header is False or not candidates:
        start = next((index for index, each in enumerate(evidence) if each.filled > 1 or each.is_data), 0)
        notes = ["There is no header: the first row is data.", *_describe_skipped_rows(start)]
        return Layout([""] * _infer_width(rows[start:]), start, notes)
    end = candidates[0] + 1
    while end < len(evidence) and evidence[end].is_annotation:
        end += 1
    rank = lambda index: _rank_header(rows[index], target)
    header_index = max((index for index in candidates if index < end), key=rank)
    header = [cell.strip() for cell in rows[header_index]]
    lengths = [get_trimmed_length(row) for row in rows[end:]]
    if lengths and statistics.mode(lengths) == len(header) + 1 and len({row[0] for row in rows[end:]}) == len(lengths):
        header.insert(0, "")  # R writes no name for its row names
    elif header_index and evidence[header_index - 1].filled > 1 and len(rows[header_index - 1]) == len(header):
        header = [name or above.strip() for name, above in zip(header, rows[header_index - 1], strict=True)]
    notes = [f"Non-empty row {header_index + 1} is the header." if header_index else "The first row is the header."]
    return Layout(header, end, notes + _describe_skipped_rows(end - 1))


def _rank_header(row: Sequence[str], target: str | None) -> tuple[bool, int]:
    keys = {make_category_key(cell) for cell in row} - {""}
    names_target = target is not None and make_category_key(target) in keys
    return names_target, sum(not _GENERATED_NAME.fullmatch(key) for key in keys)


def _infer_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the greatest row length that is too frequent to be the result of a stray separator."""
    counts = Counter(map(len, rows))
    return max(length for length, count in counts.items() if count >= 0.1 * max(counts.values()))


def _describe_skipped_rows(count: int) -> list[str]:
    return [f"{count} title or extra header row(s) were skipped."] if count else []


def iterate_data_chunks(
    rows: Iterator[NumberedRow], layout: Layout, row_unit: str, options: ReadOptions, events: RowEvents
) -> Iterator[list[NumberedRow]]:
    """Yield the data rows in chunks, padded to the table's width and without footers or repeated headers."""
    rows = itertools.islice(rows, layout.first_data_index, None)
    chunk = list(itertools.islice(rows, _CHUNK_ROW_COUNT))
    while len(next_chunk := list(itertools.islice(rows, _CHUNK_ROW_COUNT))) == _CHUNK_ROW_COUNT:
        yield _normalise_rows(chunk, layout, row_unit, events)
        chunk = next_chunk
    chunk += next_chunk
    end = len(chunk)
    if end > 2:
        classifier = _RowClassifier([row for _, row in chunk[-SAMPLE_ROW_COUNT:]], options)
        while end > len(chunk) // 2 and _is_footer(chunk[end - 1][1], classifier):
            end -= 1
    events["row(s) of totals or footnotes were skipped"] += [number for number, _ in chunk[end:]]
    yield _normalise_rows(chunk[:end], layout, row_unit, events)


def _normalise_rows(rows: list[NumberedRow], layout: Layout, row_unit: str, events: RowEvents) -> list[NumberedRow]:
    width = len(layout.header)
    for number, row in rows:
        if len(row) != width:
            if (length := get_trimmed_length(row)) > width:
                raise ValueError(
                    f"{row_unit} {number} has {length} cells, but the table has {width} columns. Correct or remove "
                    "it, or pass --sep, or --skip-rows for lines above the header."
                )
            if len(row) < width:
                events["short row(s) were padded with empty cells"].append(number)
            row[width:] = []
            row += [""] * (width - len(row))
    if header_numbers := [number for number, row in rows if row == layout.header]:
        events["repeated header row(s) were skipped"] += header_numbers
        return [(number, row) for number, row in rows if row != layout.header]
    return rows


def _is_footer(row: Sequence[str], classifier: _RowClassifier) -> bool:
    evidence = classifier.classify_row(row)
    is_total = _TOTAL_LABEL.fullmatch(next(cell.strip() for cell in row if cell.strip()))
    is_footnote = evidence.filled == 1 < classifier.typical_filled - 1 and not evidence.values
    return not evidence.recurring and bool(is_total or is_footnote)

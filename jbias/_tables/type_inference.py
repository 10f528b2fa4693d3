"""Construction of a `Column` from numbers or strings: its type, its levels and its missing values."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jbias._tables.columns import Column, InvalidCell
from jbias._tables.number_parsing import NumberFormat, ParsedNumbers, is_unitless_number, parse_number, parse_numbers
from jbias._tables.options import ReadOptions
from jbias._tables.strings import format_number, make_category_key, normalise_text

MAX_MAGNITUDE = 1e100  # so that squares are finite
PLACEHOLDER = re.compile(
    r"[-\u2013\u2014._?*/]+|unk(nown)?|missing|n[./]? ?a\.?|nan|null|tb[acd]|undefined|unspecified|refused|no answer"
    r"|\(?blank\)?|no data|not (available|applicable|known|stated|reported|recorded)|don.?t know",
    re.IGNORECASE,
)
INTERVAL = re.compile(r"[<>\u2264\u2265].*\d.*|.*\d ?\+.*|.*\d\S? ?(-|\u2013|to) ?\S?\d.*")
_ALPHANUMERIC_CODE = re.compile(r"(?=.*[A-Z])[A-Z\d ./-]+|\d+(\.\d+){3}")  # or an IP address
_MAX_MIXED_LEVELS = 10  # up to which numbers mixed with words are categories
_MAX_INTERVAL_LEVELS = 30  # up to which numbers mixed with intervals or other units are categories
_INVALID_NUMBER_REMEDY = (
    ". Correct the cell, or pass --decimal for another decimal mark, --missing for a missing-value marker, "
    "--categorical to read the column as categories, or --exclude."
)


def mask_missing_numbers(values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Replace numeric markers such as -999 by NaN."""
    marks = options.decimal or ".,"
    markers = [parse_number(marker, mark) for marker in options.missing if is_unitless_number(marker) for mark in marks]
    return np.where(np.isin(values, markers), np.nan, values) if markers else values


def make_numeric_column(name: str, values: np.ndarray, is_categorical: bool = False, epsilon: float = 2**-52) -> Column:
    """NaN is missing. `epsilon` is the machine epsilon of the dtype in which the values were computed."""
    is_known = ~np.isnan(values)
    codes = np.full(len(values), -1)
    levels, codes[is_known] = np.unique(values[is_known], return_inverse=True)
    if len(levels) and abs(levels).max() > MAX_MAGNITUDE and not is_categorical:
        row_index = int((abs(values) > MAX_MAGNITUDE).argmax())
        return Column(name, levels, codes, InvalidCell(row_index, str(values[row_index]), _INVALID_NUMBER_REMEDY))
    if len(levels) > 1 and np.isfinite(levels).all():
        levels, merged_codes = _merge_rounding_noise(levels, epsilon)
        codes = np.append(merged_codes, -1)[codes]
    if is_categorical:
        return Column(name, np.array([format_number(x) for x in levels], object), codes, is_declared_categorical=True)
    return Column(name, levels, codes)


def _merge_rounding_noise(levels: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Merge sorted levels that differ only by rounding. Return the new levels and the new code of each old one."""
    # Cancellation leaves a small multiple of a power of two, such as 0.1 + 0.2 - 0.3. A tiny measurement does not.
    is_residue = (abs(levels) < 1e-12) & (np.frexp(levels)[0] * 256 % 1 == 0)
    cleaned = np.where(is_residue, 0.0, levels)
    is_integer = cleaned == np.round(cleaned)
    tolerance = 2**-48 * abs(cleaned[1:])
    if np.ptp(cleaned) <= max(4 * epsilon, 1e-13) * abs(cleaned).max():
        tolerance += np.inf
    is_same = (abs(np.diff(cleaned)) <= tolerance) & ~(is_integer[1:] & is_integer[:-1] & (np.diff(cleaned) != 0))
    if not is_same.any():
        return levels, np.arange(len(levels))
    starts = np.flatnonzero(np.append(True, ~is_same))
    merged, ends = cleaned[starts], np.append(starts[1:], len(levels))
    for index in np.flatnonzero(ends - starts > 1):  # the shortest decimal is the one that a condition will name
        merged[index] = min(cleaned[starts[index] : ends[index]].tolist(), key=lambda value: len(repr(value)))
    return merged, np.append(0, np.cumsum(~is_same))


def make_string_column(
    name: str,
    distinct_cells: Sequence[str],
    codes: np.ndarray,
    options: ReadOptions,
    number_format: NumberFormat,
    is_categorical: bool = False,
    keep_spellings: bool = False,
) -> Column:
    """Read numbers if every cell is a number or is missing, and otherwise categories.

    Unless `keep_spellings`, strings with the same category key are one level, with the most frequent spelling.
    """
    texts = np.array([normalise_text(cell) for cell in distinct_cells], object)
    options = options.specialise_to_column(name)
    markers = options.missing_markers
    is_known = np.array([text not in markers for text in texts], bool)
    counts = np.bincount(codes, minlength=len(texts))
    invalid_cell = None
    if not is_categorical:
        result = _infer_numeric_column(name, texts, codes, counts, is_known, options, number_format)
        if isinstance(result, Column):
            return result
        invalid_cell = result
    spelling_counts: Counter[str] = Counter()
    for text, count in zip(texts[is_known], counts[is_known].tolist(), strict=True):
        spelling_counts[text] += count
    keys = {text: text if keep_spellings else make_category_key(text) for text in spelling_counts}
    spellings = {keys[text]: text for text in sorted(keys, key=lambda text: (spelling_counts[text], text))}
    levels = sorted(spellings.values())
    level_codes = {level: code for code, level in enumerate(levels)}
    used_markers = sorted(set(texts[~is_known & (counts > 0)]))
    marker_codes = {marker: code for code, marker in enumerate(used_markers)}
    return Column(
        name,
        np.array(levels, object),
        np.array([level_codes[spellings[keys[text]]] if text in keys else -1 for text in texts], int)[codes],
        invalid_cell,
        is_categorical,
        spelling_variants=tuple(sorted(keys.keys() - level_codes.keys())),
        markers=tuple(used_markers),
        marker_codes=np.array([marker_codes.get(text, -1) for text in texts], np.int16)[codes]
        if used_markers
        else None,
    )


def _infer_numeric_column(
    name: str,
    texts: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    is_known: np.ndarray,
    options: ReadOptions,
    number_format: NumberFormat,
) -> Column | InvalidCell | None:
    """Return the column if it is numeric, its first invalid cell if it nearly is, and None if it is categorical."""
    known_indices, known_texts = np.flatnonzero(is_known), texts[is_known].tolist()
    parsed = parse_numbers(known_texts, counts[is_known], number_format)
    is_invalid = np.isnan(parsed.values)
    if counts[known_indices[parsed.is_number]].sum() < counts[is_known].sum() / 2:
        return None
    # The missing-value indicator absorbs any constant, so '-' is encoded correctly whether it means zero or unknown.
    candidates = texts[known_indices[is_invalid]] if len(known_texts) > _MAX_MIXED_LEVELS else []
    is_placeholder = lambda text: PLACEHOLDER.fullmatch(text) or text.lower() == "none"
    placeholders = [text for text in candidates if is_placeholder(text) and text not in options.not_missing]
    if is_invalid.sum() > len(placeholders):
        if _is_categorical_mixture(known_texts, parsed):
            return None
        invalid_codes = [code for code in known_indices[is_invalid] if texts[code] not in placeholders]
        row_index = int(np.isin(codes, invalid_codes).argmax())
        return InvalidCell(row_index, texts[codes[row_index]], _INVALID_NUMBER_REMEDY)
    if parsed.ambiguous_index is not None:
        text = known_texts[parsed.ambiguous_index]
        mark = "." if "." in text else ","
        remedy = f", in which {mark!r} is ambiguous. Pass --thousands {mark} if it is a thousands separator, or "
        row_index = int((codes == known_indices[parsed.ambiguous_index]).argmax())
        return InvalidCell(row_index, text, f"{remedy}--decimal {mark} if it is a decimal mark.")
    is_digits = "".join(known_texts).isdecimal()
    if is_digits and parsed.values.max() > 2**53 and len(np.unique(parsed.values)) < len(set(known_texts)):
        return None  # identifiers that float64 cannot distinguish
    values = np.full(len(texts), np.nan)
    values[is_known] = mask_missing_numbers(parsed.values, options)
    padded = (text for text in known_texts if text[0] == "0" and len(text) > 1)
    return dataclasses.replace(
        make_numeric_column(name, values[codes]),
        placeholders=tuple(placeholders),
        unit=parsed.unit,
        padded_width=len(next(padded, "")) if is_digits else 0,
    )


def _is_categorical_mixture(texts: Sequence[str], parsed: ParsedNumbers) -> bool:
    """Whether the strings that did not parse are category labels, as opposed to corrupt numbers."""
    invalid_indices = np.flatnonzero(np.isnan(parsed.values)).tolist()
    words = [texts[index] for index in invalid_indices if not parsed.is_number[index]]
    has_mixed_units = bool(parsed.has_unit.any()) and len(words) < len(invalid_indices)
    if len(texts) <= _MAX_MIXED_LEVELS:
        return has_mixed_units or bool(words)
    if len(texts) <= _MAX_INTERVAL_LEVELS and (words or has_mixed_units) and all(map(INTERVAL.fullmatch, words)):
        return True
    code_count = sum(bool(_ALPHANUMERIC_CODE.fullmatch(word)) and not PLACEHOLDER.fullmatch(word) for word in words)
    return code_count >= max(3, len(words) / 2)

"""Parsing of numbers with decimal marks, thousands separators, currencies and units."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

_CURRENCY = (
    r"(?:[A-Z]{0,3}[$\u00a2-\u00a5\u0e3f\u20a0-\u20c0]|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK"
    r"|PLN|CZK|HUF|RUB|TRY|ZAR|KRW|SGD|HKD|NGN|KES|Rs\.?|kr\.?|z\u0142|[Ee]uros?|[Dd]ollars?)"
)
# Ordinal suffixes, single capitals (seat 12A) and months mark labels, not units.
_UNIT = (
    r"(?!(?:st|nd|rd|th|[A-JLN-Z]|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$)"
    rf"(?:%|\u2030|(?:{_CURRENCY}|\u00b0[CF]?|[^\W\d_]+[23]?\.?)(?:/[^\W\d_]+[23]?|(?: [a-z]+){{1,2}})?)"
)
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)(?P<prefix>{_CURRENCY})? ?(?P<inner_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?(?:\.(?!\S))?)(?P<exponent>[eE][-+]?\d+)?"
    rf" ?(?P<suffix>{_UNIT})?"
)
_DIGITS_BY_DECIMAL_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?"),
}
_OTHER_MARK = {".": ",", ",": "."}
_TO_FLOAT_SYNTAX = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_TO_ASCII = str.maketrans("\u2212\u2013\u2019", "--'")


class NumberFormat(NamedTuple):
    """`decimal` and `thousands` are the user's options. `inferred_decimal` is the mark used elsewhere in the file."""

    decimal: str | None = None
    thousands: str | None = None
    inferred_decimal: str | None = "."


class ParsedNumbers(NamedTuple):
    values: np.ndarray  # NaN where the string is not a number in the column's format and unit
    is_number: np.ndarray  # in any format and unit
    has_unit: np.ndarray
    unit: str = ""
    ambiguous_index: int | None = None  # of a string such as '1.234' whose separator has two readings


class _Token(NamedTuple):
    sign: str
    digits: str
    exponent: str
    unit: str


def _tokenise_number(text: str) -> _Token | None:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TO_ASCII)
    if text[:1] == "(" and text[-1] == ")":  # accounting notation
        text = "-" + text[1:-1]
    elif text[-1:] == "-":
        text = "-" + text[:-1]
    match = _NUMBER.fullmatch(text)
    if not match or not _get_decimal_marks(match["digits"]) or (match["sign"] and match["inner_sign"]):
        return None
    unit = " ".join(filter(None, (match["prefix"], match["suffix"])))
    return _Token(match["sign"] or match["inner_sign"], match["digits"], match["exponent"] or "", unit)


def _get_decimal_marks(digits: str) -> str:
    """Return the decimal marks under which `digits` is well formed."""
    return "".join(mark for mark, pattern in _DIGITS_BY_DECIMAL_MARK.items() if pattern.fullmatch(digits))


def _convert_token(token: _Token | None, decimal: str) -> float:
    if token is None or not _DIGITS_BY_DECIMAL_MARK[decimal].fullmatch(token.digits):
        return math.nan
    return float(token.sign + token.digits.translate(_TO_FLOAT_SYNTAX[decimal]) + token.exponent)


def is_number(text: str) -> bool:
    return _tokenise_number(text) is not None


def is_unitless_number(text: str) -> bool:
    return (token := _tokenise_number(text)) is not None and not token.unit


def parse_number(text: str, decimal: str = ".") -> float:
    """Return the value without its unit, or NaN."""
    return _convert_token(_tokenise_number(text), decimal)


def infer_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the mark that most unambiguous numbers use, or None if there are none."""
    tokens = (_tokenise_number(text) for text in texts if "." in text or "," in text)
    counts = Counter(marks for token in tokens if token and len(marks := _get_decimal_marks(token.digits)) == 1)
    return max(".,", key=counts.__getitem__) if counts else None


def _choose_decimal_mark(digit_strings: Sequence[str], number_format: NumberFormat) -> tuple[str, bool]:
    """Return the decimal mark of one column, and whether the other mark would change the ratios of its values."""
    if mark := number_format.decimal or infer_decimal_mark(digit_strings):
        return mark, False
    separator = next((mark for digits in digit_strings for mark in ".," if mark in digits), None)
    if separator is None:
        return ".", False
    # Every separator is followed by exactly three digits.
    if number_format.thousands:
        return _OTHER_MARK[number_format.thousands], False
    if number_format.inferred_decimal == _OTHER_MARK[separator]:
        return _OTHER_MARK[separator], False
    largest_integer = max((float(digits) for digits in digit_strings if digits.isdecimal()), default=0)
    if largest_integer >= 10_000:  # a thousands separator would have been written here too
        return separator, False
    return number_format.inferred_decimal or ".", largest_integer > 0


def _parse_plain_floats(texts: Sequence[str], number_format: NumberFormat) -> np.ndarray | None:
    """The fast path: return the values if they are Python floats and no point can be a thousands separator."""
    try:
        values = np.fromiter(map(float, texts), float, len(texts))
    except ValueError:
        return None
    joined = "".join(texts)
    if "_" in joined or number_format.decimal == ",":
        return None
    is_decimal = lambda text: "." in text and (text[-4:-3] != "." or infer_decimal_mark([text]) == ".")
    return values if "." not in joined or any(map(is_decimal, texts)) else None


def parse_numbers(texts: Sequence[str], counts: np.ndarray, number_format: NumberFormat) -> ParsedNumbers:
    """Parse the distinct strings of one column, which occur `counts` times, with one decimal mark and one unit."""
    if (values := _parse_plain_floats(texts, number_format)) is not None:
        return ParsedNumbers(values, ~np.isnan(values), np.zeros(len(texts), bool))
    tokens = [_tokenise_number(text) for text in texts]
    decimal, is_ambiguous = _choose_decimal_mark([token.digits for token in tokens if token], number_format)
    values = np.array([_convert_token(token, decimal) for token in tokens], float)
    units = [_make_unit_key(token.unit) if token else "" for token in tokens]
    unit_counts: Counter[str] = Counter()
    for token, unit, count in zip(tokens, units, counts.tolist(), strict=True):
        unit_counts[unit] += count * (token is not None)
    unit_key = unit_counts.most_common(1)[0][0] if tokens else ""
    distinct_units = {key: token.unit for key, token in zip(units, tokens, strict=True) if token and key}
    # A currency sign may be left out. Any other unit could differ from that of a bare number by a factor.
    if not (len(distinct_units) == 1 and re.fullmatch(_CURRENCY, "".join(distinct_units.values()))):
        values[(np.array(units, object) != unit_key) & (values != 0)] = np.nan
    separated = (index for index, token in enumerate(tokens) if token and not token.digits.isdecimal())
    return ParsedNumbers(
        values,
        np.array([token is not None for token in tokens], bool),
        np.array([bool(unit) for unit in units], bool),
        distinct_units.get(unit_key, ""),
        next(separated) if is_ambiguous else None,
    )


def _make_unit_key(unit: str) -> str:
    """Identify '1 year' with '2 Years', but not 'm' with 'M' or 'ms'."""
    return re.sub(r"(?<=\w\w)s\b|\.", "", unit.casefold()) if len(unit) > 2 else unit

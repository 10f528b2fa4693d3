"""Normalisation of cell values and column names, and their formatting in messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

_NAME_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def normalise_text(text: str) -> str:
    """Strip surrounding whitespace and NUL padding, and compose accents."""
    return unicodedata.normalize("NFC", text.strip().rstrip("\0"))


def make_category_key(text: str) -> str:
    """Return a key that ignores letter case, character width, repeated spaces and a trailing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def tokenise_name(name: str) -> str:
    """Return the lowercase words of a column name, joined by spaces: 'patientID' gives 'patient id'."""
    return " ".join(_NAME_TOKEN.findall(name)).casefold()


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    choices_by_key = {make_category_key(choice): choice for choice in choices}
    matches = difflib.get_close_matches(make_category_key(word), choices_by_key, 1, 0.5)
    return f"Did you mean {choices_by_key[matches[0]]!r}? " if matches else ""


def format_list(values: Sequence[str], max_count: int = 12) -> str:
    remainder = f" and {len(values) - max_count:,} more" if len(values) > max_count else ""
    return ", ".join(repr(value[:60]) for value in values[:max_count]) + remainder


def format_number(value: float) -> str:
    return f"{value:.15g}"

"""Detection of columns that identify rows or people. They are not features, and their values are never printed."""

import functools
import re
from importlib import resources

import numpy as np

from jbias._tables.columns import Column
from jbias._tables.date_parsing import is_date_column
from jbias._tables.strings import format_list, tokenise_name

# Name patterns match the output of `tokenise_name`.
_PERSON = (
    r"(subject|subj|patient|participant|respondent|person|individual|user|customer|cust|client|member|employee|student"
    r"|applicant|candidate|borrower|defendant|passenger|household|family|account|speaker|driver|player|worker|author)"
)
_SUBJECT_NAME = re.compile(
    rf"((.* )?{_PERSON} ?(id|no|nr|nbr|num|number|code|key|ref|uuid|hash)|id ?{_PERSON}|{_PERSON}"
    r"|id|[pus]id|uuid|mrn|ssn|usubjid|hhid)"
)
_ID_NAME = re.compile(r"(.* )?(id|uuid)|id .*")
_ROW_NUMBER_NAME = re.compile(
    r"column 1|Unnamed: 0|(?i:index|.*(phone|mobile|serial|account|invoice|order|case)[ _]?(number|no)|(tele)?phone)"
)
_NAME_PART = re.compile(
    r"(.* )?((first|last|given|family|middle|maiden|nick|sur|fore|f|l) ?names?|name (first|last)|vorname|nachname"
    r"|pr[eé]nom|apellidos?|cognome|sobrenome|voornaam|achternaam)"
)
_FULL_NAME = re.compile(
    r"(.* )?(full|contact|owner|doctor|physician|manager|teacher|spouse|mother|father"
    rf"|(?!account){_PERSON})( s)? ?names?"
    r"|\u59d3\u540d|\u6c0f\u540d|\uc131\uba85|\u0444\u0438\u043e"  # in Chinese, Japanese, Korean and Russian
)
_POSSIBLE_NAME = re.compile(r"names?|first|last|nom|nombre|nome|naam|e ?mail")
_PLACE_OR_ORGANISATION = re.compile(
    r"\b(city|town|county|state|country|district|region|street|school|college|university|hospital|store|branch|brand"
    r"|company|location|place|station|neighbou?rhood|borough|municipality|month)\b"
)
_TOPONYM_WORDS = frozenset(("san", "santa", "são", "saint", "st", "st.", "fort", "port", "lake", "county", "street"))
_EMAIL_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
MIN_IDENTIFIER_LEVELS = 10


@functools.cache
def _load_common_names() -> frozenset[str]:
    return frozenset(resources.files("jbias._tables").joinpath("common_names.txt").read_text("utf-8").split())


def is_identifier_name(name: str) -> bool:
    """Whether a column with this name can identify a subject."""
    tokens = tokenise_name(name)
    return any(pattern.fullmatch(tokens) for pattern in (_SUBJECT_NAME, _ID_NAME, _FULL_NAME, _POSSIBLE_NAME))


def is_name_part(column: Column) -> bool:
    """Whether the column contains given names or surnames alone, which different people share."""
    tokens = tokenise_name(column.name)
    if _FULL_NAME.fullmatch(tokens) and not _NAME_PART.fullmatch(tokens):
        return False
    return not any(" " in level or "@" in level for level in column.levels[:: len(column.levels) // 3 + 1]) or bool(
        _NAME_PART.fullmatch(tokens)
    )


def is_personal(column: Column) -> bool:
    """Whether the column contains personal names or email addresses, by its name or by its values."""
    if column.is_numeric:
        return False
    tokens, level_count = tokenise_name(column.name), len(column.levels)
    if level_count > 2 and (_NAME_PART.fullmatch(tokens) or _FULL_NAME.fullmatch(tokens)):
        return True
    sample = column.levels[:: level_count // 500 + 1]
    if level_count >= MIN_IDENTIFIER_LEVELS and _POSSIBLE_NAME.fullmatch(tokens):
        return not is_date_column(sample.tolist())
    if level_count < 3 or _PLACE_OR_ORGANISATION.search(tokens):
        return False
    matches = [name for level in sample if (name := _find_personal_name(level))]
    return len(set(matches)) >= 3 and len(matches) >= 0.25 * len(sample)


def _find_personal_name(text: str) -> str | None:
    """Return the email address, or the first common name among the first three words."""
    if _EMAIL_ADDRESS.fullmatch(text):
        return text
    words = text.casefold().replace(",", " ").split()[:3]
    is_toponym = not _TOPONYM_WORDS.isdisjoint(words)
    return None if is_toponym else next((word for word in words if word in _load_common_names()), None)


def is_subject_id(column: Column) -> bool:
    """Whether the column is named as an identifier of people and has enough levels to be one."""
    tokens = tokenise_name(column.name)
    if len(column.levels) < MIN_IDENTIFIER_LEVELS or not _SUBJECT_NAME.fullmatch(tokens):
        return False
    if column.is_numeric:  # a numeric 'household' or 'family' is usually a size
        return column.is_integer and tokens not in ("household", "family")
    return not re.fullmatch(_PERSON, tokens) or any(map(str.isdigit, column.levels[0]))


def has_id_name(column: Column) -> bool:
    return bool(_ID_NAME.fullmatch(tokenise_name(column.name))) and (column.is_integer or not column.is_numeric)


def is_mostly_unique(column: Column) -> bool:
    return len(column.levels) > max((column.codes >= 0).sum() / 2, MIN_IDENTIFIER_LEVELS)


def is_row_identifier(column: Column) -> bool:
    """Strings or IDs that seldom repeat, or integers that never do and are an index or nearly consecutive."""
    if column.is_declared_categorical or not is_mostly_unique(column):
        return False
    if not column.is_numeric:
        return not is_date_column(column.labels)
    count = (column.codes >= 0).sum()
    if has_id_name(column):
        return True
    if len(column.levels) < count or not column.is_integer:
        return False
    return bool(_ROW_NUMBER_NAME.fullmatch(column.name) or (count >= 50 and np.ptp(column.levels) < 2 * count))


def find_identifier_reason(column: Column) -> str | None:
    """Return why the column is not a feature by default, or None."""
    if is_row_identifier(column):
        return "an identifier: its values seldom or never repeat"
    if is_personal(column):
        return "an identifier: personal names or addresses"
    return "an identifier of subjects" if is_subject_id(column) else None


def describe_levels(column: Column, max_count: int = 12) -> str:
    """List the levels for a message, unless they identify people."""
    if is_personal(column) or is_subject_id(column):
        return f"{len(column.levels):,} personal identifiers"
    return format_list(column.labels, max_count)

"""Parsing of dates, with the order of day, month and year inferred from the whole column."""

import datetime
import re
from collections.abc import Sequence

import numpy as np

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, None)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", re.IGNORECASE)
_TIME = re.compile(
    r"(?:T|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?\s?(?P<half>[AaPp][Mm])?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?(?: ?(?P<zone>[A-Z]{3,4}))?"
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_VERSION_NUMBER = re.compile(r"\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?")
_FIELD = r"(\d{1,4}|[^\W\d_]{3,9})(?:st|nd|rd|th)?"
_SEPARATOR = r"(?:[-/.,\u5e74\u6708] ?| )"
_DATE = re.compile(rf"{_FIELD}{_SEPARATOR}{_FIELD}(?:{_SEPARATOR}{_FIELD})?[.\u65e5]?")
_ORDERS = ("dmy", "mdy", "ymd")
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_SAMPLE_SIZE = 100
_MIN_DISTINCT_DAYS = 28  # a field with this many distinct values in 1..31 is the day, not a two-digit year

_Fields = tuple[str, str, str]  # year, month, day


def _split_time(text: str) -> tuple[str, float, str]:
    """Return the date part, the seconds since its midnight in UTC, and a time zone abbreviation of unknown offset."""
    if _TIME_OF_DAY.match(text):
        text = f"1970-01-01 {text}"
    if not (match := _TIME.search(text) if ":" in text else None):
        return text, 0.0, ""
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    offset = (60 * int(match["zone_hour"] or 0) + int(match["zone_minute"] or 0)) * (-1 if match["sign"] == "-" else 1)
    seconds = 60 * (60 * hour + int(match["minute"]) - offset) + float(match["second"] or 0)
    zone = "" if match["sign"] else match["zone"] or ""
    return text[: match.start()] + text[match.end() :], seconds, zone


def _assign_fields(date: str) -> dict[str, _Fields]:
    """Return the valid reading of `date` under each order. A self-describing date has the same under all."""
    if _VERSION_NUMBER.fullmatch(date) or not (match := _DATE.fullmatch(_WEEKDAY.sub("", date))):
        return {}
    first, second, third = match.groups()
    is_year = lambda field: len(field) == 4 and field.isdecimal()
    if third is None:  # a month and a year; '2024.01' is a number
        year, month = (first, second) if is_year(first) else (second, first)
        is_month = is_year(year) and "1800" <= year < "2200" and (month.isalpha() or len(month) == 2)
        readings = dict.fromkeys(_ORDERS, (year, month, "1")) if is_month else {}
    elif is_year(first):
        readings = dict.fromkeys(_ORDERS, (first, second, third))
    elif first.isalpha():
        readings = dict.fromkeys(_ORDERS, (third, first, second))
    elif second.isalpha():
        day_first = (third, second, first)
        readings = {"dmy": day_first, "mdy": day_first, "ymd": day_first if is_year(third) else (first, second, third)}
    else:
        readings = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    return {order: fields for order, fields in readings.items() if _convert_fields(fields, 1969) is not None}


def _convert_fields(fields: _Fields, first_year: int) -> int | None:
    """Return the days since 1970, or None. A two-digit year is in the century that starts at `first_year`."""
    year, month, day = fields
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        full_year = int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100
        return datetime.date(full_year, _MONTHS.get(month.lower()) or int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return None


def _choose_first_year(readings: Sequence[_Fields]) -> int:
    """Start the century after the largest gap between two-digit years, so that 1950 to 2005 stays in order."""
    years = np.unique([int(year) for year, _, _ in readings if len(year) == 2])
    if not len(years):
        return 1969
    last_year = 1969 + (int(years[np.diff(years, append=years[0] + 100).argmax()]) - 1969) % 100
    return last_year - 99


def is_date(text: str) -> bool:
    return bool(_assign_fields(_split_time(text)[0]))


def is_date_column(texts: Sequence[str]) -> bool:
    """Whether most of a sample of the distinct strings are dates, possibly with month names in another language."""
    sample = texts[:: len(texts) // _SAMPLE_SIZE + 1]
    has_month_name = lambda text: re.fullmatch(r"\d\d?\.?[ -][^\W\d]{3,9}\.?[ -](19|20)\d\d", text)
    dates = [text for text in sample if is_date(text) or has_month_name(text)]
    # Labels such as '2010-11' and '2019-20' are year ranges unless every one is a month.
    only_months = all(re.fullmatch(r"\d{4}.\d\d", text) for text in dates)
    return len(dates) > len(sample) / 2 and not (only_months and len(dates) < len(sample))


def parse_dates(column_name: str, texts: Sequence[str], date_order: str | None) -> np.ndarray:
    """Return the days since 1970 of the distinct strings of a column.

    Raises:
        ValueError: if a string is not a date, or if two orders give different dates and `date_order` is None.
    """
    dates, seconds, zones = zip(*map(_split_time, texts), strict=True)
    readings = {date: _assign_fields(date) for date in dict.fromkeys(dates)}
    valid_counts = {order: sum(order in reading for reading in readings.values()) for order in _ORDERS}
    orders = [order for order in _ORDERS if valid_counts[order] == len(readings)]
    if not orders:
        order = max(_ORDERS, key=valid_counts.__getitem__)
        invalid = next(text for text, date in zip(texts, dates, strict=True) if order not in readings[date])
        raise ValueError(
            f"column {column_name!r} contains dates, but {invalid[:60]!r} is not a valid date in the same format. "
            "Correct it, or pass --missing if it marks a missing value, --categorical or --exclude."
        )
    if len(abbreviations := sorted(set(zones) - {""})) > 1:
        raise ValueError(
            f"column {column_name!r} mixes the time zones {' and '.join(abbreviations[:2])}, whose offsets are not "
            "standardised. Write offsets such as -05:00, or pass --exclude."
        )
    order = date_order if date_order in orders else _choose_order(column_name, readings, orders)
    first_year = _choose_first_year([reading[order] for reading in readings.values()])
    days = {date: _convert_fields(reading[order], first_year) for date, reading in readings.items()}
    return np.array([days[date] for date in dates], float) + np.array(seconds) / 86400


def _choose_order(column_name: str, readings: dict[str, dict[str, _Fields]], orders: list[str]) -> str:
    if "ymd" in orders and len(orders) > 1:
        day_count = len({reading["ymd"][2] for reading in readings.values()})
        year_count = len({reading["ymd"][0] for reading in readings.values()})
        has_month_names = all(reading["ymd"][1].isalpha() for reading in readings.values())
        if day_count >= _MIN_DISTINCT_DAYS > year_count:
            return "ymd"
        if has_month_names or year_count >= _MIN_DISTINCT_DAYS > day_count:  # by convention, 21-Oct-05 is in 2005
            orders = orders[:-1]
    for date, reading in readings.items():
        if len({_convert_fields(reading[order], 1969) for order in orders}) > 1:
            flags = " or ".join(f"--date-order {order}" for order in orders)
            raise ValueError(f"the dates in column {column_name!r}, such as {date!r}, are ambiguous. Pass {flags}.")
    return orders[0]


def parse_compact_dates(values: np.ndarray) -> np.ndarray | None:
    """Return the days since 1970 if all the sorted `values` are integers such as 20241231, and otherwise None."""
    if not (len(values) and 1900_00_00 < values[0] <= values[-1] < 2100_00_00 and (values % 1 == 0).all()):
        return None
    days = [_convert_fields((text[:4], text[4:6], text[6:]), 1969) for text in values.astype(int).astype(str)]
    return None if None in days else np.array(days, float)

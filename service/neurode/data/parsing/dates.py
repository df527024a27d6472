"""Parsing formatted dates: 2024-01-31, 31.01.24, Mar-14, Jan 31, 2024 4:05 PM EST."""

import re
from datetime import datetime, time, timedelta

import polars as pl

from neurode.data.parsing.centuries import POSIX_FIRST_YEAR, expand_year
from neurode.data.parsing.text import (
    MISSING_MARKERS,
    contains_any,
    deduplicate_if_repetitive,
    list_distinct,
)
from neurode.data.parsing.zones import find_zone
from neurode.data.table import DateOrder

_MONTH_NAMES = (
    "january januar janvier janv enero ene",
    "february februar février févr febrero",
    "march märz mär mrz mars marzo",
    "april avril avr abril abr",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet juil julio",
    "august août agosto ago",
    "september sept septembre septiembre",
    "october oktober okt octobre octubre",
    "november novembre noviembre",
    "december dezember dez décembre déc diciembre dic",
)
_MONTHS = {
    name: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in [names[:3], *names.split()]
}
_TIME = re.compile(
    r"(?:,?\s+(?:at\s)?|t)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s?(?:(?P<meridiem>[ap])\.?m\.?(?![a-z]))?\s?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
    r"(?:\s?[(\[]?(?P<zone>[a-z][-a-z_/]*)[)\]]?)?$"
)
_TRAILING_YEAR = re.compile(r"( \d\d?:\d\d.*)( \d{4})$")  # Jan 31 16:05:00 EST 2024
# A region's offset depends on the date.
_TIME_NEEDS_DATE = r"(?i):\d\d.*(?:[^a-z][ecmp]t\W?$|/| \d{4}$)"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_NUMERIC_DATE = re.compile(r"(\d{4}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)")
_SHORT_ISO = re.compile(r"((?:19|20)\d\d)(?:-(\d\d)|(\d\d)(\d\d))")  # 2024-01, 20240131
_NUMERIC_MONTH = re.compile(r"(\d\d?)[-/]((?:19|20)\d\d)")  # 03/2014
_SHORT_MONTH = re.compile(r"([^\W\d]+)\.?(?:[-/]| ?')?(\d\d)")  # Mar-14; Mar 14 is a day
_STOP_WORD = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|de)\b")
_WORD = re.compile(r"\d+|[^\W\d]+|[^-/.,\s]")
_MAX_LENGTH = 60
_ISO_START = r"^[1-9]\d{3}-"
# Polars parses a format without fractional seconds several times faster.
_ISO_FORMATS = (
    "%Y-%m-%d",
    *(f"%Y-%m-%d{separator}%H:%M:%S{fraction}" for fraction in ("", "%.f") for separator in " T"),
    "%+",
)
_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy")
_OVER_TWELVE = "(?:1[3-9]|[23][0-9])"
_UNAMBIGUOUS_DATES: dict[DateOrder, str] = {
    "dmy": rf"{_OVER_TWELVE}[-/.] ?\d\d?[-/.] ?\d{{2,4}}",
    "mdy": rf"\d\d?[-/.] ?{_OVER_TWELVE}[-/.] ?\d{{2,4}}",
}
_SAMPLE_SIZE = 100
_EPOCH = datetime(1970, 1, 1)


def parse_date(
    text: str, order: DateOrder | None, first_year: int = POSIX_FIRST_YEAR
) -> datetime | None:
    """Return UTC, or None if `text` is not a date or needs another `order`."""
    if len(text) > _MAX_LENGTH:
        return None
    text = _WEEKDAY.sub("", text.lower())
    if ":" in text:
        text = _TRAILING_YEAR.sub(r"\2\1", text)
    time_part = _TIME.search(text)
    fields = _split_fields(text[: time_part.start()] if time_part else text, order)
    if fields is None or len(fields["y"]) not in (2, 4):
        return None
    try:
        year = int(fields["y"])
        if len(fields["y"]) == 2:
            year = expand_year(year, first_year)
        day = datetime(year, int(fields["m"]), int(fields["d"]))
        return _add_time(day, time_part) if time_part else day
    except ValueError, OverflowError:
        return None


def _split_fields(text: str, order: DateOrder | None) -> dict[str, str] | None:
    if digits := _NUMERIC_DATE.fullmatch(text):
        first, separator, second, third = digits.groups()
        if len(first) == 4:
            order = "ymd"
        elif separator == "." and order is None:
            order = "dmy"  # no country writes dots with the month first
        return dict(zip(order, (first, second, third), strict=True)) if order else None
    if short := _SHORT_ISO.fullmatch(text):
        return {"y": short[1], "m": short[2] or short[3], "d": short[4] or "1"}
    if month := _NUMERIC_MONTH.fullmatch(text):
        return {"y": month[2], "m": month[1], "d": "1"}
    if (month := _SHORT_MONTH.fullmatch(text)) and month[1] in _MONTHS:
        return {"y": month[2], "m": str(_MONTHS[month[1]]), "d": "1"}
    words = _WORD.findall(_STOP_WORD.sub("", text))
    months = [str(_MONTHS[word]) for word in words if word in _MONTHS]
    numbers = [word for word in words if word.isdecimal()]
    if len(months) != 1 or len(numbers) != len(words) - 1:
        return None
    if len(numbers) == 1 and len(numbers[0]) == 4:
        numbers.append("1")
    if len(numbers) != 2:
        return None
    year, day = numbers if len(numbers[0]) == 4 else reversed(numbers)
    return {"y": year, "m": months[0], "d": day}


def _add_time(day: datetime, time_part: re.Match[str]) -> datetime:
    hour, minute = int(time_part["hour"]), int(time_part["minute"])
    seconds = float((time_part["second"] or "0").replace(",", "."))
    time(hour, minute, int(seconds))  # raises for times such as 25:61
    if time_part["meridiem"]:
        hour = hour % 12 + 12 * (time_part["meridiem"] == "p")
    local = day + timedelta(hours=hour, minutes=minute, seconds=seconds)
    zone = find_zone(time_part["zone"] or "utc")
    if zone is None:
        raise ValueError(f"{time_part['zone']!r} is not a time zone.")
    if not time_part["sign"]:
        return local - (zone.utcoffset(local) or timedelta())
    offset = timedelta(
        hours=int(time_part["zone_hours"]), minutes=int(time_part["zone_minutes"] or 0)
    )
    return local + offset if time_part["sign"] == "-" else local - offset


def is_date(text: str) -> bool:
    """A month alone, such as Mar-14, does not count, as it is also a common column name."""
    return not is_month(text) and any(parse_date(text, order) for order in _ORDERS)


def is_month(text: str) -> bool:
    """Whether `text` is a month and a year in a form such as Mar-14 or 03/2014."""
    has_form = _SHORT_MONTH.fullmatch(text) or _NUMERIC_MONTH.fullmatch(text)
    return bool(has_form and parse_date(text, None))


def may_be_days_of_month(cells: list[str]) -> bool:
    """Whether the distinct `cells`, such as Mar-14, may be days with no year."""
    matches = [match for cell in cells if (match := _SHORT_MONTH.fullmatch(cell))]
    months, numbers = {match[1] for match in matches}, {int(match[2]) for match in matches}
    if not numbers or not numbers <= set(range(1, 32)):
        return False
    is_joined = cells[0].isalnum() and not cells[0].isupper()  # Oct18, unlike SAS's OCT18
    return is_joined or len(numbers) >= 28 or (len(months) <= 2 and len(numbers) >= 5)


def detect_date_orders(text: pl.Series) -> set[DateOrder]:
    """Return each order of day and month that some cell requires."""
    orders: set[DateOrder] = set()
    text = deduplicate_if_repetitive(text)
    for order, day in _UNAMBIGUOUS_DATES.items():
        pattern = rf"^(?:[A-Za-z]+\.?,? +)?({day})"
        matches = (re.match(pattern, cell) for cell in text.filter(text.str.contains(pattern)))
        if any(parse_date(match[1], order) for match in matches if match):
            orders.add(order)
    return orders


def parse_dates(text: pl.Series, order: DateOrder | None, first_year: int) -> pl.Series:
    """Return Date, or Datetime if any cell has a time of day. An invalid cell becomes null."""
    if len(text) < _SAMPLE_SIZE:
        return narrow_to_date(_parse_distinct(text, order, first_year))
    timestamps = _parse_iso_dates(text)
    if timestamps is None:
        cells = deduplicate_if_repetitive(text)
        can_split = contains_any(cells, ":") and not cells.str.contains(_TIME_NEEDS_DATE).any()
        parse = _parse_dates_and_times if can_split else _parse_distinct
        timestamps = parse(text, order, first_year)
    return narrow_to_date(timestamps)


def _parse_distinct(text: pl.Series, order: DateOrder | None, first_year: int) -> pl.Series:
    cells = list_distinct(text)
    timestamps = (parse_date(cell, order, first_year) for cell in cells)
    microseconds = [value and (value - _EPOCH) // timedelta.resolution for value in timestamps]
    physical = text.replace_strict(cells, pl.Series(microseconds, dtype=pl.Int64), default=None)
    return physical.cast(pl.Datetime("us"))


def _parse_dates_and_times(text: pl.Series, order: DateOrder | None, first_year: int) -> pl.Series:
    """Parse dates and times separately, as each has far fewer distinct values than the pairs."""
    cell, offset = pl.first(), pl.first().str.find(r" \d\d?:\d\d")
    days, times = text.to_frame().select(
        day=(cell.str.head(offset) + " 0:00").fill_null(cell),
        time_part=str(_EPOCH.date()) + cell.str.slice(offset).fill_null(""),
    )
    time_offsets = _parse_distinct(times, None, first_year) - _EPOCH
    timestamps = _parse_distinct(days, order, first_year) + time_offsets
    is_valid = timestamps.is_between(datetime.min, datetime.max) & (
        text.str.len_chars() <= _MAX_LENGTH
    )
    return timestamps.set(~is_valid, None).alias(text.name)


def _parse_iso_dates(text: pl.Series) -> pl.Series | None:
    """Parse with Polars, which is fast, if the whole column has one ISO 8601 format."""
    sample = text.head(_SAMPLE_SIZE)
    if sample.count() and not sample.str.contains(_ISO_START).any():
        return None
    for iso_format in _ISO_FORMATS:
        for cells in (sample, text):
            timestamps = cells.str.to_datetime(
                iso_format, time_unit="us", time_zone="UTC", strict=False, cache=False
            )
            unparsed = cells.filter(timestamps.is_null() | ~cells.str.contains(_ISO_START))
            if any(cell.lower() not in MISSING_MARKERS for cell in list_distinct(unparsed)):
                break
        else:
            return timestamps.dt.replace_time_zone(None)
    return None


def narrow_to_date(timestamps: pl.Series) -> pl.Series:
    """Cast to Date if every time is midnight."""
    days = timestamps.cast(pl.Date)
    return days if (days.cast(timestamps.dtype) == timestamps).all() else timestamps

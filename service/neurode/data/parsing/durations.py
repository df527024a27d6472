"""Parsing elapsed times and times of day as seconds: 00:00:00.040, 12:34.5, 1 day, 2:03:04."""

import re

import polars as pl

from neurode.data.parsing.text import split_words
from neurode.data.table import ClockFormat

_DURATION = (
    r"^(?:(?P<sign>-)|(?P<days>[0-9]{1,6})(?: days?,? |\.))?"
    r"(?P<first>[0-9]{1,6}):(?P<second>[0-5][0-9])(?::(?P<third>[0-5][0-9]))?"
    r"(?:[.,](?P<fraction>[0-9]{1,12}))?(?: ?(?P<meridiem>[AaPp])[Mm])?$"
)
_TIME_NAME = re.compile(r"time|duration|elapsed|clock|offset|zeit|dauer|\b(?:t|lap|hour)\b")


def is_duration(cell: str, column_name: str) -> bool:
    """Two fields alone may be a ratio or a score, such as 60:40, so they need a time-like name."""
    match = re.fullmatch(_DURATION, cell)
    return match is not None and bool(
        any(match.group("third", "fraction", "meridiem"))
        or _TIME_NAME.search(split_words(column_name))
    )


def detect_clock_format(text: pl.Series) -> ClockFormat:
    """Return what two fields mean in this column, as in 12:34."""
    has_minutes_first = text.str.contains(r"^-?(?:[0-9]+:[0-9]+[.,][0-9]+|[3-5][0-9]:[0-9]+)$")
    return "mm:ss" if has_minutes_first.any() else "hh:mm"


def parse_durations(text: pl.Series, clock: ClockFormat) -> pl.Series:
    """Return seconds. An invalid cell becomes null."""
    days, first, second, third = (
        pl.col(name).cast(pl.Int64) for name in ("days", "first", "second", "third")
    )
    fraction, meridiem = pl.col("fraction"), pl.col("meridiem").str.to_lowercase()
    starts_with_minutes = (
        third.is_null() & meridiem.is_null() & (fraction.is_not_null() | (clock == "mm:ss"))
    )
    hours = pl.coalesce(first % 12 + 12 * (meridiem == "p"), first)
    whole = (
        pl.when(starts_with_minutes)
        .then(60 * first + second)
        .otherwise(3600 * hours + 60 * second + third.fill_null(0))
    ) + 86_400 * days.fill_null(0)
    # Through a literal, so that 1:01.04 equals the number 61.04.
    literal = pl.format("{}{}.{}", pl.col("sign").fill_null(""), whole, fraction.fill_null("0"))
    is_valid = (meridiem.is_null() | (first <= 12)) & (days.is_null() | third.is_not_null())
    fields = text.str.extract_groups(_DURATION).struct.unnest()
    return fields.select(pl.when(is_valid).then(literal.cast(pl.Float64)).alias(text.name))[:, 0]

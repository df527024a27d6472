"""A spreadsheet's day numbers: 45322 is 2024-01-31, and a fraction is the time of day."""

import re
from typing import Any

import polars as pl

from neurode.data.parsing.centuries import BIRTH_NAME
from neurode.data.parsing.text import split_words

_DATE_NAME = re.compile(r"date\b|datum\b|\b(?:datetime|timestamp|dt|dob|fecha)\b|ed (?:at|on)$")
_NOT_A_DATE_NAME = re.compile(
    r"to ?date|(?:up|candi|vali|man|consoli|liqui|accommo)date|\b(?:amount|amt|balance|bal|price"
    r"|value|income|salary|miles|mileage|odometer|days|seconds|ms|count|id|since)\b"
)
_UNIX_EPOCH = 25_569
# Spreadsheets count a 29 February 1900, so earlier numbers are off by one.
_MIN_DAY, _MAX_DAY = 61, 99_999
_YEAR_1910, _YEAR_1960, _YEAR_1980, _YEAR_2100 = 3_654, 21_916, 29_221, 73_051


def is_date_name(name: str) -> bool:
    words = split_words(name)
    return bool(_DATE_NAME.search(words)) and not _NOT_A_DATE_NAME.search(words)


def are_day_numbers(values: pl.Series, *, is_declared: bool) -> bool:
    """Whether the numbers `values` are dates. Unless `is_declared`, their name must say so."""
    if not (is_declared or is_date_name(values.name)) or not values.count():
        return False
    statistics: Any = values.min(), values.median(), values.max()
    low, median, high = map(float, statistics)
    if is_declared:
        return _YEAR_1910 <= median <= _MAX_DAY  # smaller numbers may be years
    # SAS and Unix count days from 1960 and 1970, which gives smaller numbers.
    is_birth = BIRTH_NAME.search(split_words(values.name))
    is_recent = high >= _YEAR_1960 if is_birth else median >= _YEAR_1980
    return is_recent and low >= _YEAR_1910 and high < _YEAR_2100


def convert_day_numbers(values: pl.Series) -> pl.Series:
    """Return Datetime, to the millisecond as in a spreadsheet. A number out of range is null."""
    days = values.cast(pl.Float64)
    days = days.set(~days.is_between(_MIN_DAY, _MAX_DAY).fill_null(False), None)
    milliseconds = ((days - _UNIX_EPOCH) * 86_400_000).round().cast(pl.Int64)
    return (milliseconds * 1000).cast(pl.Datetime("us"))

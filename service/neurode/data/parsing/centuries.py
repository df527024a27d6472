"""Choosing the 100 years that a column's two-digit years stand for."""

import re
from collections.abc import Collection
from itertools import pairwise

import polars as pl

from neurode.data.parsing.text import split_words

POSIX_FIRST_YEAR = 1969
"""For a format that has no `first_year`."""

BIRTH_NAME = re.compile(r"birth|\bborn\b|\bdob\b|\bd o b\b|\bbday|geburt|naissance|nacimiento")
_FUTURE_NAME = re.compile(r"matur|expir|\b(?:due|end|until|payoff|balloon|reset)\b|fällig")
_MARGIN_YEARS = 10
_MAX_TERM_YEARS = 50


def has_short_year(text: pl.Series) -> pl.Series:
    """Mask the dates with a two-digit year: those with no four digits before the time."""
    return ~text.str.contains(r"^[^:]*?[0-9]{4}")


def choose_first_year(
    name: str, short_years: Collection[int], full_years: Collection[int], current_year: int
) -> int:
    """`short_years` are 0 to 99, and `full_years` were written with four digits."""
    words = split_words(name)
    if BIRTH_NAME.search(words):
        return current_year - 99
    horizon = current_year + (_MAX_TERM_YEARS if _FUTURE_NAME.search(words) else _MARGIN_YEARS)
    if not short_years:
        latest = min(max(full_years, default=0) + _MARGIN_YEARS, current_year + _MAX_TERM_YEARS)
        return max(horizon, latest) - 99
    # The years form one period, which starts after the widest gap between them, modulo 100.
    years = sorted(short_years)
    gap, start = max((b - a, b % 100) for a, b in pairwise([*years, years[0] + 100]))
    start = expand_year(start, horizon - 99)
    end = start + 100 - gap
    if end > current_year + _MAX_TERM_YEARS:
        start, end = start - 100, end - 100
    return min(start, max(horizon, end + _MARGIN_YEARS) - 99)


def expand_year(year: int, first_year: int) -> int:
    """Return the year from `first_year` on whose last two digits are those of `year`."""
    return first_year + (year - first_year) % 100


def move_to_century(dates: pl.Series, first_year: int) -> pl.Series:
    """Apply `expand_year` to each of `dates`."""
    years = dates.dt.year()
    shifts = first_year + (years - first_year) % 100 - years
    return dates.dt.offset_by(shifts.cast(pl.String) + "y")

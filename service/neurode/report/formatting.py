"""Formatting of the report's values. None is a value that is unavailable."""

from datetime import datetime

MISSING = "\N{EN DASH}"
_MINUS = str.maketrans("-", "\N{MINUS SIGN}")


def format_percent(value: float | None) -> str:
    """A rate below 1% has a second decimal, as defaults can be that rare."""
    if value is None:
        return MISSING
    return f"{value:z.{2 if 0 < abs(value) < 0.01 else 1}%}".translate(_MINUS)


def format_fixed(value: float | None, digits: int = 3) -> str:
    return MISSING if value is None else f"{value:z,.{digits}f}".translate(_MINUS)


def format_count(value: float | None) -> str:
    return format_fixed(value, 0)


def format_number(value: float | None) -> str:
    """For a value of any magnitude."""
    if value is None or 100 <= abs(value) < 1e12:
        return format_count(value)
    return f"{value:z#.3g}".translate(_MINUS)


def format_tick(value: float) -> str:
    return f"{value:z,.10g}".translate(_MINUS)


def format_percent_tick(value: float) -> str:
    return f"{format_tick(100 * value)}%"


def format_time(time: datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M")

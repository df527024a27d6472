"""Time zones that are written by name: EST, ET, Europe/Berlin."""

from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

_NAMES_BY_OFFSET_HOURS = {
    -10: "hst",
    -9: "akst",
    -8: "pst akdt",
    -7: "mst pdt",
    -6: "cst mdt",
    -5: "est cdt",
    -4: "edt ast",
    -3: "adt brt",
    0: "wet",
    1: "cet mez bst west",
    2: "cest mesz eet sast",
    3: "eest msk",
    5.5: "ist",
    8: "awst hkt sgt",
    9: "jst kst",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
_FIXED_ZONES = dict.fromkeys(["z", "ut", "utc", "gmt"], UTC) | {
    name: timezone(timedelta(hours=hours))
    for hours, names in _NAMES_BY_OFFSET_HOURS.items()
    for name in names.split()
}
_REGIONS = {
    "et": "america/new_york",
    "ct": "america/chicago",
    "mt": "america/denver",
    "pt": "america/los_angeles",
}
AMBIGUOUS_ZONES = ("AST", "BST", "CST", "IST")
"""Abbreviations that several countries use."""


def find_zone(name: str) -> tzinfo | None:
    """`name` is in lower case."""
    if name in _FIXED_ZONES:
        return _FIXED_ZONES[name]
    name = _REGIONS.get(name, name)
    key = _get_region_keys().get(name) if "/" in name else None
    return ZoneInfo(key) if key else None


@cache
def _get_region_keys() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones()}

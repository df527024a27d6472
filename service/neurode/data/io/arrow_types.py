"""Converting the nested and extension types of Parquet files to plain columns."""

import json
import re
from collections.abc import Iterator

import polars as pl

from neurode.data.io.raw_table import Notes

_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
_UUID_GROUPS = r"^(.{8})(.{4})(.{4})(.{4})(.{12})$"
_PERIOD_FREQUENCY = re.compile(r'"freq":\s*"\d*([A-Za-z]+)(?:-([A-Z]{3}))?"')
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_PERIOD_MONTHS = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_PERIOD_MICROSECONDS = {"us": 1, "ms": 10**3, "s": 10**6, "min": 60 * 10**6, "h": 3600 * 10**6}
_PERIOD_ALIASES = {"U": "us", "L": "ms", "S": "s", "T": "min", "H": "h"}  # before pandas 2.2


def flatten_column(series: pl.Series, notes: Notes) -> Iterator[pl.Series]:
    """Yield one column, or one for each field of a record."""
    name, dtype = series.name, series.dtype
    if isinstance(dtype, pl.BaseExtension):
        series = series.ext.storage()
        if dtype.ext_name() == "pandas.period" and series.dtype.is_integer():
            series = _convert_periods(series, dtype.ext_metadata() or "", notes)
        yield from flatten_column(series, notes)
    elif dtype == pl.Struct:
        notes.add("Records became columns, with a dot between the names.")
        for field in series.struct.unnest():
            yield from flatten_column(field.alias(f"{name}.{field.name}"), notes)
    elif dtype.is_nested():
        notes.add("lists were read as JSON text.", name)
        cells = (None if c is None else json.dumps(c, default=str) for c in series.to_list())
        yield pl.Series(name, cells, pl.String)
    elif dtype == pl.Binary:
        yield _decode_binary(series)
    elif isinstance(dtype, pl.Datetime):
        yield series.to_physical().cast(pl.Datetime(dtype.time_unit))  # the values are UTC
    elif dtype == pl.Time:
        yield series.dt.to_string("%H:%M:%S%.f")
    else:
        yield series


def _decode_binary(series: pl.Series) -> pl.Series:
    """Keep images, and convert other bytes to text: as UTF-8, a UUID or hexadecimal."""
    if any(series.bin.starts_with(signature).any() for signature in _IMAGE_SIGNATURES):
        return series
    try:
        text = series.cast(pl.String)
        if not text.str.contains(r"[\x00-\x08]").any():
            return text
    except pl.exceptions.ComputeError:
        pass
    digits = series.bin.encode("hex")
    if (series.bin.size() == 16).all():
        return digits.str.replace(_UUID_GROUPS, "${1}-${2}-${3}-${4}-${5}")
    return ("0x" + digits).alias(series.name)


def _convert_periods(ordinals: pl.Series, metadata: str, notes: Notes) -> pl.Series:
    """Return the start of each pandas period. Its ordinal counts periods from 1970."""
    match = _PERIOD_FREQUENCY.search(metadata)
    unit, anchor = match.groups() if match else ("", "")
    unit, ordinal = _PERIOD_ALIASES.get(unit, unit), pl.first().cast(pl.Int64)
    if unit in _PERIOD_MONTHS:
        end_month = _MONTHS.index(anchor) + 1 if anchor in _MONTHS else 12
        months = ordinal * _PERIOD_MONTHS[unit] + end_month - 12
        start = pl.date(1970 + months // 12, months % 12 + 1, 1)
    elif unit in _PERIOD_MICROSECONDS:
        start = (ordinal * _PERIOD_MICROSECONDS[unit]).cast(pl.Datetime("us"))
    elif unit == "W":
        end_day = _WEEKDAYS.index(anchor) if anchor in _WEEKDAYS else 0
        start = (7 * ordinal + end_day - 10).cast(pl.Date)
    elif unit == "D":
        start = ordinal.cast(pl.Date)
    else:
        notes.add("periods of this frequency were read as their count from 1970.", ordinals.name)
        return ordinals
    notes.add("each period was read as its start.", ordinals.name)
    return ordinals.to_frame().select(start.alias(ordinals.name)).to_series()

"""Mapping the dtypes of Parquet files and data frames to the few that a `Table` holds."""

import math
from datetime import date

import polars as pl

from neurode.data.parsing.dates import narrow_to_date
from neurode.errors import InvalidInput


def normalize_dtype(series: pl.Series) -> pl.Series:
    """Cast to Int64, finite Float64, Date, Datetime or Binary, or else to String for parsing."""
    dtype = series.dtype
    if dtype in (pl.Int64, pl.String, pl.Binary):
        return series
    if dtype.is_float():
        if dtype != pl.Float64:  # via String, so that 0.1 stays 0.1
            series = series.cast(pl.String).cast(pl.Float64)
        if math.isfinite(series.sum()):
            return series
        return series.cast(pl.String) if series.is_infinite().any() else series.fill_nan(None)
    if dtype.is_integer():
        integers = series.cast(pl.Int64, strict=False)
        return integers if integers.null_count() == series.null_count() else series.cast(pl.String)
    if dtype == pl.Duration:
        return series.dt.total_microseconds() / 1e6
    if dtype in (pl.Date, pl.Datetime):
        return _normalize_dates(series)
    check_scalar_dtype(series.name, dtype)
    return series.cast(pl.String)


def check_scalar_dtype(name: str, dtype: pl.DataType) -> None:
    if dtype.is_nested() or dtype == pl.Object:
        detail = f"Column '{name}' holds lists or records. Give each value its own column."
        raise InvalidInput("unreadable_file", detail)


def _normalize_dates(series: pl.Series) -> pl.Series:
    if series.dtype == pl.Datetime:
        series = narrow_to_date(series.dt.convert_time_zone("UTC").dt.replace_time_zone(None))
    if not series.cast(pl.Date).is_between(date.min, date.max).all():
        detail = f"Column '{series.name}' has dates outside the years 1 to 9999. Correct them."
        raise InvalidInput("unreadable_file", detail)
    return series if series.dtype == pl.Date else series.dt.cast_time_unit("us")

"""Fitting a `Feature` to a column, and converting columns to numeric arrays."""

import numpy as np
import polars as pl

from neurode.arrays import F64, Ints
from neurode.data.batch import UNSEEN
from neurode.data.images import detect_drawings
from neurode.data.schema import Feature
from neurode.data.table import Column
from neurode.limits import get_limits

SMALL_TABLE_ROWS = 50
"""Up to this row count, a value that occurs once is kept: it may be the only example there is."""

_MAX_ONE_HOT_VALUES = 50_000_000
"""Rows times categories. A long table keeps fewer categories, so its encoding fits in memory."""
_MICROSECONDS_PER_DAY = 86_400e6


def fit_feature(series: pl.Series, column: Column, grid: tuple[int, int] | None = None) -> Feature:
    name, missing = column.name, series.null_count() > 0
    if column.type == "image":
        drawings = grid is not None and detect_drawings(series.drop_nulls().to_list())
        return Feature(name=name, type="image", grid=grid, drawings=drawings)
    if column.type in ("category", "text"):
        categories = sorted(find_frequent_values(series, get_category_limit(len(series))))
        return Feature(
            name=name,
            type="category",
            missing=missing,
            categories=categories,
            spelling=column.spelling,
        )
    values = to_floats(series)
    has_values = series.null_count() < len(series)
    return Feature(
        name=name,
        type="date" if column.type == "date" else "number",
        unit=column.unit,
        missing=missing,
        low=float(np.fmin.reduce(values)) if has_values else None,
        high=float(np.fmax.reduce(values)) if has_values else None,
        spelling=column.spelling,
    )


def get_category_limit(row_count: int) -> int:
    return min(get_limits().categories, max(100, _MAX_ONE_HOT_VALUES // max(row_count, 1)))


def find_frequent_values(series: pl.Series, max_count: int) -> list[str]:
    """Exclude values that occur once: they are uninformative, and may identify a person."""
    counts = series.cast(pl.String).drop_nulls().alias("value").value_counts()
    if len(series) > SMALL_TABLE_ROWS:
        counts = counts.filter(counts["count"] > 1)
    return counts.top_k(max_count, by=["count", "value"])["value"].to_list()


def list_classes(series: pl.Series) -> list[str]:
    """Numbers sort numerically, so class 10 follows class 9."""
    return series.drop_nulls().unique().sort().cast(pl.String).to_list()


def to_floats(series: pl.Series) -> F64:
    """Dates become days since 1970 and nulls become NaN. The result may be a read-only view."""
    if series.dtype.is_temporal():
        return to_floats(series.dt.epoch("us")) / _MICROSECONDS_PER_DAY
    return (series if series.dtype == pl.Float64 else series.cast(pl.Float64)).to_numpy()


def to_category_codes(series: pl.Series, categories: list[str]) -> F64:
    text = series.cast(pl.String)
    codes = to_floats(text.cast(pl.Enum(categories), strict=False).to_physical())
    return np.where(np.isnan(codes) & text.is_not_null().to_numpy(), UNSEEN, codes)


def factorize(series: pl.Series) -> Ints:
    """Return an integer code for each value, from 0 in order of first occurrence."""
    ranks = series.rank("dense").fill_null(0).to_numpy()
    first_rows = np.flatnonzero(series.is_first_distinct().to_numpy())
    code_by_rank = np.zeros(len(series) + 1, np.int64)
    code_by_rank[ranks[first_rows]] = np.arange(len(first_rows))
    return code_by_rank.take(ranks)

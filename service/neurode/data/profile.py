"""Summary statistics of each column, and a JSON preview of rows."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from neurode.data.table import Column, ColumnType, Table

Value = int | float | str
"""A number, or a date in ISO 8601."""

_BIN_COUNT = 20
_MAX_FREQUENT_VALUES = 10
_MAX_VALUE_LENGTH = 200
_OVERFLOW_SCALE = 2.0**64  # a power of two, so that scaling is exact
_EPOCH = datetime(1970, 1, 1)


class Histogram(BaseModel):
    """counts[i] values lie in [edges[i], edges[i + 1]). The last bin includes its right edge."""

    edges: list[Value]
    counts: list[int]


class ValueCount(BaseModel):
    value: str
    count: int


class ColumnProfile(BaseModel):
    """`min` to `histogram` describe numbers and dates; `frequent`, categories and text."""

    name: str
    type: ColumnType
    unit: str | None = None
    missing: int
    distinct: int
    min: Value | None = None
    max: Value | None = None
    mean: Value | None = None
    quartiles: list[Value] | None = None
    histogram: Histogram | None = None
    frequent: list[ValueCount] | None = None


def profile_table(table: Table) -> list[ColumnProfile]:
    series_by_name = table.frame.to_dict()
    return [_profile_column(series_by_name[column.name], column) for column in table.columns]


def to_json_rows(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Return flat objects with exact numbers, dates in ISO 8601 and images in base64."""
    rows = frame.with_columns(pl.col(pl.Binary).bin.encode("base64")).to_dicts()
    for name, dtype in frame.schema.items():
        if dtype in (pl.Date, pl.Datetime):
            for row in rows:
                row[name] = row[name] and row[name].isoformat()
    return rows


def _profile_column(series: pl.Series, column: Column) -> ColumnProfile:
    values = series.drop_nulls()
    if values.is_empty() or column.type == "image":
        statistics: dict[str, Any] = {"distinct": values.n_unique()}
    elif column.type in ("number", "date"):
        statistics = _describe_distribution(values)
    else:
        statistics = _count_values(values)
    return ColumnProfile(
        **column.model_dump(include={"name", "type", "unit", "missing"}), **statistics
    )


def _count_values(values: pl.Series) -> dict[str, Any]:
    counts = values.alias("value").value_counts()
    top = counts.top_k(_MAX_FREQUENT_VALUES, by=["count", "value"], reverse=[False, True])
    frequent = [
        ValueCount(value=value[:_MAX_VALUE_LENGTH], count=count)
        for value, count in sorted(top.rows(), key=lambda row: (-row[1], row[0]))
    ]
    return {"distinct": counts.height, "frequent": frequent}


def _describe_distribution(series: pl.Series) -> dict[str, Any]:
    # The statistics below are much faster on sorted values, and NumPy sorts faster than Polars.
    array = np.sort(series.to_physical().to_numpy())
    values = pl.Series(array).set_sorted()
    low, high = values[0], values[-1]
    scale = _OVERFLOW_SCALE if max(-low, high) > 1e290 else 1
    scaled: Any = values if scale == 1 else values / scale
    quartiles = scaled.quantile([0.25, 0.5, 0.75], "linear")
    edges, counts = _compute_histogram(array, low, high)
    is_number = series.dtype.is_numeric()

    def format_value(value: float) -> Value:
        return value if is_number else _format_date(value, series.dtype)

    return {
        "distinct": 1 + np.count_nonzero(array[1:] != array[:-1]),
        "min": format_value(low),
        "max": format_value(high),
        "mean": format_value(scaled.mean() * scale),
        "quartiles": [format_value(quartile * scale) for quartile in quartiles],
        "histogram": Histogram(edges=list(map(format_value, edges)), counts=counts),
    }


def _compute_histogram(values: np.ndarray, low: Any, high: Any) -> tuple[list[float], list[int]]:
    """Return the edges and counts of sorted `values`. Integers in a narrow range get a bin each."""
    # This form of interpolation cannot overflow.
    points = {low * (1 - i / _BIN_COUNT) + high * (i / _BIN_COUNT) for i in range(1, _BIN_COUNT)}
    edges = [low, *sorted(point for point in points if float(low) < point < float(high)), high]
    if isinstance(low, int) and high - low < _BIN_COUNT:
        edges = list(range(low, high + 2))
    return edges, np.diff([0, *values.searchsorted(edges[1:-1]), len(values)]).tolist()


def _format_date(physical_value: float, dtype: pl.DataType) -> str:
    is_date = dtype == pl.Date
    offset = timedelta(days=physical_value) if is_date else timedelta(microseconds=physical_value)
    timestamp = _EPOCH + min(max(offset, datetime.min - _EPOCH), datetime.max - _EPOCH)
    return (timestamp.date() if is_date else timestamp).isoformat()

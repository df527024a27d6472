"""Encodes pandas and Polars frames for requests, and converts predictions to frames."""

import io
from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
import polars as pl

from neurode.client.responses import Json
from neurode.client.values import to_builtin
from neurode.data.coercion import require_columns
from neurode.data.io.dtypes import normalize_dtype
from neurode.data.prediction_table import build_prediction_columns
from neurode.errors import InvalidInput

_COMPATIBLE_TYPES: list[set[type]] = [{str}, {bool}, {bytes}, {date}, {datetime}, {int, float}]


def to_polars(frame: Any) -> pl.DataFrame:
    """Convert column by column, as `pl.from_pandas` needs PyArrow. The index is dropped."""
    if isinstance(frame, pl.DataFrame):
        return frame
    if not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
        raise TypeError(f"Expected a pandas or Polars DataFrame, got {type(frame).__name__}.")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise InvalidInput("duplicate_column", f"Duplicate column name '{duplicate}'. Rename one.")
    return pl.DataFrame([_to_series(str(name), column) for name, column in frame.items()])


def _to_series(name: str, column: Any) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        values = column.to_numpy()
        is_temporal = dtype.kind in "mM"
        return pl.Series(name, values.astype(f"{dtype.kind}8[us]") if is_temporal else values)
    values = column.astype(object).to_numpy(na_value=None).tolist()
    if not set(map(type, values)) <= {str, type(None)}:
        values = [to_builtin(value) for value in values]
    value_types = set(map(type, values)) - {type(None)}
    if not any(value_types <= allowed for allowed in _COMPATIBLE_TYPES):
        values = [None if value is None else str(value) for value in values]
    return pl.Series(name, values, strict=False)


class FrameRows:
    def __init__(self, frame: Any, keep: Sequence[str]) -> None:
        self._original, self._frame = frame, to_polars(frame)
        self._keep = list(dict.fromkeys(keep))
        require_columns(self._keep, self._frame.columns)
        self._json_frame = pl.DataFrame([_normalize_series(series) for series in self._frame])

    def __len__(self) -> int:
        return self._frame.height

    def encode_json(self, start: int, end: int) -> bytes:
        buffer = io.BytesIO()
        self._json_frame[start:end].write_json(buffer)
        return buffer.getvalue()

    def format_predictions(
        self, predictions: list[Json], get_sequence_column: Callable[[], str | None]
    ) -> Any:
        columns = build_prediction_columns(_flatten_predictions(predictions), self._keep)
        table = pl.DataFrame(columns).with_columns(pl.col(pl.Null).cast(pl.String))
        is_polars = self._original is self._frame
        indices: slice | list[int]
        if "row" in predictions[0]:  # a window's prediction is aligned with its last row
            indices = [prediction["row"] for prediction in predictions]
        elif len(predictions) == len(self):
            indices = slice(None)
        elif (column := get_sequence_column()) and column in self._frame.columns:
            indices = self._frame[column].is_first_distinct().arg_true().to_list()
        else:
            return table if is_polars else type(self._original)(table.to_dict(as_series=False))
        if is_polars:
            return pl.DataFrame([*(self._frame[name][indices] for name in self._keep), *table])
        kept = self._original.iloc[indices, [self._frame.get_column_index(n) for n in self._keep]]
        return kept.assign(**{series.name: series.to_numpy() for series in table})


def _normalize_series(series: pl.Series) -> pl.Series:
    """Apply the normalization that an upload applies."""
    if series.dtype.is_nested():  # the server ignores it unless it is a feature
        return series
    if series.dtype == pl.Binary:
        return series.bin.encode("base64")
    if series.dtype == pl.Object:
        return pl.Series(series.name, [None if value is None else str(value) for value in series])
    return normalize_dtype(series.cast(pl.Float64) if series.dtype == pl.Decimal else series)


def _flatten_predictions(predictions: list[Json]) -> list[Json]:
    """Move intervals and explanations to top-level fields, each of which becomes a column."""
    if not predictions[0].keys() & {"intervals", "contributions"}:
        return predictions
    for prediction in predictions:
        for target, (low, high) in prediction.pop("intervals", {}).items():
            prediction |= {f"low_{target}": low, f"high_{target}": high}
        if "contributions" in prediction:
            prediction |= _flatten_field("baseline", prediction.pop("baseline"))
            prediction |= _flatten_field("contribution", prediction.pop("contributions"))
            prediction["reasons"] = " ".join(reason["message"] for reason in prediction["reasons"])
    return predictions


def _flatten_field(name: str, value: Any) -> Json:
    if not isinstance(value, dict):
        return {name: value}
    flattened = (_flatten_field(f"{name}_{key}", item) for key, item in value.items())
    return {field: leaf for fields in flattened for field, leaf in fields.items()}

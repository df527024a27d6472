"""Predictions as the columns of a table."""

from collections.abc import Collection
from typing import Any

import polars as pl

_PREFIXES = {"probabilities": "probability", "values": "predicted", "outputs": "output"}


def build_prediction_columns(
    predictions: list[dict[str, Any]], reserved_names: Collection[str]
) -> list[pl.Series]:
    """Flatten one model's predictions. A name in `reserved_names` gets the prefix predicted_."""
    columns: dict[str, list[Any]] = {}
    for field, first in predictions[0].items():
        values: list[Any] = [prediction.get(field) for prediction in predictions]
        if field in _PREFIXES:
            for key in first if isinstance(first, dict) else range(len(first)):
                columns[f"{_PREFIXES[field]}_{key}"] = [value[key] for value in values]
        elif not isinstance(first, dict | list):
            columns[field] = values
    warnings = (map(_format_warning, each.get("warnings", ())) for each in predictions)
    columns["warnings"] = [" ".join(texts) or None for texts in warnings]
    series = []
    for name, values in columns.items():
        while name in reserved_names:
            name = f"predicted_{name}"
        series.append(pl.Series(name, values, strict=False))
    return series


def _format_warning(warning: dict[str, Any]) -> str:
    return f"{warning['column']}: {warning['message']}" if warning["column"] else warning["message"]

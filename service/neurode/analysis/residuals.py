"""Aggregates of a regression's held-out residuals: each actual value less its prediction."""

from typing import Any

import numpy as np

from neurode.arrays import F64, Floats
from neurode.data.batch import Batch
from neurode.data.binding import invert_differencing
from neurode.data.schema import Schema

_MAX_TARGETS = 8
_MAX_BANDS = 10
_MIN_BAND_ROWS = 10  # so that no band reveals one row
_HISTOGRAM_BINS = 21
_MAX_VALUE = 1e100


def describe_residuals(
    schema: Schema, held_out: Batch | None, outputs: Floats | None
) -> dict[str, Any]:
    """Return the metric `residuals`, by target, or nothing if it does not apply."""
    if schema.task != "regression" or held_out is None or outputs is None:
        return {}
    assert held_out.targets is not None
    actual, predicted = (
        np.asarray(invert_differencing(schema, held_out, array), np.float64).T
        for array in (held_out.targets, outputs)
    )
    weights = np.ones(len(outputs)) if held_out.weights is None else held_out.weights
    residuals = {}
    for name, *columns in zip(schema.targets[:_MAX_TARGETS], actual, predicted, strict=False):
        mask = (np.abs(columns) < _MAX_VALUE).all(axis=0) & (weights > 0)
        if mask.sum() >= 2 * _MIN_BAND_ROWS:
            residuals[name] = _describe_target(columns[0][mask], columns[1][mask], weights[mask])
    return {"residuals": residuals}


def _describe_target(actual: F64, predicted: F64, weights: F64) -> dict[str, Any]:
    residuals, order = actual - predicted, np.argsort(predicted, kind="stable")
    bands = []
    for rows in np.array_split(order, min(_MAX_BANDS, len(order) // _MIN_BAND_ROWS)):
        means = np.average([predicted[rows], actual[rows]], axis=1, weights=weights[rows])
        quantiles = _compute_quantiles(residuals[rows], [0.05, 0.95], weights[rows])
        values = zip(
            ("predicted", "observed", "low", "high"), [*means.tolist(), *quantiles], strict=True
        )
        bands.append({"rows": len(rows), **dict(values)})
    [limit] = _compute_quantiles(np.abs(residuals), [0.99], weights)
    edges = np.linspace(-1, 1, _HISTOGRAM_BINS + 1) * (limit or 1)
    counts, _ = np.histogram(residuals.clip(edges[0], edges[-1]), edges, weights=weights)
    return {
        "mean": float(np.average(residuals, weights=weights)),
        "bands": bands,
        "edges": edges.tolist(),
        "shares": (counts / counts.sum()).tolist(),
    }


def _compute_quantiles(values: F64, levels: list[float], weights: F64) -> list[float]:
    return list(np.quantile(values, levels, weights=weights, method="inverted_cdf").tolist())

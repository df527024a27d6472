"""Partial dependence: the mean output when one input is set to the same value in every row."""

from typing import NamedTuple

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.background import Background
from neurode.analysis.columns import MAX_BATCH_VALUES, compute_outputs, compute_quantiles
from neurode.arrays import F64

_LEVELS = np.linspace(0.02, 0.98, 17)
_MAX_CATEGORIES = 6
_MAX_ROWS = 256


class PartialDependence(NamedTuple):
    values: F64
    """Ascending quantiles of the input, or the codes of its most frequent categories."""
    outputs: F64
    """[values, outputs]"""
    missing_outputs: F64 | None
    """[outputs] for a missing value, if the training data had any."""


def compute_partial_dependence(
    model: Model, background: Background, input_index: int
) -> PartialDependence | None:
    """It reads the version's synthetic rows, and no dataset. None if they all lack the input."""
    feature, column = model.schema.inputs[input_index], background.inputs[:, input_index]
    if feature.type == "category":
        codes, counts = np.unique(column[column >= 0], return_counts=True)
        values = codes[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
    else:
        quantiles = compute_quantiles(column[:, None], _LEVELS)
        values = np.unique(quantiles[np.isfinite(quantiles)])
    if not len(values):
        return None
    row_cost = len(_LEVELS) * (len(model.schema.inputs) + len(model.schema.output_names))
    row_count = min(len(column), _MAX_ROWS, max(MAX_BATCH_VALUES // row_cost, 1))
    rows = background.inputs[np.arange(row_count) * len(column) // row_count]

    def compute_mean_output(value: float) -> F64:
        rows[:, input_index] = value
        return np.asarray(compute_outputs(model, rows.copy()).mean(axis=0))

    outputs = np.array([compute_mean_output(value) for value in values])
    return PartialDependence(
        values, outputs, compute_mean_output(np.nan) if feature.missing else None
    )

"""Arrays [predictions, targets] of numeric targets, in which NaN is a missing value."""

import numpy as np

from neurode.arrays import F64, Bools, Floats
from neurode.data.encoder import Scaling, drop_missing, fit_scaling
from neurode.data.schema import Schema


def get_target_floors(schema: Schema) -> F64:
    """[targets]: 0 for a non-negative target, and otherwise minus infinity."""
    return np.array([0.0 if name in schema.nonnegative else -np.inf for name in schema.targets])


def get_output_floors(schema: Schema) -> F64:
    """As `get_target_floors`, except that a difference from the previous target has no floor."""
    floors = get_target_floors(schema)
    return np.full_like(floors, -np.inf) if schema.predicts_change else floors


def fit_target_scaling(targets: F64, scaling: Scaling) -> F64:
    """Return [2, targets]: the center and the scale of each target's present values."""
    return np.column_stack([fit_scaling(drop_missing(column), scaling) for column in targets.T])


def compute_residuals(outputs: Floats, targets: Floats) -> F64:
    """`outputs - targets`, with 0 where a target is missing. A NaN output still gives NaN."""
    return np.where(np.isnan(targets), np.float64(0), outputs - targets)


def average_present(values: Floats | Bools, targets: Floats, weights: Floats | None = None) -> F64:
    """[targets]: the mean of `values` over the rows that have each target, or 0 if none has.
    `weights` is [rows]."""
    is_present = ~np.isnan(targets)
    row_weights = is_present if weights is None else is_present * weights[:, None]
    sums = np.where(is_present, values * row_weights, 0).sum(axis=0, dtype=np.float64)
    totals = row_weights.sum(axis=0)
    return np.asarray(sums / np.where(totals > 0, totals, 1))

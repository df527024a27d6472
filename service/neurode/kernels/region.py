"""Tests whether rows lie inside a bounding box and a union of ellipsoids.

`ellipsoids` is [ellipsoids, axes + 1, MAX_AXES]: each one's precision matrix, then its centre,
zero-padded. `axes` is [axes, 5]: the input's index, its lower and upper clipping bounds, and the
offset and scale that standardise it.
"""

import numpy as np

from neurode.arrays import F32, F64
from neurode.kernels.compile import inline, kernel

MAX_AXES = 32
"""A whole number of vectors. Loops read it from the array's shape: with a constant they are
unrolled into scalar code, which is four times slower."""

_IMPUTATION_SWEEPS = 4


@inline
def _standardise_row(features: F64, row: int, axes: F64, scratch: F32) -> bool:
    """Write the row to scratch[0], and return whether any value is missing."""
    has_missing = False
    for i in range(len(axes)):
        value = features[row, np.uint64(axes[i, 0])]
        has_missing |= value != value
        value = axes[i, 1] if value < axes[i, 1] else value
        value = axes[i, 2] if value > axes[i, 2] else value
        scratch[0, i] = (value - axes[i, 3]) * axes[i, 4]
    return has_missing


@inline
def _multiply_precision_row(ellipsoids: F32, index: int, i: int, scratch: F32) -> np.float32:
    total = np.float32(0)
    for j in range(ellipsoids.shape[2]):
        total += ellipsoids[index, i, j] * scratch[1, j]
    return total


@inline
def _compute_distance(ellipsoids: F32, index: int, has_missing: bool, scratch: F32) -> float:
    """The squared Mahalanobis distance of scratch[0]. scratch[1] gets its offset."""
    axis_count = ellipsoids.shape[1] - 1
    for j in range(ellipsoids.shape[2]):
        offset = scratch[0, j] - ellipsoids[index, axis_count, j]
        scratch[1, j] = offset if offset == offset else np.float32(0)
    if has_missing:
        # Gauss-Seidel: impute each missing value with the one that minimises the distance.
        for _ in range(_IMPUTATION_SWEEPS):
            for i in range(axis_count):
                if scratch[0, i] != scratch[0, i]:
                    gradient = _multiply_precision_row(ellipsoids, index, i, scratch)
                    scratch[1, i] -= gradient / ellipsoids[index, i, i]
    total = np.float32(0)
    for i in range(axis_count):
        total += scratch[1, i] * _multiply_precision_row(ellipsoids, index, i, scratch)
    return float(total)


@kernel
def count_rows_outside(
    features: F64, bounds: F64, axes: F64, ellipsoids: F32, distances: F64
) -> int:
    """Count the rows outside `bounds` [2, inputs] or at a distance above 1 from every ellipsoid.

    `distances` [rows] gets the squared distance from the first ellipsoid within 1, or else from the
    nearest. A row outside `bounds` gets infinity.
    """
    scratch = np.empty((2, MAX_AXES), np.float32)
    for j in range(ellipsoids.shape[2]):
        scratch[0, j] = 0
    rows_outside = 0
    for row in range(len(features)):
        is_outside = False
        for i in range(features.shape[1]):
            is_outside |= (features[row, i] < bounds[0, i]) | (features[row, i] > bounds[1, i])
        min_distance = np.inf if is_outside or len(ellipsoids) else 0.0
        if not is_outside:
            has_missing = _standardise_row(features, row, axes, scratch)
            for index in range(len(ellipsoids)):
                distance = _compute_distance(ellipsoids, index, has_missing, scratch)
                min_distance = distance if distance < min_distance else min_distance
                if distance <= 1:
                    break
        distances[row] = min_distance
        rows_outside += min_distance > 1
    return rows_outside

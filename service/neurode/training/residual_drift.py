"""Detecting slow drift: the residuals are correlated in row order, even if the features are not.

A log that is sampled every few hours has adjacent rows that differ widely, by the daily cycle
alone. So the test averages over several lags, and asks nothing of the features.
"""

import numpy as np
import polars as pl

from neurode.arrays import F64, Ints
from neurode.training import surrogate
from neurode.training.autocorrelation import can_split_in_blocks, is_sorted_in_runs

_MIN_ROWS = 500
_MAX_LAG = 10
_MIN_AUTOCORRELATION = 0.15
"""Ten standard errors at `_MIN_ROWS`. Tables that are loosely ordered by location reach 0.1."""
_MAX_RUN_FRACTION = 0.2
"""A target that is constant over more of the rows was a sort key."""
_SAMPLE_WINDOWS = 25
_MAX_STRATA = 50
_MIN_SECONDARY_KEY_LEVELS = 25
"""An hour or a month also rises in runs, but has fewer distinct values than this."""
_MIN_RESIDUAL_VARIANCE = 0.01


def has_drift(
    features: pl.DataFrame, targets: pl.DataFrame, columns: pl.DataFrame, *, is_classification: bool
) -> bool:
    """`columns` are those that the table may be sorted by, whether or not they are features."""
    if features.height < _MIN_ROWS:
        return False
    rows = _sample_windows(features.height)
    if any(map(_is_sort_key, targets[rows])):
        return False
    if (strata := _assign_strata(columns[rows])) is None:
        return False
    values = surrogate.encode_targets(targets[rows], is_classification=is_classification)
    design = surrogate.build_design(features[rows], len(rows))
    correlations = [_measure_drift(design, column, strata) for column in values.T]
    correlation = np.mean(correlations) if is_classification else max(correlations)
    return bool(correlation > _MIN_AUTOCORRELATION) and can_split_in_blocks(
        features, targets, is_classification=is_classification
    )


def _sample_windows(row_count: int) -> Ints:
    """Return ascending row indices, in evenly spaced windows of consecutive rows."""
    if row_count <= surrogate.MAX_SAMPLE_ROWS:
        return np.arange(row_count)
    length = surrogate.MAX_SAMPLE_ROWS // _SAMPLE_WINDOWS
    starts = np.arange(_SAMPLE_WINDOWS) * (row_count - length) // (_SAMPLE_WINDOWS - 1)
    return (starts[:, None] + np.arange(length)).ravel()


def _is_sort_key(target: pl.Series) -> bool:
    """Whether equal values of `target` were sorted together, in the table or in parts of it."""
    run_lengths = np.bincount(target.drop_nulls().rle_id().to_numpy())
    return bool(run_lengths.max(initial=0) > _MAX_RUN_FRACTION * len(target)) or _is_in_runs(target)


def _is_in_runs(series: pl.Series) -> bool:
    """Whether `series` changes far less often than it would in shuffled rows."""
    shares = series.unique_counts().to_numpy() / len(series)
    return bool(series.rle_id()[-1] < 0.1 * len(series) * (1 - shares @ shares))


def _assign_strata(columns: pl.DataFrame) -> Ints | None:
    """Number the ranges of rows within which the sort keys are nearly constant. Return None if a
    secondary sort key varies within them, as its effect could not be told from drift."""
    row_count = columns.height
    is_start = np.zeros(row_count, bool)
    for series in columns:
        runs = series.rle_id().to_numpy().astype(np.int64)
        level_count, is_change = series.n_unique(), np.diff(runs, prepend=0) > 0
        is_primary_key = runs[-1] < min(1.2 * level_count, row_count / 2)
        if is_primary_key or (series.dtype == pl.String and _is_in_runs(series)):
            is_start |= is_change
        elif level_count >= _MIN_SECONDARY_KEY_LEVELS and is_sorted_in_runs(series):
            present = series.drop_nulls()
            if not (present.is_sorted() or present.is_sorted(descending=True)):
                return None
            is_start[:: row_count // _MAX_STRATA] = True
    return np.cumsum(is_start)


def _measure_drift(design: F64, target: F64, strata: Ints) -> float:
    """Return the mean autocorrelation of the residuals, less each stratum's mean, up to
    `_MAX_LAG`."""
    is_present = ~np.isnan(target)
    if is_present.sum() < _MIN_ROWS:
        return 0.0
    design, target, strata = design[is_present], target[is_present], strata[is_present]
    residuals = target - design @ surrogate.fit_ridge(design, target)
    residuals -= (np.bincount(strata, residuals) / np.maximum(np.bincount(strata), 1))[strata]
    # The floor keeps the lack of fit of a nearly exact model from counting as drift.
    variance = max(residuals.var(), _MIN_RESIDUAL_VARIANCE * target.var(), 1e-12)
    covariances = [np.mean(residuals[lag:] * residuals[:-lag]) for lag in range(1, _MAX_LAG + 1)]
    return float(np.mean(covariances) / variance)

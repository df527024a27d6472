"""Detecting a log: adjacent rows are so alike that a random split would score near copies.

Each test compares the differences between adjacent rows with those between rows about 2% of the
table apart (a variogram). In a table that is merely sorted the two are equal.
"""

from itertools import combinations

import numpy as np
import polars as pl

from neurode.arrays import F64, Ints
from neurode.data.columns import factorize, to_floats
from neurode.training import column_names, surrogate
from neurode.training.column_names import matches_name
from neurode.training.splits import CROSS_FIT_FOLDS

_MIN_ROWS = 200
_MIN_FAR_LAG, _FAR_LAG_FRACTION = 8, 0.02
_SAMPLE_ROWS = 2000
_MIN_PAIRS = 30
_MIN_FEATURE_AUTOCORRELATION, _MIN_RESIDUAL_AUTOCORRELATION = 0.5, 0.2
_MIN_VARIANCE = 1e-3
"""Of a standardized target's residuals. Below it the target is a function of the features, which
blocks would only make each network extrapolate."""
_MIN_SMOOTH_FRACTION = 1 / 3
_MIN_MEAN_CROSSINGS = 3
_MIN_SORT_KEY_LEVELS = 10
_MAX_SET_POINTS = 64


def is_autocorrelated(
    features: pl.DataFrame, targets: pl.DataFrame, *, is_classification: bool
) -> bool:
    """Whether the features move smoothly in file order, and so does what they leave unexplained."""
    if features.height < _MIN_ROWS:
        return False
    rows = _sample_triples(features)
    sample = features[rows]
    numbers = [s for s in sample if s.dtype.is_numeric() and s.n_unique() > 2]
    smooth_count = sum(_is_smooth(s) and not is_sorted_in_runs(features[s.name]) for s in numbers)
    if smooth_count < max(1, _MIN_SMOOTH_FRACTION * len(numbers)):
        return False
    values = surrogate.encode_targets(targets[rows], is_classification=is_classification)
    design, filled = surrogate.build_design(sample, len(rows)), np.nan_to_num(values)
    residuals = values - design @ surrogate.fit_ridge(design, filled)
    if is_classification:
        columns = [residuals]
    else:
        columns = [r for r in residuals.T if np.nansum(r**2) > _MIN_VARIANCE * np.isfinite(r).sum()]
    if max(map(_measure_autocorrelation, columns), default=0) < _MIN_RESIDUAL_AUTOCORRELATION:
        return False
    return can_split_in_blocks(features, targets, is_classification=is_classification)


def can_split_in_blocks(
    features: pl.DataFrame, targets: pl.DataFrame, *, is_classification: bool
) -> bool:
    """Whether the row order may be time, rather than the order of the targets or of a sweep."""
    if is_classification and not _has_classes_throughout(targets.to_series()):
        return False
    return not any(map(is_sorted_in_runs, targets)) and not _is_sweep(features)


def find_clocks(features: pl.DataFrame) -> list[str]:
    """Return the columns that count a log's time: they rise throughout, in steps of one size."""
    names = []
    for series in features:
        if series.dtype.is_numeric() and not series.null_count():
            steps = np.diff(to_floats(series.head(20 * surrogate.MAX_SAMPLE_ROWS)))
            rises, fall_count = steps[steps > 0], int(np.sum(steps < 0))
            if len(rises) > max(len(steps) / 25, 100 * fall_count):
                low, high = np.quantile(rises, [0.25, 0.75])
                names += [series.name] if high < 2.5 * low else []
    return names


def _sample_triples(features: pl.DataFrame) -> Ints:
    """Return [3 * samples] row indices: the samples, their successors, and distant rows."""
    row_count, rng = features.height, np.random.default_rng(0)
    far_lag = max(_MIN_FAR_LAG, int(_FAR_LAG_FRACTION * row_count))
    rows = surrogate.sample_evenly(row_count - 2 * far_lag, _SAMPLE_ROWS)
    far_rows = rows + rng.integers(far_lag // 2, 2 * far_lag, len(rows))
    for series in features:
        # A table that is sorted by ZIP code has similar neighbors for that reason alone.
        is_shared = matches_name(column_names.SHARED_CATEGORY, series.name)
        if series.dtype == pl.String or is_shared:
            runs = series.rle_id().to_numpy().astype(np.int64)
            is_sort_key = (
                _MIN_SORT_KEY_LEVELS <= runs[-1] < row_count / 2
                and runs[-1] < 1.2 * series.n_unique()
            )
            if is_sort_key:
                starts, ends = (np.searchsorted(runs, runs[rows] + offset) for offset in (0, 1))
                rows, starts, ends = (array[rows + 1 < ends] for array in (rows, starts, ends))
                far_rows = rng.integers(starts, ends - 1)
                far_rows += far_rows >= rows
                break
    return np.concatenate([rows, rows + 1, far_rows])


def _measure_autocorrelation(triples: F64) -> float:
    first, adjacent, distant = triples.reshape(3, len(triples) // 3, -1)
    near, far = (np.sum((other - first) ** 2, axis=1) for other in (adjacent, distant))
    near, far = near[~np.isnan(near)], far[~np.isnan(far)]
    if min(len(near), len(far)) < _MIN_PAIRS or far.mean() < 1e-9:
        return 0.0
    # Subtract a standard error or two, so that a few outliers cannot decide.
    noise = 1.5 * np.sqrt(near.var() / len(near) + far.var() / len(far))
    return float(1 - (near.mean() + noise) / far.mean())


def _is_smooth(triples: pl.Series) -> bool:
    """A column must both rise and fall, which excludes one that is merely sorted."""
    scores = surrogate.standardize_series(triples)
    path = scores[: len(scores) // 3]
    crossings = np.count_nonzero(np.diff(path[~np.isnan(path)] > 0))
    is_correlated = _measure_autocorrelation(scores) > _MIN_FEATURE_AUTOCORRELATION
    return bool(crossings >= _MIN_MEAN_CROSSINGS and is_correlated)


def _has_classes_throughout(target: pl.Series) -> bool:
    """Whether nearly every row's class also occurs outside its block, where it can be learned."""
    codes = factorize(target)
    blocks = np.arange(len(codes)) * CROSS_FIT_FOLDS // len(codes)
    counts = np.zeros((codes.max() + 1, CROSS_FIT_FOLDS), np.int64)
    np.add.at(counts, (codes, blocks), 1)
    is_confined = np.count_nonzero(counts, axis=1) <= 2
    return bool(counts[is_confined].sum() <= 0.02 * len(codes))


def is_sorted_in_runs(series: pl.Series) -> bool:
    """Whether `series` was the last sort key: it nearly always changes in one direction."""
    steps = np.diff(to_floats(series.drop_nulls().head(20 * surrogate.MAX_SAMPLE_ROWS).rank()))
    rises, falls = np.sum(steps > 0), np.sum(steps < 0)
    return bool(min(rises, falls) < 0.1 * max(rises, falls))


def _is_sweep(features: pl.DataFrame) -> bool:
    """Whether two columns step through a grid of set points, and visit each in one run of rows."""
    head = features.head(20 * surrogate.MAX_SAMPLE_ROWS)
    numbers = [
        series
        for series in head
        if series.dtype.is_numeric() and not matches_name(column_names.CALENDAR_UNIT, series.name)
    ]
    set_points = [codes for series in numbers if (codes := _find_set_points(series)) is not None]
    for first, second in combinations(set_points, 2):
        cells = first * _MAX_SET_POINTS + second
        cell_count, run_count = (
            np.count_nonzero(np.bincount(cells)),
            1 + np.sum(np.diff(cells) != 0),
        )
        grid_size = (first.max() + 1) * (second.max() + 1)
        # A sweep may be repeated, and may leave out the points above the full-load curve.
        if cell_count >= max(9, 0.55 * grid_size) and run_count <= 3 * cell_count:
            return True
    return False


def _find_set_points(series: pl.Series) -> Ints | None:
    """Return each row's level, if the values form a few clusters with wide gaps between them."""
    values = np.nan_to_num(surrogate.standardize_series(series))
    distinct = np.unique(values)
    gaps = np.diff(distinct)
    is_boundary = gaps > 0.25 * gaps.max(initial=0)
    starts = distinct[1:][is_boundary]
    if not 2 <= len(starts) < _MAX_SET_POINTS or gaps[is_boundary].sum() < 0.5 * gaps.sum():
        return None
    return np.searchsorted(starts, values, side="right")

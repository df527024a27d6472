"""Telling class codes, such as fault codes 100, 205 and 330, from amounts with few values.

Among similar rows an amount passes through its values in order, so the nearest row with another
value has an adjacent one. Between classes there is no such preference.
"""

import numpy as np
import polars as pl

from neurode.arrays import F64, Ints
from neurode.training import surrogate
from neurode.training.column_names import CALENDAR_UNIT, CLASS_CODE, matches_name

MAX_CODE_COUNT = 20
_MIN_ROWS_PER_CODE = 5
_SAMPLE_ROWS = 600
_MIN_FIXED_WIDTH_KAPPA, _MIN_KAPPA = 0.25, 0.7
_MIN_DISTANT_RATIO = 0.2


def has_class_codes(target: pl.Series, features: pl.DataFrame) -> bool:
    """`target` holds whole numbers, with at most `MAX_CODE_COUNT` distinct values."""
    rows = target.is_not_null().arg_true().to_numpy()
    code_count = target.drop_nulls().n_unique()
    if code_count < 3 or len(rows) < _MIN_ROWS_PER_CODE * code_count:
        return False
    if matches_name(CLASS_CODE, target.name):
        return True
    if not features.width or matches_name(CALENDAR_UNIT, target.name):
        return False
    if (min_kappa := _select_min_kappa(target)) is None:
        return False
    rows = rows[surrogate.sample_evenly(len(rows), _SAMPLE_ROWS)]
    ranks = np.unique(target[rows].to_numpy(), return_inverse=True)[1]
    if ranks.max() < 2 or _is_category_attribute(target[rows], features[rows]):
        return False
    kappa, distant_ratio = _measure_order(ranks, _compute_distances(features[rows], ranks))
    return kappa > min_kappa and distant_ratio > max(1 - kappa, _MIN_DISTANT_RATIO)


def _select_min_kappa(target: pl.Series) -> float | None:
    """Return how predictable the values must be to count as codes, or None if they cannot be.

    An amount that is constant within clusters of rows also shows no order among neighbors, so the
    values themselves must resemble codes.
    """
    codes, counts = np.unique(target.drop_nulls().to_numpy().astype(float), return_counts=True)
    if codes[0] < -1:
        return None
    widths = {len(f"{code:.0f}") for code in codes[codes > 0]}
    if len(widths) == 1 and codes[-1] >= 100:
        return _MIN_FIXED_WIDTH_KAPPA
    # Counts and sizes have consecutive values, or a tail of rare ones.
    if np.median(np.diff(codes)) < 2 or counts.min() < _MIN_ROWS_PER_CODE:
        return None
    return _MIN_KAPPA


def _is_category_attribute(target: pl.Series, features: pl.DataFrame) -> bool:
    """Whether one category determines `target`, as a province determines its population."""
    return any(
        pl.DataFrame({"category": series, "target": target}).n_unique() == series.n_unique()
        for series in features
        if series.dtype == pl.String and _MIN_ROWS_PER_CODE * series.n_unique() <= len(series)
    )


def _compute_distances(features: pl.DataFrame, ranks: Ints) -> F64:
    """Return [rows, rows]. A column weighs more the better it separates the values."""
    columns = [
        surrogate.encode_levels(series, MAX_CODE_COUNT)
        if series.dtype == pl.String
        else np.nan_to_num(surrogate.standardize_series(series.rank()))
        for series in features
    ]
    points, sizes = np.column_stack(columns), np.bincount(ranks)
    points -= points.mean(axis=0)
    sums = (ranks == np.arange(len(sizes))[:, None]) @ points
    points *= np.sqrt((sums**2 / sizes[:, None]).sum(axis=0) / len(ranks))
    # The jitter breaks ties, which would otherwise follow the file's order.
    points += 1e-4 * np.random.default_rng(0).normal(size=points.shape)
    squares = np.sum(points**2, axis=1)
    distances: F64 = squares + squares[:, None] - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    return distances


def _measure_order(ranks: Ints, distances: F64) -> tuple[float, float]:
    """Return Cohen's kappa of the nearest neighbor, and how often the nearest other value is not
    adjacent, relative to chance. For an amount, the second falls to 0 as the first rises."""
    shares = np.bincount(ranks) / len(ranks)
    agreement, chance = np.mean(ranks[distances.argmin(axis=1)] == ranks), shares @ shares
    kappa = (agreement - chance) / (1 - chance)
    gaps = np.abs(ranks - ranks[:, None])
    nearest_gaps = gaps[np.arange(len(ranks)), np.where(gaps > 0, distances, np.inf).argmin(axis=1)]
    expected = np.mean(np.sum(gaps > 1, axis=1) / np.sum(gaps > 0, axis=1))
    return float(kappa), float(np.mean(nearest_gaps > 1) / expected)

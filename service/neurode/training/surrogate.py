"""An additive ridge regression that stands in for the network while a table is being examined."""

import numpy as np
import polars as pl

from neurode.arrays import F64, Ints
from neurode.data.columns import factorize, to_floats
from neurode.data.encoder import drop_missing, fit_scaling

MAX_SAMPLE_ROWS = 5000
_MAX_COLUMNS = 48
_MAX_LEVELS = 24
_MAX_CLASSES = 8
_MAX_Z_SCORE = 5.0
_MIN_ROWS_PER_TERM = 8


def sample_evenly(count: int, max_count: int = MAX_SAMPLE_ROWS) -> Ints:
    """Return ascending indices: one at random from each of `max_count` equal intervals."""
    if count <= max_count:
        return np.arange(count)
    edges = np.arange(max_count + 1) * count // max_count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def select_columns(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Return a bounded number of the columns `names`, without images."""
    names = [name for name in names if frame.schema[name] != pl.Binary]
    return pl.DataFrame([frame[names[index]] for index in sample_evenly(len(names), _MAX_COLUMNS)])


def standardize_series(series: pl.Series) -> F64:
    """Return z-scores, with NaN for a missing value."""
    values = to_floats(series)
    center, scale = fit_scaling(drop_missing(values), "standard")
    return values / scale - center / scale if scale else values * 0


def encode_levels(series: pl.Series, max_count: int) -> F64:
    """Return [rows, levels]: indicators of the most frequent values."""
    codes = factorize(series)
    levels = np.argsort(-np.bincount(codes), kind="stable")[:max_count]
    return np.asarray(codes[:, None] == levels, np.float64)


def encode_targets(frame: pl.DataFrame, *, is_classification: bool) -> F64:
    """Return [rows, outputs]: class indicators, or clipped z-scores with NaN where missing."""
    if is_classification:
        return encode_levels(frame.to_series(), _MAX_CLASSES)
    scores = np.column_stack([standardize_series(series) for series in frame])
    return scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def build_design(features: pl.DataFrame, row_count: int) -> F64:
    """Return [rows, terms]: an intercept, category indicators and a linear spline per number."""
    terms, hinges = [np.ones((row_count, 1))], []
    for series in features:
        if series.dtype == pl.String:
            terms.append(encode_levels(series, _MAX_LEVELS))
            continue
        scores = np.nan_to_num(standardize_series(series)).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        terms.append(scores[:, None])
        if series.null_count():
            terms.append(series.is_null().to_numpy()[:, None])
        knots = np.unique(np.quantile(scores, [0.25, 0.5, 0.75]))
        hinges.append(np.maximum(scores[:, None] - knots, 0))
    design = np.hstack(terms + hinges)
    if design.shape[1] * _MIN_ROWS_PER_TERM > row_count:
        return np.hstack(terms)
    return design


def fit_ridge(design: F64, targets: F64) -> F64:
    """Return the coefficients. Scale a term up to weaken its penalty."""
    penalty = np.eye(design.shape[1])
    penalty[0, 0] = 1e-9  # the intercept
    return np.linalg.solve(design.T @ design + penalty, design.T @ targets)

"""Sample weights: each row's share of the population that the rows were drawn from."""

from typing import overload

import numpy as np
import polars as pl

from neurode.arrays import F64, Bools, Ints
from neurode.data.columns import to_floats
from neurode.errors import MAX_LISTED_CELLS, BadCell, InvalidInput

_MIN_RATIO = 1e-30
"""Of a weight to the largest, so that every weight is positive in float32."""
_FULL_WEIGHT_QUANTILE, _MIN_THINNED_ROWS = 0.9, 30


def read_weights(series: pl.Series, is_required: Bools | bool) -> F64:
    """Return [rows]. A row outside the mask `is_required` may lack a weight, and then gets 0."""
    if not series.dtype.is_numeric() and series.null_count() < len(series):
        message = f"The 'weight' column '{series.name}' must hold numbers. Correct its values."
        raise InvalidInput("invalid_weight", message)
    weights = to_floats(series)
    for is_invalid, problem in (
        (np.isnan(weights) & is_required, "is missing"),
        (weights < 0, "is negative"),
        (np.isinf(weights), "is infinite"),
    ):
        if len(rows := np.flatnonzero(is_invalid)):
            message = f"{problem}, but a 'weight' must be a number of at least 0"
            cells = [BadCell(row, series.name, message) for row in rows[:MAX_LISTED_CELLS].tolist()]
            detail = f"In {len(rows):,} of the rows, '{series.name}' {message}."
            raise InvalidInput("invalid_weight", detail, cells)
    return np.nan_to_num(weights)


@overload
def normalize_weights(weights: F64) -> F64: ...
@overload
def normalize_weights(weights: F64 | None) -> F64 | None: ...
def normalize_weights(weights: F64 | None) -> F64 | None:
    """Scale positive `weights` to a mean of 1."""
    if weights is None or not len(weights):
        return weights
    weights = np.maximum(weights / weights.max(), _MIN_RATIO)  # the sum then cannot overflow
    return np.asarray(weights / weights.mean())


def count_effective_rows(weights: F64) -> float:
    """Kish's effective sample size: how many equal rows would estimate a mean as precisely."""
    return float(len(weights) / np.square(normalize_weights(weights)).mean())


def sample_population(
    row_count: int, weights: F64 | None, max_count: int, rng: np.random.Generator
) -> Ints:
    """Return up to `max_count` distinct indices of rows that are distributed like the population.

    Light rows are thinned out, by sequential Poisson sampling, so any prefix is such a sample too.
    The heaviest rows, which hold a tenth of the weight, are undercounted so that enough remain.
    """
    if weights is None or not row_count:
        return rng.choice(row_count, min(row_count, max_count), replace=False)
    weights = normalize_weights(weights)
    full = np.quantile(weights, _FULL_WEIGHT_QUANTILE, method="inverted_cdf", weights=weights)
    count = min(max(round(row_count / full), _MIN_THINNED_ROWS), max_count)
    # Evenly spaced draws along the sorted weights give each stratum its exact share.
    draws = np.empty(row_count)
    order = np.lexsort((rng.random(row_count), weights))
    draws[order] = (rng.random() + np.arange(row_count) * (5**0.5 - 1) / 2) % 1
    return np.argsort(draws / weights)[:count]


def resample_rows(weights: F64, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` indices in random order, each repeated in proportion to its weight.

    Systematic sampling has less variance than independent draws.
    """
    cumulative = weights.cumsum()
    points = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return rng.permutation(np.searchsorted(cumulative[:-1], points, side="right"))

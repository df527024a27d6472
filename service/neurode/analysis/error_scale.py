"""The typical size of a target's error, as a product of factors of the prediction and the inputs.

Factors are added greedily, as in gradient boosting, while one is statistically significant.
Homoscedastic errors therefore keep a constant scale.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.algorithms.validation import check_array, check_condition, check_range
from neurode.arrays import F64, Bools, Ints
from neurode.state import Stored

_MIN_BIN_ROWS, _MAX_BINS = 30, 12
_MAX_FACTORS = 8
_PREDICTION_SIGNIFICANCE, _INPUT_SIGNIFICANCE = 0.05, 0.02
_MAX_RATIO = 6.0
"""An error counts as at most this multiple of the mean, so that one outlier selects no factor."""
_MIN_FACTOR = 0.02
_END_FRACTION, _MIN_END_ROWS = 0.01, 5


@dataclass(frozen=True)
class ScaleFactor(Stored):
    """A piecewise-linear function of one column. Each knot is a category or a mean of many rows."""

    column: Annotated[int, "column"]
    """0 is the prediction, and i + 1 is input i."""
    knots: Annotated[F64, "knots"]
    values: Annotated[F64, "values"]
    missing_value: Annotated[float, "missing"]

    def evaluate(self, x: F64) -> F64:
        return np.where(np.isnan(x), self.missing_value, np.interp(x, self.knots, self.values))

    def validate_state(self, input_count: int) -> None:
        check_condition(type(self.column) is int and 0 <= self.column <= input_count, "intervals")
        check_array("intervals", self.knots, np.float64, None)
        check_array("intervals", self.values, np.float64, len(self.knots))
        check_condition(len(self.knots) > 0, "intervals")
        check_range("intervals", np.r_[self.values, self.missing_value], _MIN_FACTOR / 2, np.inf)


def compute_scales(factors: list[ScaleFactor], predictions: F64, inputs: F64) -> F64:
    """Return [rows], from one target's `predictions` [rows] and the `inputs` [rows, inputs]."""
    scales = np.ones(len(predictions))
    for factor in factors:
        scales *= factor.evaluate(inputs[:, factor.column - 1] if factor.column else predictions)
    return scales


def fit_scale_factors(
    columns: dict[int, F64], is_category: Bools, errors: F64, design_effect: float
) -> list[ScaleFactor]:
    """`columns` are the candidates, by `ScaleFactor.column`, which also indexes `is_category`.
    `errors` are absolute. `design_effect` is the number of rows per independent row."""
    from scipy.special import chdtrc

    bin_count = min(round((len(errors) / design_effect / 8) ** 0.5), _MAX_BINS)
    bin_count = min(bin_count, len(errors) // _MIN_BIN_ROWS)
    if bin_count < 2 or not errors.any():
        return []
    bins = {i: _assign_bins(x, bin_count, is_category[i]) for i, x in columns.items()}
    factors: list[ScaleFactor] = []
    ratios = errors / errors.max()
    for _ in range(_MAX_FACTORS):
        clipped = np.minimum(ratios, _MAX_RATIO * ratios.mean())
        clipped /= clipped.mean()
        variance = design_effect * clipped.var() + 1e-6
        candidates = []
        for column, codes in bins.items():
            counts = np.bincount(codes)
            statistic = np.sum(np.bincount(codes, clipped - 1) ** 2 / np.maximum(counts, 1))
            statistic, dof = statistic / variance, np.count_nonzero(counts) - 1
            limit = _INPUT_SIGNIFICANCE / len(bins) if column else _PREDICTION_SIGNIFICANCE
            if dof and chdtrc(dof, statistic) < limit:
                candidates.append((statistic - 2 * dof, column, 1 - dof / statistic))
        if not candidates:
            break
        _, column, shrinkage = max(candidates)
        x, codes = columns[column], bins[column]
        counts = np.bincount(codes, minlength=2)
        # James-Stein shrinkage, which is stronger for a bin of few rows.
        prior_count = (1 / shrinkage - 1) * len(codes) / np.count_nonzero(counts) + 1
        means = (np.bincount(codes, clipped, 2) + prior_count) / (counts + prior_count)
        factors.append(_build_factor(column, x, codes, means, is_category[column]))
        ratios = ratios / factors[-1].evaluate(x)
    return factors


def _assign_bins(x: F64, bin_count: int, is_category: bool) -> Ints:
    """Bin 0 is for missing values. A category, or an unseen one, has its own bin, and a number has
    its quantile's."""
    if is_category:
        return np.nan_to_num(x + 2, nan=0).astype(np.int64)
    present = np.sort(x[~np.isnan(x)])
    bin_count = min(bin_count, len(present) // _MIN_BIN_ROWS)
    if bin_count < 2:
        return (~np.isnan(x)).astype(np.int64)
    # Tied values share the bin of their median rank.
    ranks = (present.searchsorted(x, "left") + present.searchsorted(x, "right")) // 2
    return np.where(np.isnan(x), 0, 1 + ranks * bin_count // len(present))


def _build_factor(column: int, x: F64, codes: Ints, means: F64, is_category: bool) -> ScaleFactor:
    means, counts = np.maximum(means, _MIN_FACTOR), np.bincount(codes)
    if is_category:
        return ScaleFactor(
            column, np.arange(-1, len(means) - 2, dtype=np.float64), means[1:], float(means[0])
        )
    used = 1 + np.flatnonzero(counts[1:])
    knots = np.bincount(codes, np.nan_to_num(x) / counts[codes])[used]
    values = means[used]
    if len(knots) > 1:
        # The outer bins of a skewed column are wide, so their segments continue to its ends.
        present = np.sort(x[codes > 0])
        count = max(int(_END_FRACTION * len(present)), _MIN_END_ROWS)
        low, high = (present[:count] / count).sum(), (present[-count:] / count).sum()
        first, last = (
            _extend_segment(knots, values, low),
            _extend_segment(knots[::-1], values[::-1], high),
        )
        knots, values = (
            np.r_[min(low, knots[0]), knots, max(high, knots[-1])],
            np.r_[first, values, last],
        )
    return ScaleFactor(column, knots, values, float(means[0]))


def _extend_segment(knots: F64, values: F64, end: float) -> float:
    """The value at `end` of the line through the first two knots, within bounds."""
    with np.errstate(all="ignore"):
        fraction = np.nan_to_num((end - knots[0]) / (knots[0] - knots[1])).clip(0, 2)
    return float(max(values[0] + fraction * (values[0] - values[1]), 0.7 * values[0]))

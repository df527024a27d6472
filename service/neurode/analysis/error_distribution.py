"""One target's error distribution at any row: normalized conformal prediction.

A *score* is a signed held-out error divided by its row's scale. The shape of the scores may change
with the prediction, so they are also kept for a few bins of it (Mondrian conformal prediction).
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.algorithms.validation import check_array, check_condition
from neurode.analysis.error_scale import ScaleFactor, compute_scales, fit_scale_factors
from neurode.arrays import F64, Bools
from neurode.state import Stored

_MAX_SCORES, _MAX_BIN_SCORES = 2000, 200
_MIN_BIN_ROWS, _MAX_BINS = 200, 5
_MAX_SCALE_ROWS = 10_000
_MIN_AUTOCORRELATION, _MAX_AUTOCORRELATION = 0.2, 0.98
_MIN_SKEW_Z_SCORE = 2.0


@dataclass(frozen=True)
class ErrorDistribution(Stored):
    factors: Annotated[list[ScaleFactor], "factors"]
    scores: Annotated[F64, "scores"]
    """[1, ranks]: of all rows, ascending, at evenly spaced ranks."""
    bin_centers: Annotated[F64, "bin_centers"]
    """[bins]: the mean prediction in each, ascending."""
    bin_scores: Annotated[F64, "bin_scores"]
    """[bins, ranks]: as `scores`."""
    zero_fractions: Annotated[F64, "zero_fractions"]
    """[bins]: the fraction of targets that equal their floor."""

    @classmethod
    def fit(
        cls,
        inputs: F64,
        candidates: list[int],
        is_category: Bools,
        predictions: F64,
        residuals: F64,
        is_at_floor: Bools,
    ) -> ErrorDistribution:
        """The rows are in their original order. `candidates` are the inputs that the scale may
        depend on."""
        design_effect = _estimate_design_effect(residuals)
        step = -(-len(residuals) // _MAX_SCALE_ROWS)
        columns = {0: predictions[::step]} | {i + 1: inputs[::step, i] for i in candidates}
        errors, flags = np.abs(residuals[::step]), np.r_[False, is_category]
        factors = fit_scale_factors(columns, flags, errors, max(design_effect / step, 1))
        scores = residuals / compute_scales(factors, predictions, inputs)
        bin_count = int(np.clip(len(scores) / design_effect // _MIN_BIN_ROWS, 1, _MAX_BINS))
        bins = np.array_split(np.argsort(predictions, kind="stable"), bin_count)
        samples = [scores, *(scores[rows] for rows in bins)]
        # The bias of autocorrelated errors is drift, whose sign later rows need not share.
        if design_effect > 1 or not any(map(_is_skewed, samples)):
            samples = [np.concatenate([-sample, sample]) for sample in samples]
        rank_count = min(len(samples[-1]), _MAX_BIN_SCORES)
        return cls(
            factors,
            _select_ranks(samples[0], min(len(samples[0]), _MAX_SCORES))[None],
            np.array([(predictions[rows] / len(rows)).sum() for rows in bins]),
            np.array([_select_ranks(sample, rank_count) for sample in samples[1:]]),
            np.array([is_at_floor[rows].mean() for rows in bins]),
        )

    def compute_quantiles(self, predictions: F64, probability: float) -> F64:
        """[rows]: the quantile of the scores at each prediction."""
        quantiles = _interpolate_rank(self.bin_scores, probability)
        tail = min(probability, 1 - probability)
        if tail * (self.bin_scores.shape[1] + 1) < 1:  # beyond a bin's most extreme score
            extreme = np.maximum if probability > 0.5 else np.minimum
            quantiles = extreme(quantiles, _interpolate_rank(self.scores, probability))
        return np.interp(predictions, self.bin_centers, quantiles)

    def compute_margins(
        self, inputs: F64, predictions: F64, level: float, *, one_sided: bool
    ) -> tuple[F64, F64]:
        """Return [rows] twice: the distances from the prediction to the lower and upper bound. An
        infinite distance means that the lower bound is the target's floor."""
        tail = 1 - level if one_sided else (1 - level) / 2
        below = -self.compute_quantiles(predictions, tail)
        above = self.compute_quantiles(predictions, 1 - tail)
        if self.zero_fractions.max() > tail:
            # Where 0 is that likely it is the lower bound, and only the upper bound can be missed.
            is_floored = np.interp(predictions, self.bin_centers, self.zero_fractions) > tail
            below[is_floored] = np.inf
            above[is_floored] = self.compute_quantiles(predictions[is_floored], level)
        scales = compute_scales(self.factors, predictions, inputs)
        return np.maximum(below, 0) * scales, np.maximum(above, 0) * scales

    def validate_state(self, input_count: int) -> None:
        for factor in self.factors:
            factor.validate_state(input_count)
        check_array("intervals", self.scores, np.float64, 1, None)
        check_array("intervals", self.bin_scores, np.float64, None, None)
        check_condition(self.scores.size > 0 and self.bin_scores.size > 0, "intervals")
        for array in (self.bin_centers, self.zero_fractions):
            check_array("intervals", array, np.float64, len(self.bin_scores))


def _estimate_design_effect(residuals: F64) -> float:
    """The number of rows per independent row, as for an AR(1) process. The residuals are not
    centered, so a bias counts too."""
    limit = float(np.quantile(np.abs(residuals), 0.95)) or 1.0
    bounded = residuals.clip(-limit, limit) / limit
    correlation = min(bounded[1:] @ bounded[:-1] / (bounded @ bounded or 1), _MAX_AUTOCORRELATION)
    if correlation < max(_MIN_AUTOCORRELATION, 3 / len(residuals) ** 0.5):
        return 1.0
    return float((1 + correlation) / (1 - correlation))


def _is_skewed(scores: F64) -> bool:
    """A sign test on the fifth of the `scores` that are largest in magnitude."""
    signs = np.sign(scores[np.argsort(np.abs(scores))[len(scores) * 4 // 5 :]])
    return bool(abs(signs.sum()) > _MIN_SKEW_Z_SCORE * len(signs) ** 0.5)


def _select_ranks(scores: F64, count: int) -> F64:
    return np.quantile(scores, np.arange(1, count + 1) / (count + 1), method="weibull")


def _interpolate_rank(scores: F64, probability: float) -> F64:
    """Along the last axis. A new score is below rank k of n with probability k / (n + 1)."""
    last = scores.shape[-1] - 1
    index, fraction = divmod(min(max(probability * (last + 2) - 1, 0), last), 1)
    low, high = scores[..., int(index)], scores[..., min(int(index) + 1, last)]
    return low + fraction * (high - low)

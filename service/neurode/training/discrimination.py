"""How well scores rank two classes: AUC with DeLong's variance, KS, and bands of equal size.

`weights` are sampling weights: they set each row's share of the population, but a row is still one
observation. Their scale does not matter, and no result depends on the order of tied rows.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from neurode.arrays import F64, Bools, Floats, Ints

_BAND_COUNT = 10
_TAIL_PROBABILITY = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL_PROBABILITY)


class Band(NamedTuple):
    low: float
    high: float
    row_count: int
    share: float
    """Its fraction of the total weight."""
    predicted: float
    observed: float


class AucDifference(NamedTuple):
    difference: float
    standard_error: float

    @property
    def interval(self) -> list[float]:
        """The 95% confidence interval."""
        margin = _Z * self.standard_error
        return [self.difference - margin, self.difference + margin]


class Ranking:
    """Rows grouped by distinct score, in ascending order."""

    def __init__(self, scores: Floats, is_positive: Bools, weights: F64 | None = None) -> None:
        self._is_positive = is_positive
        self._weights = np.ones(len(scores)) if weights is None else weights
        self._scores, self._ranks = np.unique(scores, return_inverse=True)
        self._positives = np.bincount(self._ranks, self._weights * is_positive)
        self._negatives = np.bincount(self._ranks, self._weights * ~is_positive)
        self._has_both_classes = bool(self._positives.any() and self._negatives.any())

    def compute_auc(self) -> float | None:
        """The probability that a positive row outscores a negative one. A tie counts half."""
        if not self._has_both_classes:
            return None
        wins = self._positives @ _accumulate_to_midpoints(self._negatives)
        return min(float(wins / (self._positives.sum() * self._negatives.sum())), 1.0)

    def compute_ks(self) -> float | None:
        """The largest distance between the two classes' cumulative distributions."""
        if not self._has_both_classes:
            return None
        first, second = self._positives.cumsum(), self._negatives.cumsum()
        return float(np.abs(first / first[-1] - second / second[-1]).max())

    def compute_auc_interval(self) -> list[float] | None:
        """The 95% confidence interval, symmetric on the logit scale so that it stays within 0 to 1.
        None unless each class has two rows."""
        auc, row_count = self.compute_auc(), min(self._count_class_rows())
        if auc is None or row_count < 2:
            return None
        if math.isclose(abs(auc - 0.5), 0.5, abs_tol=1e-12):
            # The variance is 0, so use the binomial bound for `row_count` independent pairs.
            bound = _TAIL_PROBABILITY ** (1 / row_count)
            return [bound, 1.0] if auc > 0.5 else [0.0, 1 - bound]
        error = math.sqrt(np.square(self._compute_influences(auc)).sum()) / (auc * (1 - auc))
        return [auc / (auc + (1 - auc) * math.exp(z * error)) for z in (_Z, -_Z)]

    def compare_auc(self, reference: Ranking) -> AucDifference | None:
        """This AUC minus that of `reference`, which ranks the same rows with the same weights, with
        DeLong's paired standard error. None unless each class has two rows."""
        auc, reference_auc = self.compute_auc(), reference.compute_auc()
        if auc is None or reference_auc is None or min(self._count_class_rows()) < 2:
            return None
        influences = self._compute_influences(auc) - reference._compute_influences(reference_auc)
        return AucDifference(auc - reference_auc, math.sqrt(np.square(influences).sum()))

    def list_bands(self) -> list[Band]:
        """Ten bands of equal weight, by ascending score; fewer if single rows fill several.

        Tied rows share their mean outcome and weight, so a boundary may fall among them.
        """
        counts = np.bincount(self._ranks, self._weights > 0).astype(np.int64)
        ranks = np.arange(len(counts)).repeat(counts)
        weights = (self._positives + self._negatives)[ranks] / counts[ranks]
        positives, scores = self._positives[ranks] / counts[ranks], self._scores[ranks]
        positions = _accumulate_to_midpoints(weights) * _BAND_COUNT / weights.sum()
        indices = np.minimum(positions.round(9).astype(np.int64), _BAND_COUNT - 1)
        starts: Ints = np.flatnonzero(np.diff(indices, prepend=-1))
        ends = np.append(starts[1:], len(ranks))
        totals, predicted, observed = (
            np.add.reduceat(values, starts) for values in (weights, weights * scores, positives)
        )
        shares, rates = totals / totals.sum(), (predicted / totals, observed / totals)
        columns = (scores[starts], scores[ends - 1], ends - starts, shares, *rates)
        return [Band(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    def _count_class_rows(self) -> tuple[int, int]:
        """The numbers of positive and of negative rows that have weight."""
        is_positive = self._is_positive[self._weights > 0]
        return int(is_positive.sum()), int((~is_positive).sum())

    def _compute_influences(self, auc: float) -> F64:
        """[rows]: each row's term in the AUC's error. Their squares sum to DeLong's variance."""
        totals = self._positives.sum(), self._negatives.sum()
        win_rates = (
            _accumulate_to_midpoints(self._negatives) / totals[1],
            1 - _accumulate_to_midpoints(self._positives) / totals[0],
        )
        positive, negative = (
            (rates - auc)[self._ranks] * math.sqrt(count / (count - 1)) / total
            for rates, count, total in zip(win_rates, self._count_class_rows(), totals, strict=True)
        )
        return np.asarray(self._weights * np.where(self._is_positive, positive, negative))


def _accumulate_to_midpoints(weights: F64) -> F64:
    """The total weight before each item, plus half of its own."""
    return weights.cumsum() - weights / 2

"""The few features that separate two classes best, by backward elimination in logistic regression.

A number enters with its logarithm, so that both differences and ratios of columns are linear.
"""

from collections.abc import Sequence

import numpy as np

from neurode.arrays import F64, Bools
from neurode.data.schema import Feature
from neurode.training.discrimination import Ranking

_MAX_CATEGORIES = 6
_MAX_Z_SCORE = 8.0
_PENALTY = 0.03
_NEWTON_STEPS, _MIN_DECREMENT = 15, 0.5
_FOLD_COUNT = 3
_MAX_SET_SIZE = 4
_OVERLAP_FACTOR, _OVERLAP_MARGIN = 1.25, 0.015
"""A smaller set is as good if its overlap is within these of the lowest."""


class SeparationSearch:
    """An *overlap* is 1 - KS: the lowest sum of the two classes' error rates. A set of features is
    a list of indices into `features`. The rows must be shuffled."""

    def __init__(self, features: Sequence[Feature], values: F64, is_positive: Bools) -> None:
        self._terms = [_expand_feature(f, x) for f, x in zip(features, values.T, strict=True)]
        self._is_positive = is_positive

    def measure_overlap(self, features: list[int]) -> float:
        """By cross-validation."""
        x, labels = self._build_design(features), self._is_positive
        folds, logits = np.empty(len(x), np.int64), np.empty(len(x))
        folds[np.argsort(labels, kind="stable")] = np.arange(len(x)) % _FOLD_COUNT
        for fold in range(_FOLD_COUNT):
            is_held_out = folds == fold
            logits[is_held_out] = x[is_held_out] @ _fit(x[~is_held_out], labels[~is_held_out])[0]
        return self._compute_overlap(logits)

    def find_smallest_set(self, features: list[int], max_overlap: float) -> list[int]:
        """Return the fewest of `features` that separate about as well as any few of them, the most
        important first. Empty unless their overlap is at most `max_overlap`."""
        candidates = []
        while features:
            x = self._build_design(features)
            weights, hessian = _fit(x, self._is_positive)
            if self._compute_overlap(x @ weights) > max_overlap:
                break
            features = self._rank_features(features, weights, np.linalg.inv(hessian))
            if len(features) <= _MAX_SET_SIZE:
                candidates.append((features, self.measure_overlap(features)))
            features = features[
                : min(len(features) - 1, max(len(features) * 2 // 3, _MAX_SET_SIZE))
            ]
        lowest = min((overlap for _, overlap in candidates), default=1)
        limit = min(_OVERLAP_FACTOR * lowest + _OVERLAP_MARGIN, max_overlap)
        return next((each for each, overlap in reversed(candidates) if overlap <= limit), [])

    def _rank_features(self, features: list[int], weights: F64, covariance: F64) -> list[int]:
        """By descending Wald statistic, which estimates the loss that removing one would add."""
        ends, statistics = np.cumsum([self._terms[i].shape[1] for i in features]), {}
        for feature, end in zip(features, ends.tolist(), strict=True):
            block = slice(end - self._terms[feature].shape[1], end)
            statistics[feature] = weights[block] @ np.linalg.solve(
                covariance[block, block], weights[block]
            )
        return sorted(features, key=lambda feature: -statistics[feature])

    def _build_design(self, features: list[int]) -> F64:
        return np.hstack(
            [*(self._terms[i] for i in features), np.ones((len(self._is_positive), 1))]
        )

    def _compute_overlap(self, logits: F64) -> float:
        return 1 - (Ranking(logits, self._is_positive).compute_ks() or 0)


def _expand_feature(feature: Feature, values: F64) -> F64:
    """Return [rows, terms], standardized. A constant feature has no terms."""
    is_missing = np.isnan(values)
    present = values[~is_missing]
    if feature.type == "category" or not len(present):
        codes, counts = np.unique_counts(present)
        terms = values[:, None] == codes[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
    else:
        scaled = np.where(is_missing, np.quantile(present, 0.5, method="lower"), values)
        scaled = scaled / (np.abs(scaled).max() or 1)
        smallest = np.abs(scaled).min(where=scaled != 0, initial=1)
        terms = np.column_stack([scaled, np.arcsinh(scaled / max(smallest / 4, 1e-12))])
    x = np.column_stack([terms, is_missing]).astype(np.float64)
    x = x[:, x.std(axis=0) > 1e-12]
    return np.asarray(((x - x.mean(axis=0)) / x.std(axis=0)).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))


def _fit(x: F64, labels: Bools) -> tuple[F64, F64]:
    """Return the weights of a ridge logistic regression, and the Hessian of its loss."""
    weights, signs = np.zeros(x.shape[1]), np.where(labels, 1, -1)

    def compute_loss(weights: F64) -> float:
        return float(
            np.logaddexp(0, -signs * (x @ weights)).sum() + _PENALTY * weights @ weights / 2
        )

    loss = compute_loss(weights)
    for _ in range(_NEWTON_STEPS):
        probabilities = (1 + np.tanh(x @ weights / 2)) / 2
        scaled = x * np.sqrt(probabilities * (1 - probabilities))[:, None]
        hessian = scaled.T @ scaled + _PENALTY * np.eye(len(weights))
        gradient = (probabilities - labels) @ x + _PENALTY * weights
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < _MIN_DECREMENT:
            break
        while (next_loss := compute_loss(weights - step)) > loss:
            step /= 2
        weights, loss = weights - step, next_loss
    return weights, hessian

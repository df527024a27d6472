"""The default ensemble's members with no hidden layer, which are solved instead of trained."""

from dataclasses import dataclass

import numpy as np

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp.batch_loader import BatchLoader
from neurode.algorithms.mlp.features import Features
from neurode.algorithms.mlp.linear_solver import FoldMoments, fit_linear_folds
from neurode.algorithms.mlp.member_configs import FOLD_COUNT
from neurode.algorithms.mlp.monotone import build_monotone_bounds
from neurode.algorithms.mlp.objective import Objective
from neurode.algorithms.mlp.relevance import estimate_weight_scales
from neurode.algorithms.mlp.whitening import Whitening
from neurode.arrays import F32, F64, Bools, Ints
from neurode.data.encoder import Encoder
from neurode.data.targets import average_present, compute_residuals
from neurode.kernels.dense import Network
from neurode.kernels.encode import EQUALS, LOOKUP

_MIN_ROWS, _MAX_ROWS, _MAX_VALUES = 20, 20_000, 2**22
_MAX_LINEAR_WIDTH, _MAX_ADDITIVE_WIDTH, _MAX_WEIGHTS = 2000, 1200, 50_000
_LINEAR_PENALTIES = np.logspace(0.5, -8, 18)
"""Per row."""
_MAX_PENALTY_PER_INPUT = 100
"""A larger penalty is best only if the inputs explain under 1% of the variance."""
_ADDITIVE_PENALTIES = np.logspace(0.5, -2, 6)
"""As multiples of the penalties that relevance determination selects."""


@dataclass(frozen=True)
class LinearMember:
    weights: F64
    """[folds, inputs + 1, units], with the biases last. It reads a prefix of the columns."""
    has_folds: bool
    """Whether its folds are those of the `TrainingData`."""
    relative_penalty: float

    def compute_logits(self, fold: int, x: F32) -> F32:
        """`x` are held-out rows of `fold`, or validation rows."""
        weights = self.weights[fold] if self.has_folds else self.weights.mean(axis=0)
        return np.asarray(x[:, : len(weights) - 1] @ weights[:-1] + weights[-1], np.float32)

    def build_networks(self, output: str) -> list[Network]:
        """The folds' average is itself one layer."""
        weights = self.weights.mean(axis=0)
        return [Network.from_layers([(weights[:-1], weights[-1])], "identity", output)]


class LinearFitter:
    """Fits on a sample of the training rows. A table that is too small or too wide gives None."""

    def __init__(
        self, data: TrainingData, features: Features, loader: BatchLoader, objective: Objective
    ) -> None:
        self._features, self._objective = features, objective
        self._has_folds, width = data.folds is not None, features.encoder.width
        unit_count = len(objective.prior)
        order = np.random.default_rng(data.seed).permutation(len(loader))
        rows = order[: min(_MAX_ROWS, _MAX_VALUES // (width + 4 * FOLD_COUNT * unit_count))]
        self._batch = loader.encode(rows)
        self._folds = np.arange(len(rows)) % FOLD_COUNT if data.folds is None else data.folds[rows]
        self._fold_count = FOLD_COUNT if data.folds is None else int(data.folds.max()) + 1
        self._signs = np.zeros((width, unit_count), np.float32)
        self._is_usable = (np.ptp(self._batch.x, axis=0) > 0) & ~_find_redundant(
            data, features.encoder
        )
        if data.monotone:
            layer = Network([width, unit_count], "identity", "identity")
            bounds = build_monotone_bounds(data, features.encoder, layer)
            lower, upper = (layer.get_layers(bound)[0].weights for bound in bounds)
            self._signs += np.sign(lower) + np.sign(upper)
            self._is_usable &= (lower != upper).all(axis=1)

    def fit_linear(self) -> LinearMember | None:
        """One weight for each number and category, and one penalty for all of them."""
        if (columns := self._select(self._features.linear_columns, _MAX_LINEAR_WIDTH)) is None:
            return None
        scales = np.ones((self._fold_count, len(columns)))
        penalties = len(self._folds) * _LINEAR_PENALTIES
        penalties = penalties[penalties <= _MAX_PENALTY_PER_INPUT * len(columns)]
        return self._solve(columns, self._compute_moments(columns), penalties, scales)

    def fit_additive(self) -> LinearMember | None:
        """A curve for each number, with a penalty for each input's slope, curve or categories."""
        features, encoder = self._features, self._features.encoder
        if (columns := self._select(np.arange(encoder.width), _MAX_ADDITIVE_WIDTH)) is None:
            return None
        sections = np.digitize(columns, [features.base_width, features.piecewise_start])
        families = _factorize(sections, encoder.kinds[columns])
        groups, scales = _factorize(families, encoder.sources[columns]), []
        moments = self._compute_moments(columns)
        for fold in range(self._fold_count):
            is_training = self._folds != fold
            targets = self._batch.targets[is_training]
            centered = -compute_residuals(average_present(targets, targets), targets)
            padded = np.zeros(self._batch.targets.shape)
            padded[is_training] = centered
            statistics = moments.compute_gram(fold), moments.x.T @ padded, centered
            scales.append(estimate_weight_scales(*statistics, groups, families))
        return self._solve(columns, moments, _ADDITIVE_PENALTIES, np.array(scales))

    def fit_whitening(self, linear: LinearMember) -> Whitening | None:
        return Whitening.fit(self._features, self._batch.x, min(linear.relative_penalty, 1))

    def _select(self, columns: Ints, max_width: int) -> Ints | None:
        columns = columns[self._is_usable[columns]]
        max_width = min(max_width, _MAX_WEIGHTS // len(self._objective.prior))
        return columns if 0 < len(columns) <= max_width and len(self._folds) >= _MIN_ROWS else None

    def _compute_moments(self, columns: Ints) -> FoldMoments:
        return FoldMoments(self._batch.x.take(columns, axis=1), self._folds, self._fold_count)

    def _solve(
        self, columns: Ints, moments: FoldMoments, penalties: F64, scales: F64
    ) -> LinearMember:
        signs = self._signs[columns]
        fit = fit_linear_folds(self._batch, moments, self._objective, penalties, scales, signs)
        weights = np.zeros((self._fold_count, columns.max() + 2, signs.shape[1]))
        weights[:, [*columns, -1]] = fit.weights
        return LinearMember(weights, self._has_folds, fit.relative_penalty)


def _find_redundant(data: TrainingData, encoder: Encoder) -> Bools:
    """[width]: a category's target encoding if its one-hot columns are complete, and otherwise
    those columns. From both together, an exact solver would recover the held-out rows' targets."""
    category_counts = np.array([len(feature.categories) for feature in data.schema.inputs])
    is_one_hot = encoder.kinds == EQUALS
    is_complete = np.bincount(encoder.sources, is_one_hot) == category_counts
    return np.asarray(np.where(is_complete[encoder.sources], encoder.kinds == LOOKUP, is_one_hot))


def _factorize(first: Ints, second: Ints) -> Ints:
    """Number the distinct pairs from 0."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]

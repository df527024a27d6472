"""Shapley values of a costly model: those of its surrogate, plus those of the difference.

In each round the surrogate follows a permutation from every background row. The model evaluates an
importance sample of the points on those paths, and a regression on their coalitions corrects every
feature, as in KernelSHAP. Rounds continue until the error is small, so a poor surrogate only makes
the sample larger, up to the budget.
"""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.background import MAX_NARROW_FEATURES, SIGN_CHECKS_PER_FEATURE, Background
from neurode.analysis.columns import compute_outputs
from neurode.analysis.residual_regression import ResidualSample
from neurode.analysis.shapley import Estimator, sample_permutations
from neurode.analysis.surrogate import Surrogate
from neurode.arrays import F32, F64, Bools, Ints
from neurode.kernels.gemm import allocate_aligned
from neurode.kernels.surrogate import UNITS, Steps, summarize_paths, trace_paths

_NARROW_TOLERANCE, _WIDE_TOLERANCE = 0.027, 0.06
"""The sampling error at which a row is finished: summed, over the summed contributions."""
_ROUND_STEPS = 20_000
"""The surrogate follows at least this many steps in a round, each in both directions."""
_INITIAL_POINTS = 48
_MIN_GROWTH, _MAX_GROWTH = 1.3, 6.0
_MIN_LEAD = 2.0
"""In standard errors. While the first reason has less, sampling goes on to half the tolerance."""
_EXTRA_SIGN_CHECKS = 12


class _Game(NamedTuple):
    """The row to explain, against every background row."""

    row: F64
    positions: F32
    indices: Ints
    is_different: Bools
    """[features, paths]"""
    changes: F64
    """[paths, indices]: the model's change between a path's ends, in the surrogate's units."""


class _Paths(NamedTuple):
    """The surrogate's paths for one row, in one round. See `neurode.kernels.surrogate`."""

    steps: Steps
    outputs: F32
    marginals: F32
    cumulative_priorities: F64
    residual_changes: F64
    """[paths, indices]: the model's change between a path's ends, minus the surrogate's."""


class ControlVariateEstimator(Estimator):
    def __init__(self, model: Model, background: Background, surrogate: Surrogate) -> None:
        super().__init__(model, background)
        if surrogate.is_stale(self._background_outputs):  # after online learning
            surrogate = Surrogate.fit(model, self._background, self._background)
        repeats = ceil(_ROUND_STEPS / (len(self._background) * self._feature_count))
        self._starts = self._background.repeat(repeats, axis=0)
        self._start_outputs = self._background_outputs.repeat(repeats, axis=0)
        # Inputs are finite, so infinity can stand for NaN in comparisons.
        self._start_columns = np.where(np.isnan(self._starts), np.inf, self._starts).T.copy()
        self._surrogate, self._positions = surrogate, surrogate.locate(self._starts)
        self._table = allocate_aligned(surrogate.table.size).reshape(-1, UNITS)
        self._table[:] = surrogate.table
        self._offsets = self._sources.searchsorted(np.arange(self._feature_count + 1))
        is_narrow = self._feature_count <= MAX_NARROW_FEATURES
        self._tolerance = _NARROW_TOLERANCE if is_narrow else _WIDE_TOLERANCE
        self._initial_count = _INITIAL_POINTS + 2 * self._feature_count
        # For probabilities, unpaired points are the more precise: one of a pair is often saturated.
        self._is_paired = not model.schema.classes
        point_cost = 2 if self._is_paired else 1
        self._budget = max(background.evaluation_budget // point_cost, self._initial_count)
        sign_check_count = SIGN_CHECKS_PER_FEATURE * self._feature_count
        self.evaluation_count = point_cost * self._budget + sign_check_count

    def compute_values(self, row: F64, output: F64, indices: Ints) -> F64:
        is_different = self._start_columns != np.where(np.isnan(row), np.inf, row)[:, None]
        if len(row) > self._feature_count:
            is_different = np.logical_or.reduceat(is_different, self._offsets[:-1])
        differences = is_different.astype(np.float64)
        different_counts = differences.sum(axis=0)
        # [features, paths]: the features that differ share equally in the change along a path.
        shares = differences / (np.maximum(different_counts, 1) * len(self._starts))
        changes = output[indices] - self._start_outputs[:, indices]
        if different_counts.max() <= 1:  # no path has a point between its ends
            return np.asarray(shares @ changes)

        # From here, outputs are in the surrogate's units.
        scales, positions = self._surrogate.scales[indices], self._surrogate.locate(row[None])[0]
        game = _Game(row, positions, indices, is_different, changes / scales)
        paths = self._trace_surrogate(game, 0)
        moments = np.diag(differences.mean(axis=1)) - shares @ differences.T
        values = self._refine_values(game, paths, moments, shares @ paths.residual_changes)
        is_confirmed = self._confirm_signs(game, paths, values)
        return _restore_sum(scales * values, is_confirmed, changes.mean(axis=0))

    def _refine_values(self, game: _Game, paths: _Paths, moments: F64, equal_shares: F64) -> F64:
        """Add rounds to that of `paths` until the values are precise or the budget is spent."""
        magnitudes, means = np.abs(paths.marginals).mean(axis=2), [paths.marginals.mean(axis=2)]
        sample = self._sample_points(game, paths, self._initial_count)
        while True:
            count = len(sample.weights)
            correction = sample.estimate_correction(moments, equal_shares).shrink(magnitudes, count)
            values: F64 = sum(means) / len(means) + correction.values
            growth = self._choose_growth(values, np.sqrt(correction.variances))
            if growth <= 1 or count >= self._budget:
                return values
            stop = min(ceil(count * min(max(growth, _MIN_GROWTH), _MAX_GROWTH)), self._budget)
            paths = self._trace_surrogate(game, len(means))
            means.append(paths.marginals.mean(axis=2))
            sample = sample.extend(self._sample_points(game, paths, stop - count))

    def _trace_surrogate(self, game: _Game, round_index: int) -> _Paths:
        _, row_positions, indices, is_different, changes = game
        feature_count, path_count = is_different.shape
        steps, orders = _plan_paths(path_count, feature_count, round_index)
        outputs = np.empty((path_count, feature_count + 1, 2, len(indices)), np.float32)
        marginals = np.empty((feature_count, len(indices), path_count), np.float32)
        priorities = np.empty(outputs.size // len(indices))
        network, paths = (self._table, self._surrogate.head[indices]), (orders, is_different)
        work = allocate_aligned((2 * len(row_positions) + 3) * UNITS)
        trace_paths(network, (row_positions, self._positions), self._offsets, paths, work, outputs)
        summarize_paths(outputs, self._surrogate.gain, paths, marginals, priorities)
        residual_changes = changes - (outputs[:, 0, 1] - outputs[:, 0, 0])
        return _Paths(steps, outputs, marginals, priorities, residual_changes)

    def _sample_points(self, game: _Game, paths: _Paths, point_count: int) -> ResidualSample:
        """Evaluate a stratified sample of the points, in proportion to their priorities."""
        cumulative, feature_count = paths.cumulative_priorities, self._feature_count
        # With equal offsets, a stride of whole paths would draw only coalitions of one size.
        offsets = np.random.default_rng(point_count).random(point_count)
        quantiles = (np.arange(point_count) + offsets) * (cumulative[-1] / point_count)
        points = cumulative.searchsorted(quantiles, side="right")
        probabilities = (cumulative[points] - cumulative[points - 1]) / cumulative[-1]
        origins, sizes, sides = np.unravel_index(points, paths.outputs.shape[:3])

        def compute_residuals(sides: Ints) -> tuple[Bools, F64]:
            coalitions = (paths.steps[origins] < sizes[:, None]) != sides[:, None]
            outputs = self._evaluate_mixtures(game, coalitions, origins)
            return coalitions, outputs - paths.outputs[origins, sizes, sides]

        coalitions, residuals = compute_residuals(sides)
        # A feature that has the same value in both rows takes no part in that path's game.
        is_player = game.is_different.T[origins]
        shares = (coalitions & is_player).sum(axis=1, keepdims=True) / is_player.sum(1)[:, None]
        if self._is_paired:
            # The complement cancels pairwise interactions. What depends only on a coalition's size
            # has no effect on the estimate but noise.
            residuals = (residuals - compute_residuals(1 - sides)[1]) / 2
            residuals -= (shares - 0.5) * paths.residual_changes[origins]
        weights = feature_count / (sizes * (feature_count - sizes) * probabilities)
        weights /= 2 * len(self._starts)
        return ResidualSample((coalitions - shares) * is_player, weights[:, None], residuals)

    def _evaluate_mixtures(self, game: _Game, coalitions: Bools, origins: Ints) -> F64:
        mixed = np.where(coalitions.take(self._sources, axis=1), game.row, self._starts[origins])
        return (
            compute_outputs(self._model, mixed)[:, game.indices]
            / self._surrogate.scales[game.indices]
        )

    def _choose_growth(self, values: F64, errors: F64) -> float:
        """Return the factor by which the sample must grow: 1 if `values` are precise enough."""
        expected = np.sqrt(2 / np.pi) * errors.sum(axis=0)
        tolerated = self._tolerance * np.abs(values).sum(axis=0)
        ratio = float((expected / np.maximum(tolerated, expected / 1e6 + 1e-300)).max())
        if ratio > 1:
            return ratio**2
        second, first = leaders = np.argsort(values[:, 0])[-2:]
        lead = values[first, 0] - values[second, 0]
        is_close = values[first, 0] > 0 and lead < _MIN_LEAD * np.hypot(*errors[leaders, 0])
        return _MIN_GROWTH**2 if self._surrogate.gain and is_close and ratio > 0.5 else 1.0

    def _confirm_signs(self, game: _Game, paths: _Paths, values: F64) -> Bools:
        """Return which `values` have the sign of at least one marginal contribution of the model.

        The others are noise. Zeroing them gives an ignored feature no contribution, and a monotone
        feature none against its direction.
        """
        signs, is_confirmed = np.sign(values), values == 0
        is_constant = ~game.is_different.any(axis=1)

        def check_steps(features: Ints, origins: Ints) -> None:
            steps = paths.steps[origins]
            step = steps[np.arange(len(origins)), features, None]
            coalitions = np.vstack([steps <= step, steps < step])
            outputs = self._evaluate_mixtures(game, coalitions, np.tile(origins, 2))
            agrees = np.sign(outputs[: len(origins)] - outputs[len(origins) :]) == signs[features]
            np.logical_or.at(is_confirmed, features, agrees)

        # The surrogate's strongest marginal contribution usually suffices.
        strongest = (paths.marginals * signs[..., None].astype(np.float32)).argmax(axis=2)
        check_steps(np.arange(len(values)).repeat(len(game.indices)), strongest.ravel())
        if len(pending := np.flatnonzero(~is_confirmed.all(axis=1) & ~is_constant)):
            quantiles = (np.arange(_EXTRA_SIGN_CHECKS) + 0.5) / _EXTRA_SIGN_CHECKS
            candidates = map(np.flatnonzero, game.is_different[pending])
            origins = [each[(quantiles * len(each)).astype(np.int64)] for each in candidates]
            check_steps(pending.repeat(_EXTRA_SIGN_CHECKS), np.concatenate(origins))
        return np.asarray(is_confirmed)


@lru_cache(maxsize=128)
def _plan_paths(path_count: int, feature_count: int, seed: int) -> tuple[Steps, Steps]:
    """Return each feature's step, and each step's feature: both [paths, features]."""
    steps = sample_permutations(path_count, feature_count, seed)[::2]
    return steps.astype(np.uint8), steps.argsort(axis=1).astype(np.uint8)


def _restore_sum(values: F64, is_confirmed: Bools, totals: F64) -> F64:
    """Zero the unconfirmed `values`, and share what they then lack of `totals` in proportion to
    their sizes. They are kept if the others could not make up for them without changing sign."""
    confirmed = values * is_confirmed
    is_enough = np.abs(totals - confirmed.sum(axis=0)) <= np.abs(confirmed).sum(axis=0)
    values = np.where(is_enough, confirmed, values)
    weights = np.abs(values) / np.maximum(np.abs(values).sum(axis=0), 1e-300)
    return np.asarray(values + (totals - values.sum(axis=0)) * weights)

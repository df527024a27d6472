"""Interventional Shapley values for each source column, from the model's outputs alone.

A coalition's value is the mean output when its features come from the explained row and the others
from each background row.
"""

from abc import ABC, abstractmethod
from math import comb

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.background import Background, equal_or_nan, estimate_permutation_cost
from neurode.analysis.columns import MAX_BATCH_VALUES, compute_outputs
from neurode.arrays import F64, Bools, Ints


class Estimator(ABC):
    """Caches the outputs for the background rows, so build a new one when the weights change."""

    evaluation_count: int
    """About the most rows that the model evaluates to explain one."""

    def __init__(self, model: Model, background: Background) -> None:
        self._model, self._background = model, background.inputs
        self._sources = np.array(model.schema.sources)
        self._feature_count = len(model.schema.features)
        self._background_outputs = compute_outputs(model, background.inputs)
        self.baseline: F64 = self._background_outputs.mean(axis=0)

    @abstractmethod
    def compute_values(self, row: F64, output: F64, indices: Ints) -> F64:
        """Return [features, indices]: the Shapley values of those elements of `output`, the model's
        output for `row`. They sum to the output minus the baseline."""


class ExactEstimator(Estimator):
    """Enumerates every coalition."""

    def __init__(self, model: Model, background: Background) -> None:
        super().__init__(model, background)
        self._coalitions, self._coalition_weights = _enumerate_coalitions(self._feature_count)
        self.evaluation_count = len(self._background) * len(self._coalitions)

    def compute_values(self, row: F64, output: F64, indices: Ints) -> F64:
        values = np.empty((len(self._coalitions), len(output)))
        values[0], values[-1] = self.baseline, output
        if len(values) > 2:
            masks = self._coalitions[1:-1, None, self._sources]
            mixed = np.where(masks, row, self._background).reshape(-1, len(row))
            outputs = compute_outputs(self._model, mixed)
            values[1:-1] = outputs.reshape(len(masks), -1, len(output)).mean(axis=1)
        extended = np.arange(len(values))[:, None] | (1 << np.arange(self._feature_count))
        marginals = values[extended] - values[:, None]
        return np.asarray((self._coalition_weights[:, None, None] * marginals).sum(0)[:, indices])


class PermutationEstimator(Estimator):
    """Antithetic permutation sampling: each permutation and its reverse, which is exact for
    pairwise interactions."""

    def __init__(self, model: Model, background: Background) -> None:
        super().__init__(model, background)
        row_count, feature_count = len(self._background), self._feature_count
        cost = estimate_permutation_cost(model.schema, self._background)
        pairs_per_row = max(int(background.evaluation_budget / (2 * row_count * cost)), 1)
        self.evaluation_count = 2 * pairs_per_row * row_count * feature_count
        self._start_rows = np.repeat(np.arange(row_count), 2 * pairs_per_row)
        self._feature_steps = sample_permutations(row_count * pairs_per_row, feature_count)
        self._input_steps = self._feature_steps.take(self._sources, axis=1).astype(np.int32)

    def compute_values(self, row: F64, output: F64, indices: Ints) -> F64:
        path_count, feature_count = self._feature_steps.shape
        # A step whose feature already has the row's value changes nothing, so it is not evaluated.
        is_change = np.zeros((path_count, feature_count), np.bool_)
        paths, inputs = np.nonzero(~equal_or_nan(self._background, row)[self._start_rows])
        is_change[paths, self._input_steps[paths, inputs]] = True
        change_counts = is_change.cumsum(axis=1)
        is_complete = change_counts == change_counts[:, -1:]
        outputs = np.empty((path_count, feature_count + 1, len(output)))
        outputs[:, 0] = self._background_outputs[self._start_rows]
        pending = np.argwhere(is_change & ~is_complete)
        batch_size = max(1, MAX_BATCH_VALUES // len(row))
        for start in range(0, len(pending), batch_size):
            paths, steps = pending[start : start + batch_size].T
            masks = self._input_steps[paths] <= steps[:, None].astype(np.int32)
            mixed = np.where(masks, row, self._background[self._start_rows[paths]])
            outputs[paths, steps + 1] = compute_outputs(self._model, mixed)
        outputs[:, 1:][is_complete] = output
        # Forward-fill the skipped steps.
        paths, is_known = np.arange(path_count)[:, None], is_change | is_complete
        last_known = np.maximum.accumulate(is_known * np.arange(1, feature_count + 1), axis=1)
        outputs[:, 1:] = outputs[paths, last_known]
        marginals = np.diff(outputs[..., indices], axis=1)[paths, self._feature_steps]
        return np.asarray(marginals.mean(axis=0))


def _enumerate_coalitions(count: int) -> tuple[Bools, F64]:
    """Return every subset of `count` features, indexed by bitmask, and its Shapley weight."""
    masks = (np.arange(2**count)[:, None] >> np.arange(count)) & 1 == 1
    weights_by_size = [1 / (count * comb(count - 1, size)) for size in range(count)]
    return masks, np.array([*weights_by_size, 0])[masks.sum(axis=1)]


def sample_permutations(pair_count: int, feature_count: int, seed: int = 0) -> Ints:
    """Return [2 * pair_count, feature_count]: each feature's step in a permutation and its reverse.

    The steps are stratified as in a Latin hypercube.
    """
    rng = np.random.default_rng(seed)
    strata = rng.permuted(np.tile(np.arange(pair_count)[:, None], feature_count), axis=0)
    sort_keys = rng.choice([-1, 1], strata.shape) * (strata + rng.random(strata.shape))
    steps = sort_keys.argsort(axis=1).argsort(axis=1)
    return np.stack([steps, feature_count - 1 - steps], axis=1).reshape(-1, feature_count)

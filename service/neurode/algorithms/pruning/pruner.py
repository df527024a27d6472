"""Iterative magnitude pruning: prune by salience, retrain, and revert if the error rises."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from neurode.algorithms.pruning.sparse import SparseNetwork
from neurode.arrays import F32, F64, Bools, Ints
from neurode.kernels.dense import UNWEIGHTED
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig
from neurode.kernels.links import NO_LINK
from neurode.state import Resumable, State

BATCH_SIZE = 32
_L1_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3)
_GRANULARITIES = ("features", "units", "links") * 2
_STAGE_COUNT = len(_L1_PENALTIES) + len(_GRANULARITIES)
_INITIAL_PRUNE_FRACTION = 0.5
_MAX_SALIENCE_ROWS = 1000


class RetrainingData(NamedTuple):
    x: F32
    targets: F32
    steps: int
    """The number of batches in one retraining."""
    row_weights: F32 = UNWEIGHTED
    link: F32 = NO_LINK


class AcceptanceTest(NamedTuple):
    """The bounds that a pruned network must satisfy."""

    x: F32
    compute_errors: Callable[[F32], tuple[float, float]]
    """Maps the outputs for `x` to the error and a smooth surrogate loss."""
    max_error: float
    loss_tolerance: float
    """How far the loss may exceed its minimum so far."""
    gain_fraction: float
    """Retraining often lowers the loss. This fraction of the decrease adds to the tolerance."""


def retrain_network(
    sparse: SparseNetwork, data: RetrainingData, l1_penalty: float, seed: list[int]
) -> tuple[SparseNetwork, float]:
    """Return a trained copy of `sparse` and its training loss."""
    network, row_count = sparse.network.copy(), len(data.x)
    rate = min(0.02, 0.08 / math.sqrt(max(network.sizes[1:])))
    l1 = l1_penalty / math.sqrt(row_count)
    config = OptimizerConfig(learning_rate=rate, batch_size=BATCH_SIZE, l1=l1)
    order = np.random.default_rng(seed).integers(row_count, size=data.steps * BATCH_SIZE)
    x = sparse.select_inputs(data.x)
    optimizer = Optimizer(network, config, bounds=sparse.bounds)
    loss = optimizer.train_epoch(
        x, data.targets, order, data.row_weights, rates=(1.0, 0.0), link=data.link
    )
    return replace(sparse, network=network), loss


@dataclass(eq=False)
class Pruner(Resumable):
    """Tries increasing L1 penalties, then prunes groups of links: features, units, single links.

    `feature_indices` [columns] is the source feature of each input column. A stage ends after
    `patience` single groups are rejected, or when the fraction to prune is below `min_fraction`.
    """

    sparse: SparseNetwork
    data: RetrainingData
    test: AcceptanceTest
    feature_indices: Ints
    seed: int
    patience: int
    min_fraction: float
    loss: Annotated[float, "error"] = math.inf
    round_count: Annotated[int, "rounds"] = 0
    _min_loss: Annotated[float, "lowest"] = math.inf
    _stage: Annotated[int, "stage"] = 0
    _l1_penalty: Annotated[float, "penalty"] = 0.0
    _prune_fraction: Annotated[float, "share"] = _INITIAL_PRUNE_FRACTION
    _skip_count: Annotated[int, "spared"] = 0
    """The number of least salient groups whose removal this stage has rejected."""

    def __post_init__(self) -> None:
        self.sparse = self.sparse.center_output_weights()
        self.loss = self._min_loss = self._initial_loss = self._compute_errors(self.sparse)[1]

    @property
    def is_finished(self) -> bool:
        return self._stage >= _STAGE_COUNT

    @property
    def progress(self) -> float:
        return self._stage / _STAGE_COUNT

    def get_state(self) -> State:
        return {"sparse": self.sparse.get_state(), "progress": super().get_state()}

    def restore_state(self, state: State) -> None:
        self.sparse = SparseNetwork.load(state["sparse"])
        super().restore_state(state["progress"])

    def run_round(self) -> None:
        self.round_count += 1
        if self._stage < len(_L1_PENALTIES):
            if self._try_accept(self._retrain(self.sparse, _L1_PENALTIES[self._stage])):
                self._l1_penalty = _L1_PENALTIES[self._stage]
            self._stage += 1
        elif not self._prune_groups(_GRANULARITIES[self._stage - len(_L1_PENALTIES)]):
            self._stage += 1
            self._prune_fraction, self._skip_count = _INITIAL_PRUNE_FRACTION, 0

    def _prune_groups(self, granularity: str) -> bool:
        """Try to remove the least salient groups. Return False when the stage is exhausted."""
        sparse, x = self.sparse.center_output_weights(), self.data.x
        x = np.ascontiguousarray(x[:: 1 + len(x) // _MAX_SALIENCE_ROWS])
        layer_inputs = sparse.compute_layer_inputs(x)
        groups = self._group_links(granularity, sparse)
        saliences = sparse.compute_saliences(layer_inputs)
        ranked = _rank_groups(groups, saliences, sparse.masks)[self._skip_count :]
        if not len(ranked):
            return False
        count = max(int(self._prune_fraction * len(ranked)), 1)
        pruned = sparse.prune_links([np.isin(ids, ranked[:count]) for ids in groups], layer_inputs)
        if self._try_accept(retrained := self._retrain(pruned, self._l1_penalty)):
            return True
        # The remaining weights may need to grow to compensate, which the L1 penalty prevents.
        if count == 1 and self._try_accept(self._retrain(retrained, self._l1_penalty / 10)):
            return True
        if self._try_accept(pruned):
            return True
        self._prune_fraction /= 2
        self._skip_count += count == 1
        can_continue = count == 1 or self._prune_fraction >= self.min_fraction
        return can_continue and self._skip_count < self.patience

    def _group_links(self, granularity: str, sparse: SparseNetwork) -> list[Ints]:
        """Per layer, [inputs, units]: the group id of each link, or -1 for none."""
        groups, offset = [], 0
        for depth, mask in enumerate(sparse.masks):
            ids = np.full(mask.shape, -1)
            if granularity == "links":
                ids[:] = offset + np.arange(mask.size).reshape(mask.shape)
            elif granularity == "units" and depth:
                ids[:] = offset + np.arange(len(mask))[:, None]
            elif granularity == "features" and not depth:
                ids[:] = self.feature_indices[sparse.input_indices, None]
            groups.append(ids)
            offset += mask.size
        return groups

    def _retrain(self, sparse: SparseNetwork, l1_penalty: float) -> SparseNetwork:
        return retrain_network(sparse, self.data, l1_penalty, [self.seed, self.round_count])[0]

    def _compute_errors(self, sparse: SparseNetwork) -> tuple[float, float]:
        outputs = sparse.network.compute_outputs(sparse.select_inputs(self.test.x))
        return self.test.compute_errors(outputs)

    def _try_accept(self, candidate: SparseNetwork) -> bool:
        """Make `candidate` the current network if it passes the acceptance test."""
        test = self.test
        error, loss = self._compute_errors(candidate)
        tolerance = test.loss_tolerance + test.gain_fraction * (self._initial_loss - self._min_loss)
        passes = error <= test.max_error and loss <= self._min_loss + tolerance
        if not (passes and np.isfinite(candidate.network.weights).all()):
            return False
        self.sparse, self.loss, self._min_loss = candidate, loss, min(self._min_loss, loss)
        return True


def _rank_groups(groups: list[Ints], saliences: list[F64], masks: list[Bools]) -> Ints:
    """Return the ids of the unpruned groups, by ascending sum of squared saliences."""
    ids, salience = np.concatenate(groups, axis=None), np.concatenate(saliences, axis=None)
    active = np.concatenate(masks, axis=None) & (ids >= 0)
    unique_ids, inverse = np.unique(ids[active], return_inverse=True)
    return unique_ids.take(np.argsort(np.bincount(inverse, salience[active] ** 2), kind="stable"))


def compute_relative_brier_score(
    probabilities: F32 | F64, labels: Ints, priors: F64, weights: F64 | None = None
) -> float:
    """Return the Brier score divided by that of always predicting `priors`. Unlike the error
    rate, it is sensitive to the loss of a rare class."""
    true_class = probabilities[np.arange(len(labels)), labels]
    squared_norm = np.average(np.square(probabilities).sum(axis=1), weights=weights)
    brier = squared_norm - 2 * np.average(true_class, weights=weights) + 1
    return float(brier / max(1 - priors @ priors, 1e-9))

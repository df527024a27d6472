"""The parameters and trainer of competitive learning."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from neurode.algorithms.base import FitResult, TrainingData
from neurode.algorithms.classic.layer import LayerParams
from neurode.algorithms.classic.unsupervised import MAX_UNITS, UnsupervisedTrainer
from neurode.algorithms.competitive.model import CompetitiveModel, compute_distortion, count_members
from neurode.algorithms.competitive.seeding import initialise_centroids
from neurode.arrays import F32, F64, Ints
from neurode.errors import InvalidInput
from neurode.kernels.competitive import (
    CANDIDATE_COUNT,
    NO_CANDIDATES,
    assign_rows,
    refresh_candidates,
    update_centroids,
    update_centroids_in_blocks,
)
from neurode.kernels.rows import compute_squared_norms

_DEFAULT_STEPS = 2_000_000
_DEFAULT_UNITS = 8
_SEEDING_ROWS = 2000
_WIN_COUNT_DECAY, _WIN_COUNT_FLOOR = 0.05, 10.0
_CANDIDATE_REFRESH_EPOCHS = 4
_CONVERGENCE_TOLERANCE = 1e-3


class CompetitiveParams(LayerParams):
    units: int | None = Field(default=None, ge=1, le=MAX_UNITS)
    """The number of clusters. By default 8, or the number of lists in `initial_weights`."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """The fraction of its distance from the row that the winner moves. By default it is 1 / the
    unit's number of wins, so that the unit converges to the mean of its rows."""


class CompetitiveTrainer(UnsupervisedTrainer[CompetitiveParams, CompetitiveModel]):
    model_type = CompetitiveModel
    win_counts: Annotated[F64, "wins"]
    recent_losses: Annotated[list[float], "losses"]
    candidates: Annotated[NDArray[np.uint16], "shortlists"]

    def __init__(self, data: TrainingData, params: CompetitiveParams) -> None:
        super().__init__(data, params)
        self._initialise_training(self._get_initial_weights(), _DEFAULT_STEPS)
        # An initial centroid counts as one row, or its first row would replace it.
        self.win_counts, self.recent_losses = np.ones(len(self.weights)), []
        self.candidates = np.zeros((len(self.inputs), CANDIDATE_COUNT), np.uint16)
        self._uses_candidates = not params.learning_rate and len(self.weights) > 2 * CANDIDATE_COUNT

    def train_on_rows(self, order: Ints) -> tuple[float, float | None]:
        assignments = self._update_centroids(order)
        # Earlier assignments may be stale, so their counts decay. The floor stops one row from
        # moving a small cluster's centroid away from its other rows.
        floor = np.minimum(self.win_counts / 2, _WIN_COUNT_FLOOR)
        self.win_counts = np.maximum(_WIN_COUNT_DECAY * self.win_counts, floor)
        if not count_members(assignments, len(self.weights)).all():
            self._relocate_empty_clusters(self.weights)
            self._refresh_candidates(stride=1)
        loss = compute_distortion(assignments)
        self.recent_losses = [*self.recent_losses[-1:], loss]
        if self.validation_inputs is None:
            return loss, None
        return loss, compute_distortion(assign_rows(self.weights, self.validation_inputs))

    def _finish_epoch(self, monitored_loss: float) -> None:
        super()._finish_epoch(monitored_loss)
        if self.epoch > 1 and self.params.epochs is None:
            previous_loss, loss = self.recent_losses
            if loss >= (1 - _CONVERGENCE_TOLERANCE) * previous_loss:
                self._stopper.progress.stop_reason = "converged"

    def get_result(self) -> FitResult:
        centroids, sample = self.best_weights.copy(), self.inputs[self.sample_indices]
        if self.epoch:
            assignments = self._relocate_empty_clusters(centroids)
        else:
            assignments = assign_rows(centroids, self.inputs)
        sizes = count_members(assignments, len(centroids))
        squared_norms = compute_squared_norms(sample, sample.mean(axis=0, dtype=np.float64))
        model = CompetitiveModel(
            schema=self.data.schema,
            encoder=self.encoder,
            scaling=self.params.scaling,
            weights=centroids,
            learning_rate=self.params.learning_rate or 0.0,
            outlier_threshold=self._summarise_norms(squared_norms)[1],
            win_counts=sizes.astype(np.float64),
        )
        clusters = {"cluster_sizes": sizes.tolist(), "centres": model.decode_centroids()}
        return FitResult(model, self.stop_reason, report={"steps": self.step_count, **clusters})

    def _get_initial_weights(self) -> F32:
        requested_units = self.params.units or len(self._get_initial_rows() or [])
        distinct_rows = _count_distinct_rows(self.inputs, requested_units or _DEFAULT_UNITS)
        if distinct_rows < requested_units and self.params.epochs != 0:
            raise InvalidInput(
                "invalid_params",
                "units must be at most the number of distinct training rows, but is "
                f"{requested_units}. Set units to {distinct_rows} or fewer, or add rows.",
            )
        unit_count = requested_units or distinct_rows
        weights = self.parent.weights if self.parent else self._parse_initial_weights(unit_count)
        if weights is not None:
            return weights.astype(np.float32)
        sample = self.inputs[self.sample_indices[: max(_SEEDING_ROWS, 5 * unit_count)]]
        return initialise_centroids(sample, unit_count, np.random.default_rng(self.data.seed))

    def _update_centroids(self, order: Ints) -> F64:
        arrays = self.weights, self.win_counts, self.inputs, order
        rate = self.params.learning_rate or 0.0
        if not rate and not self.epoch:
            return update_centroids_in_blocks(*arrays, self.candidates)
        self._refresh_candidates(stride=_CANDIDATE_REFRESH_EPOCHS)
        candidates = self.candidates if self._uses_candidates else NO_CANDIDATES
        return update_centroids(*arrays, candidates, rate, math.inf, math.inf)

    def _refresh_candidates(self, stride: int) -> None:
        if self._uses_candidates:
            rows = np.arange(self.epoch % stride, len(self.inputs), stride)
            factors = np.ones(len(self.weights), np.float32)
            refresh_candidates(self.candidates, self.weights, factors, self.inputs, rows)

    def _relocate_empty_clusters(self, centroids: F32) -> F64:
        """Move each centroid that has no rows to the row that is farthest from any centroid.
        Returns the final assignments."""
        while True:
            assignments = assign_rows(centroids, self.inputs)
            empty_units = np.flatnonzero(count_members(assignments, len(centroids)) == 0)
            distances = assignments[:, 1]
            if not len(empty_units) or not distances.any():
                return assignments
            for unit in empty_units:
                centroids[unit] = self.inputs[distances.argmax()]
                unit_distances = assign_rows(centroids[unit : unit + 1], self.inputs)[:, 1]
                distances = np.minimum(distances, unit_distances)


def _count_distinct_rows(inputs: F32, max_count: int) -> int:
    seen = set()
    for row in inputs:
        seen.add((row + 0).tobytes())  # adding 0 turns -0.0 into 0.0
        if len(seen) == max_count:
            break
    return len(seen)

"""The trainer that prunes a single-network `mlp` version."""

import math

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, Trainer, TrainingData
from neurode.algorithms.pruning import pruner as pruning
from neurode.algorithms.pruning.models import build_pruned_model, check_prunable
from neurode.algorithms.pruning.params import PruneParams
from neurode.algorithms.pruning.sparse import SparseNetwork
from neurode.arrays import F32, F64
from neurode.data.batch import Batch
from neurode.data.targets import compute_residuals
from neurode.data.weights import normalize_weights
from neurode.state import State

_DEFAULT_TOLERANCE = 0.005
_GAIN_FRACTION = 0.5
_BRIER_TOLERANCE_FACTOR = 2
_MAX_VALUES = 20_000_000
_MAX_ROWS = 100_000
_MAX_RETRAINING_COST = 2e9
"""Weights times rows in one retraining. It keeps a round to seconds."""


class PruneTrainer(Trainer):
    def __init__(self, data: TrainingData, params: PruneParams) -> None:
        self._parent = parent = check_prunable(data.parent)
        self._max_rounds, self._train = params.rounds, data.train
        train, validation = data.train, data.validation
        if data.folds is not None:
            validation = train.take(np.flatnonzero(data.folds == 0))
            train = train.take(np.flatnonzero(data.folds != 0))
        self._has_validation = validation is not None
        network, transform = parent.ensemble.members[0].copy(), parent.output_transform
        self._unpruned = SparseNetwork.from_dense(network, parent.bounds)

        x, targets, weights = self._encode_sample(train, data.seed)
        max_steps = max(int(_MAX_RETRAINING_COST / pruning.BATCH_SIZE / network.weights.size), 50)
        steps = min(max(len(x) // 4, 1500), max_steps)
        row_weights = transform.compute_row_weights(targets, weights)
        rows = pruning.RetrainingData(
            x, transform.encode(targets), steps, row_weights, transform.link.parameters
        )

        x, self._targets, self._weights = self._encode_sample(validation or train, data.seed)
        outputs = network.compute_outputs(x)
        self._parent_predictions = self._decode_outputs(outputs)
        tolerance = _DEFAULT_TOLERANCE if params.tolerance is None else params.tolerance
        max_error = self._compute_errors(outputs)[0] + tolerance + 1e-9
        factor = _BRIER_TOLERANCE_FACTOR if parent.schema.task == "classification" else 1
        tolerance = tolerance * factor + 1e-9
        test = pruning.AcceptanceTest(x, self._compute_errors, max_error, tolerance, _GAIN_FRACTION)
        sources = np.array(parent.schema.sources)[parent.encoder.sources]
        self._pruner = pruning.Pruner(
            self._unpruned, rows, test, sources, data.seed, patience=4, min_fraction=0.02
        )

    @property
    def is_finished(self) -> bool:
        return self._pruner.is_finished or self._pruner.round_count >= self._max_rounds

    def run_epoch(self) -> EpochMetrics:
        pruner = self._pruner
        pruner.run_round()
        train, validation = (None, pruner.loss) if self._has_validation else (pruner.loss, None)
        done = max(pruner.progress, pruner.round_count / self._max_rounds)
        return EpochMetrics(pruner.round_count, self._max_rounds, train, validation, "prune", done)

    def get_state(self) -> State:
        return self._pruner.get_state()

    def restore_state(self, state: State) -> None:
        self._pruner.restore_state(state)

    def get_result(self) -> FitResult:
        sparse = self._pruner.sparse
        model, report = build_pruned_model(self._parent, sparse, self._train)
        notes = []
        if not self._has_validation:
            notes.append(
                "No rows were held out, so pruning used the training error. The error on new rows "
                "may have risen by more than 'tolerance'."
            )
        if sparse.link_count == self._unpruned.link_count:
            notes.append("No link could be pruned within 'tolerance'. Raise it to prune anyway.")
        reason = "nothing_left_to_prune" if self._pruner.is_finished else "max_epochs"
        return FitResult(model, reason, notes, report)

    def _encode_sample(self, rows: Batch, seed: int) -> tuple[F32, F64, F64 | None]:
        """Return the encoded inputs, the targets and the sample weights."""
        max_rows = min(_MAX_ROWS, max(_MAX_VALUES // self._parent.encoder.width, 100))
        if len(rows) > max_rows:
            rows = rows.take(np.random.default_rng(seed).choice(len(rows), max_rows, replace=False))
        assert rows.targets is not None
        return (
            self._parent.encoder.encode(rows.features),
            rows.targets,
            normalize_weights(rows.weights),
        )

    def _decode_outputs(self, outputs: F32) -> F64:
        return np.maximum(self._parent.output_transform.decode(outputs), self._parent.output_floors)

    def _compute_errors(self, outputs: F32) -> tuple[float, float]:
        """Return the error rate and the relative Brier score. For regression, both are the
        largest ratio of a target's RMSE to the parent's."""
        schema, transform = self._parent.schema, self._parent.output_transform
        predictions = self._decode_outputs(outputs)
        if schema.task == "classification":
            labels, priors = self._targets[:, 0].astype(np.int64), np.array(schema.baseline)
            error_rate = float(
                np.average(predictions.argmax(axis=1) != labels, weights=self._weights)
            )
            brier = pruning.compute_relative_brier_score(predictions, labels, priors, self._weights)
            return error_rate, brier
        squares = (
            np.square(compute_residuals(values, self._targets) / transform.scale)
            for values in (predictions, self._parent_predictions)
        )
        mse, parent_mse = (np.average(each, 0, self._weights) + 1e-12 for each in squares)
        max_ratio = math.sqrt((mse / parent_mse).max())
        return max_ratio, max_ratio

"""Backpropagation through time with Adam, for one network or one per fold."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, TrainingData
from neurode.algorithms.recurrent import spans
from neurode.algorithms.recurrent.model import ALL_STEPS, Adam
from neurode.algorithms.recurrent.network import ForwardPass
from neurode.algorithms.recurrent.params import RecurrentParams, initialize_model
from neurode.algorithms.stopping import EarlyStopping, StoppingTrainer
from neurode.arrays import F32, F64, Ints
from neurode.errors import InvalidInput

_MAX_STEPS_PER_EPOCH = 200_000
_MAX_VALIDATION_STEPS = 50_000
_WARMUP_FRACTION = 0.05
_TARGET_LOSS_RATIO = 1.5
"""Regularisation increases while validation loss / training loss exceeds this."""
# At `regularization` 1. Noise is in standard deviations of each input.
_STEP_NOISE, _SEQUENCE_NOISE, _DROPOUT, _WEIGHT_DECAY = 1.0, 0.4, 0.25, 0.7


class RecurrentTrainer(StoppingTrainer):
    _weights: Annotated[F32, "members"]
    _averaged_weights: Annotated[F32, "averaged"]
    _best_weights: Annotated[F32, "best"]
    _optimizers: Annotated[list[Adam], "optimizers"]
    _regularization: Annotated[float, "strength"]

    def __init__(self, data: TrainingData, params: RecurrentParams) -> None:
        self._data, self._params = data, params
        self._model = model = initialize_model(data, params)
        self._targets = model.normalize_targets(data.train)
        self._input_std = self._estimate_input_std()
        self._spans = spans.get_sequence_spans(data.train)

        # Per ensemble member, the indices of its training and validation sequences.
        members = range(len(model.members))
        if data.folds is None:
            self._validation = data.validation
            self._train_indices = [np.arange(len(data.train)) for _ in members]
            self._validation_indices = [np.arange(len(data.validation or ())) for _ in members]
        else:
            self._validation = data.train
            self._train_indices = [np.flatnonzero(data.folds != i) for i in members]
            self._validation_indices = [np.flatnonzero(data.folds == i) for i in members]

        self._learning_rate = params.learning_rate or (0.015 if data.parent is None else 0.003)
        self._batch_size, epochs = self._choose_schedule()
        patience = max(5, (params.epochs or epochs) // 2)
        self._stopper = EarlyStopping(params, epochs=epochs, patience=patience)
        self._optimizers = [Adam.from_size(model.network.size) for _ in members]
        self._weights = model.members
        self._averaged_weights, self._best_weights = model.members.copy(), model.members.copy()
        self._regularization = params.regularization or 0.0
        if params.regularization is None:
            # Input noise biases regression coefficients towards 0, but keeps a class boundary.
            factor = 1 if model.is_classifier else 0.2
            inputs_per_target = model.encoder.width / len(self._targets)
            self._regularization = min(0.8, 4 * math.sqrt(inputs_per_target)) * factor

    def _estimate_input_std(self) -> F32:
        features, encoder = self._data.train.features, self._model.encoder
        size = min(len(features), 100 + 2_000_000 // encoder.width)
        sample = features[np.random.default_rng(0).choice(len(features), size, replace=False)]
        return np.std(encoder.encode(sample), axis=0)

    def _choose_schedule(self) -> tuple[int, int]:
        """Return the batch size and the default number of epochs."""
        model = self._model
        steps = -(-spans.get_lengths(self._spans[self._train_indices[0]]) // model.stride)
        windows = len(steps) if model.network.pooled else int(np.sum(-(-steps // model.window)))
        mean_length = int(steps.sum()) // windows
        batch_size = min(max(windows // 32, 16), 32, windows // 8, 1024 // mean_length)
        batch_size = self._params.batch_size or max(4, batch_size)
        update_count = math.ceil(windows / batch_size)
        epochs = 350 / math.sqrt(update_count) * max(1, steps.sum() / _MAX_STEPS_PER_EPOCH)
        return batch_size, math.ceil(epochs)

    def run_epoch(self) -> EpochMetrics:
        members, stopper = self._weights, self._stopper
        previous_weights = members.copy()
        train_loss = float(np.mean([self._train_member(i) for i in range(len(members))]))
        validation_loss = self._compute_validation_loss()
        weight_change = float(np.abs(members - previous_weights).max())
        is_best = stopper.record_epoch(train_loss, validation_loss, weight_change)
        if is_best or (validation_loss is None and self._params.patience is None):
            self._best_weights = self._averaged_weights.copy()
        if validation_loss is not None and self._params.regularization is None:
            gap = math.log((validation_loss + 1e-9) / (_TARGET_LOSS_RATIO * train_loss + 1e-9))
            adjustment = min(3 / stopper.epochs, 0.2) * min(max(gap, -1), 1)
            self._regularization = min(max(self._regularization + adjustment, 0), 1)
        return EpochMetrics(self.epoch, stopper.epochs, train_loss, validation_loss)

    def _train_member(self, member: int) -> float:
        model, stopper = self._model, self._stopper
        weights, averaged = self._weights[member], self._averaged_weights[member]
        optimizer, epoch = self._optimizers[member], self.epoch
        rng = np.random.default_rng([self._data.seed, epoch, member])
        sequences = self._train_indices[member]
        windows = output_spans = self._spans[sequences]
        if per_step := not model.network.pooled:
            windows, output_spans = spans.split_random_windows(windows, model.window, rng)
        order = rng.permutation(len(windows))
        order = order[spans.batch_spans(windows[order], _MAX_STEPS_PER_EPOCH * model.stride)[0]]
        batches = np.array_split(order, math.ceil(len(order) / self._batch_size))
        total_loss, count = 0.0, 0
        for i, batch in enumerate(batches):
            forward, rows, offsets = self._forward_with_noise(weights, windows[batch], rng)
            mask = spans.mask_spans(rows, offsets, output_spans[batch]) if per_step else ALL_STEPS
            targets = self._targets[rows[mask] if per_step else sequences[batch]]
            loss, gradient = model.compute_loss_and_gradient(forward, mask, targets)
            total_loss, count = total_loss + len(targets) * loss, count + len(targets)
            progress = (epoch + (i + 0.5) / len(batches)) / stopper.epochs
            schedule = min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))
            weight_decay = _WEIGHT_DECAY * self._regularization
            optimizer.step(weights, gradient, self._learning_rate * schedule, weight_decay)
            # A moving average over the last 1/30 of the steps has less variance than the weights.
            averaged += (weights - averaged) / max(1, optimizer.step_count // 30)
        return total_loss / count

    def _forward_with_noise(
        self, weights: F32, windows: Ints, rng: np.random.Generator
    ) -> tuple[ForwardPass, Ints, Ints]:
        """Return a pass with input noise and dropout, its row indices and the window offsets."""
        model, network, strength = self._model, self._model.network, self._regularization

        def draw_noise(count: int, scale: float) -> F32:
            uniform = rng.random((count, len(self._input_std)), np.float32) - 0.5
            return uniform * (self._input_std * (scale * strength * math.sqrt(12)))

        padding = masks = None
        if model.stride > 1:
            padding = rng.integers(model.stride, size=len(windows))
            padding *= rng.random(len(windows)) < strength
        inputs, rows, offsets = model.encode_windows(self._data.train.features, windows, padding)
        if strength:
            row_inputs = inputs.reshape(len(rows), -1)
            row_inputs += draw_noise(len(rows), _STEP_NOISE)
            if network.pooled:
                # Pooling averages out independent noise, so also add one offset per sequence.
                lengths = np.diff(offsets) * model.stride
                row_inputs += draw_noise(len(windows), _SEQUENCE_NOISE).repeat(lengths, axis=0)
            shape = network.layers, len(inputs), network.stack[0].output_size
            dropout = _DROPOUT * strength
            masks = (rng.random(shape, np.float32) >= dropout) * np.float32(1 / (1 - dropout))
        return ForwardPass(network, weights, inputs, offsets, masks), rows, offsets

    def _compute_validation_loss(self) -> float | None:
        if self._validation is None:
            return None
        targets, losses = self._model.normalize_targets(self._validation), []
        for weights, indices in zip(self._averaged_weights, self._validation_indices, strict=True):
            row_count = int(np.diff(self._validation.offsets)[indices].sum())
            step = 1 + row_count // (_MAX_VALIDATION_STEPS * self._model.stride)
            outputs, target_indices = self._predict_validation(weights, indices[::step])
            losses.append(self._model.compute_loss(outputs, targets[target_indices]))
        return float(np.mean(losses))

    def _predict_validation(self, weights: F32, sequences: Ints) -> tuple[F64, Ints]:
        """Return one member's normalised outputs for `sequences`, and their targets' indices."""
        model, rows = self._model, self._validation
        assert rows is not None
        selected = spans.get_sequence_spans(rows)[sequences]
        outputs = model.compute_normalized_outputs(rows.features, selected, weights[None])
        return outputs, sequences if model.network.pooled else spans.expand_spans(selected)[0]

    def get_result(self) -> FitResult:
        if self.stop_reason == "diverged":
            raise InvalidInput(
                "diverged", f"Training diverged at 'learning_rate' {self._learning_rate}. Lower it."
            )
        model, out_of_fold = replace(self._model, members=self._best_weights), None
        if self._data.folds is not None:
            normalized = np.empty((len(self._targets), model.network.outputs))
            for weights, sequences in zip(model.members, self._validation_indices, strict=True):
                outputs, target_indices = self._predict_validation(weights, sequences)
                normalized[target_indices] = outputs
            out_of_fold = model.denormalize_outputs(normalized)
        report = {"regularization": self._regularization}
        return FitResult(model, self.stop_reason, report=report, out_of_fold=out_of_fold)

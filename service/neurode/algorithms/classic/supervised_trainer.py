"""The trainer of the perceptron and delta rules: averaged SGD with the pocket algorithm."""

import math
from abc import abstractmethod
from typing import Annotated, Any

import numpy as np

from neurode.algorithms.base import FitResult, TrainingData
from neurode.algorithms.classic.calibration import fit_gain
from neurode.algorithms.classic.layer import LayerParams, LayerTrainer
from neurode.algorithms.classic.supervised_model import SupervisedModel, count_units
from neurode.algorithms.prior_correction import fit_logit_offsets
from neurode.algorithms.stopping import EarlyStopping
from neurode.arrays import F32, F64, Ints
from neurode.data.batch import Batch
from neurode.data.targets import fit_target_scaling
from neurode.kernels.rows import compute_damped_rates, compute_squared_norms
from neurode.kernels.single_layer import SIGN, allocate_padded_rows, compute_loss, train_epoch
from neurode.state import State

_DEFAULT_STEPS = 2_000_000
_AVERAGING_WINDOW = 1000
_MIN_CALIBRATION_ROWS, _MAX_CALIBRATION_ROWS = 100, 2000
_DIVERGENCE_FACTOR = 1e6
# Numeric targets stay inside a sigmoid's asymptotes, which it reaches only with infinite weights.
_TARGET_RANGES = {"logistic": (0.1, 0.9), "bipolar": (-0.8, 0.8)}


class SupervisedParams(LayerParams):
    activation: Any
    bias: bool = True
    """Give each unit a bias: one more weight, on a constant input of 1."""
    pocket: bool | None = None
    """Publish the best weights seen, which may be an average over many steps, instead of the last.
    It is on by default, except for a textbook exercise: `initial_weights` with no `shuffle`."""

    @property
    def uses_pocket(self) -> bool:
        is_exercise = self.initial_weights is not None and not self.shuffle
        return not is_exercise if self.pocket is None else self.pocket


class SupervisedTrainer[Params: SupervisedParams](LayerTrainer[Params, SupervisedModel]):
    """Each epoch's candidate for the pocket is the better of the last and the averaged weights.
    Inputs and weights are padded, as `kernels.single_layer` describes."""

    average: Annotated[F64, "average"]
    pocket: Annotated[F64, "pocket"]
    pocket_epoch: Annotated[int, "pocket_epoch"] = 0
    cycle_error: Annotated[float | None, "cycle_error"] = None
    update_count: Annotated[int, "corrections"] = 0

    @abstractmethod
    def _get_default_activation(self) -> str: ...

    @abstractmethod
    def _get_default_rate(self, activation: str) -> float: ...

    def __init__(self, data: TrainingData, params: Params) -> None:
        super().__init__(data, params)
        self.model = model = self._create_model()
        self.targets = model.scale_targets(data.train)
        squared_norms = compute_squared_norms(self.inputs, np.zeros(self.inputs.shape[1]))
        self.mean_squared_norm, model.outlier_threshold = self._summarise_norms(squared_norms)
        rate = params.learning_rate or self._get_default_rate(model.activation)
        model.learning_rate = rate
        self.rates = compute_damped_rates(rate, squared_norms, model.outlier_threshold)
        self.sample = self.inputs[self.sample_indices], self.targets[self.sample_indices]
        self.validation: tuple[F32, F64] | None = None
        if self.data.validation and self.validation_inputs is not None:
            self.validation = self.validation_inputs, model.scale_targets(self.data.validation)
        self.pocket = self._candidate = np.zeros((model.unit_count, self.inputs.shape[1]))
        self.pocket[:, : self.encoder.width + 1] = self._get_initial_weights()
        self._set_weights(self.pocket, self.pocket)
        self._kernel_arguments: tuple[int, int, F64] = (*model.kernel_arguments, model.floors)
        initial_loss = self._compute_loss(self.weights, self.sample)
        self._max_cycle_error = _DIVERGENCE_FACTOR * (1 + initial_loss) * len(self.inputs)
        epochs = params.epochs or self._get_default_epochs(_DEFAULT_STEPS)
        # Early stopping does not improve the last weights, so it needs the pocket.
        patience = max(5, epochs // 10) if params.uses_pocket else epochs + 1
        self._stopper = EarlyStopping(params, epochs=epochs, patience=patience)

    def train_on_rows(self, order: Ints) -> tuple[float, float | None]:
        arguments, rows = self._kernel_arguments, (self.inputs, self.targets, self.rates, order)
        averaging_rate = 2 / (self.epoch + 2)  # later epochs weigh more
        cycle_error, update_count = train_epoch(
            self.weights, self.average, *rows, averaging_rate, *arguments
        )
        self.cycle_error = cycle_error
        self.update_count += update_count
        row_weight = 1 / len(order)
        self._candidate, loss = self.weights, cycle_error * row_weight
        if self.params.uses_pocket:
            running_loss = update_count * row_weight if arguments[0] <= SIGN else loss
            self._candidate, loss = self._select_candidate(running_loss)
        if not cycle_error <= self._max_cycle_error:
            return math.inf, None
        if self.validation is None:
            return loss, None
        return loss, self._compute_loss(self._candidate, self.validation)

    def _compute_loss(self, weights: F64, rows: tuple[F32, F64]) -> float:
        inputs, targets = rows
        return compute_loss(weights, inputs, targets, *self._kernel_arguments)

    def _select_candidate(self, running_loss: float) -> tuple[F64, float]:
        """The last weights are evaluated only if the loss during the epoch was competitive."""
        average_loss = self._compute_loss(self.average, self.sample)
        if running_loss <= average_loss:
            last_loss = self._compute_loss(self.weights, self.sample)
            if last_loss <= average_loss:
                return self.weights, last_loss
        return self.average, average_loss

    def _finish_epoch(self, monitored_loss: float) -> None:
        progress = self._stopper.progress
        if monitored_loss <= progress.best_loss or not self.params.uses_pocket:
            self.pocket, self.pocket_epoch = self._candidate.copy(), progress.epoch
        if self.cycle_error == 0:
            progress.stop_reason = "converged"

    def _set_weights(self, weights: F64, average: F64) -> None:
        # Aligned to cache lines. A float64 takes two float32 slots.
        buffer = allocate_padded_rows(2 * len(weights), 2 * weights.shape[1])
        self.weights, self.average = np.split(buffer.view(np.float64), 2)
        self.weights[:], self.average[:] = weights, average

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self._set_weights(self.weights, self.average)

    def get_result(self) -> FitResult:
        self._raise_if_diverged()
        model = self.model.copy()
        model.weights = self.pocket[:, : self.encoder.width + 1].copy()
        model.rows_seen += len(self.inputs) if self.epoch else 0
        if model.schema.task == "regression":
            model.max_error = 2 * float(np.nanmax(np.abs(self.targets))) or 1.0
        if model.needs_calibration:
            model.gain = self._calibrate_gain()
        if self.data.train.weights is not None and model.schema.classes:
            self._correct_biases(model)
        model.online_weights = model.weights.copy()
        report = {
            "cycle_error": self.cycle_error,
            "steps": self.step_count,
            "corrections": self.update_count,
            "best_epoch": self.pocket_epoch,
            "learning_rate": model.learning_rate,
        }
        return FitResult(model, self.stop_reason, self._get_notes(), report)

    def _correct_biases(self, model: SupervisedModel) -> None:
        """Weights that fit every row, and those of a textbook exercise, stay as they are."""
        if self.params.bias and self.params.uses_pocket and self.cycle_error:
            offsets = fit_logit_offsets(model, self.data.train) / model.gain
            model.weights[:, -1] += np.diff(offsets) if model.unit_count == 1 else offsets

    def _get_notes(self) -> list[str]:
        return []

    def _encode_rows(self, rows: Batch) -> F32:
        inputs = allocate_padded_rows(len(rows), self.encoder.width + 1)
        self.encoder.encode(rows.features, inputs)
        inputs[:, self.encoder.width] = self.params.bias
        return inputs

    def _create_model(self) -> SupervisedModel:
        params, unit_count = self.params, count_units(self.data.schema)
        # With many classes, each unit sees fewer positive rows.
        window = round(_AVERAGING_WINDOW * math.sqrt(unit_count)) if params.uses_pocket else 1
        if self.parent is not None:
            model = self.parent.copy()
            model.averaging_window = window
            return model
        activation = params.activation or self._get_default_activation()
        target_offset, target_scale = self._fit_target_scaling(activation)
        initial_weights = self._parse_initial_weights(unit_count, has_bias=params.bias)
        weights = np.zeros((unit_count, self.encoder.width + 1))
        if initial_weights is not None:
            weights[:, : initial_weights.shape[1]] = initial_weights
        return self.model_type(
            schema=self.data.schema,
            encoder=self.encoder,
            scaling=params.scaling,
            weights=weights,
            learning_rate=1.0,
            outlier_threshold=1.0,
            activation=activation,
            bias=params.bias,
            gain=1.0,
            target_offset=target_offset,
            target_scale=target_scale,
            online_weights=weights,
            rows_seen=0,
            averaging_window=window,
            max_error=2.0,
        )

    def _get_initial_weights(self) -> F64:
        return self.model.weights.copy()

    def _fit_target_scaling(self, activation: str) -> tuple[F64, F64]:
        targets = self.data.train.targets
        if targets is None or self.data.schema.classes or self.params.scaling == "none":
            return np.zeros(1), np.ones(1)
        low, high = _TARGET_RANGES.get(activation, (0.0, 1.0))
        method: Any = "minmax" if activation in _TARGET_RANGES else "standard"
        offset, scale = fit_target_scaling(targets, method)
        scale = np.where(scale > 0, scale, np.maximum(np.abs(offset), 1)) / (high - low)
        return offset - low * scale, scale

    def _calibrate_gain(self) -> float:
        inputs, targets = self.sample
        if self.validation and len(self.validation[0]) >= _MIN_CALIBRATION_ROWS:
            inputs, targets = self.validation
        rng = np.random.default_rng(self.data.seed)
        rows = rng.permutation(len(inputs))[:_MAX_CALIBRATION_ROWS]
        logits = inputs[rows] @ self.pocket.T
        if logits.shape[1] == 1:
            logits = np.column_stack([np.zeros(len(logits)), logits])
        # For an untrained layer: the gain at which one update changes a scaled logit by about 1.
        default_gain = 1 / (self.model.learning_rate * self.mean_squared_norm)
        return fit_gain(logits, targets[rows, 0].astype(np.int64)) or default_gain

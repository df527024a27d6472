"""Training one plain network, or continuing to train a parent's networks."""

import math
from functools import partial
from typing import Annotated

import numpy as np

from neurode.algorithms.base import EpochMetrics, FitResult, TrainingData
from neurode.algorithms.mlp.batch_loader import BatchLoader
from neurode.algorithms.mlp.bias_correction import correct_biases
from neurode.algorithms.mlp.building import copy_parent_model, create_model
from neurode.algorithms.mlp.params import MAX_WEIGHT, MlpParams
from neurode.algorithms.stopping import EarlyStopping, StoppingTrainer
from neurode.arrays import F32
from neurode.errors import InvalidInput
from neurode.kernels.dense import Network
from neurode.kernels.dense_descent import Optimizer, OptimizerConfig

_DEFAULT_STEPS = 20_000
_DEAD_LAYER_SAMPLE_ROWS = 2000


def choose_batch_size(params: MlpParams, row_count: int, default: int) -> int:
    size = params.batch_size or default
    return row_count if size == "full" else min(size, row_count)


def create_divergence_error(rate: float) -> InvalidInput:
    return InvalidInput(
        "diverged",
        f"Training diverged: the error grew without bound. Lower learning_rate from {rate:g} to "
        f"{rate / 10:g} or less, and leave scaling on.",
    )


class PlainTrainer(StoppingTrainer):
    _optimizers: Annotated[list[Optimizer], "descents"]
    _best_weights: Annotated[F32, "best"]

    def __init__(self, data: TrainingData, params: MlpParams) -> None:
        self._params, self._seed = params, data.seed
        model = (create_model if data.parent is None else copy_parent_model)(data, params)
        self._model, self._rows = model, data.train
        create_loader = partial(BatchLoader, model.encoder, model.output_transform)
        self._train = create_loader(data.train)
        self._validation = create_loader(data.validation) if data.validation else None
        members = model.ensemble.members
        self._config = _choose_optimizer_config(data, params, members[0])
        ends = np.cumsum([member.weights.size for member in members])[:-1]
        bounds = np.split(model.bounds, ends, axis=1)
        self._optimizers = [
            Optimizer(member, self._config, data.seed + i, np.ascontiguousarray(bounds[i]))
            for i, member in enumerate(members)
        ]
        batch_count = math.ceil(len(data.train) / self._config.batch_size)
        epochs = min(max(_DEFAULT_STEPS // len(members) // batch_count, 20), 2000)
        patience = min(max(2000 // batch_count, 5), 200)
        self._stopper = EarlyStopping(params, epochs=epochs, patience=patience)
        self._best_weights = model.ensemble.weights.copy()
        self._initial_ensemble = model.ensemble.copy()
        if data.parent is not None and self._validation is not None:
            # An epoch has to beat the parent to replace it.
            self._stopper.progress.best_loss = self._validation.compute_loss(model.ensemble)

    def run_epoch(self) -> EpochMetrics:
        ensemble, stopper = self._model.ensemble, self._stopper
        order = np.arange(len(self._train))
        if self._params.shuffle:
            np.random.default_rng([self._seed, self.epoch]).shuffle(order)
        previous = None if self._params.min_weight_change is None else ensemble.weights.copy()
        loss = sum(self._train.train_epoch(optimizer, order) for optimizer in self._optimizers)
        loss /= len(self._optimizers)
        if not (math.isfinite(loss) and np.abs(ensemble.weights).max() <= MAX_WEIGHT):
            stopper.record_epoch(math.inf, None)
            return EpochMetrics(self.epoch, stopper.epochs)
        change = math.inf if previous is None else np.abs(ensemble.weights - previous).max().item()
        validation_loss = self._validation.compute_loss(ensemble) if self._validation else None
        if stopper.record_epoch(loss, validation_loss, change):
            self._best_weights[:] = ensemble.weights
        if stopper.progress.stop_reason == "diverged":
            validation_loss = None
        return EpochMetrics(self.epoch, stopper.epochs, loss, validation_loss)

    def get_result(self) -> FitResult:
        model, reason = self._model.copy(), self.stop_reason
        is_monitored = self._validation is not None or self._params.patience is not None
        if reason == "diverged" or (is_monitored and reason != "target_error"):
            model.ensemble.weights[:] = self._best_weights
        if reason == "diverged":
            initial_loss = self._train.compute_loss(self._initial_ensemble)
            if not self._train.compute_loss(model.ensemble) < initial_loss:
                raise create_divergence_error(self._config.learning_rate)
        model = correct_biases(model, self._rows) if self.epoch else model
        return FitResult(model, reason, self._report_dead_layers(model.ensemble.members[0]))

    def _report_dead_layers(self, network: Network) -> list[str]:
        if network.activation != "relu" or not self.epoch:
            return []
        step = math.ceil(len(self._rows) / _DEAD_LAYER_SAMPLE_ROWS)
        x = self._model.encoder.encode(self._rows.features[::step])
        for depth, units in enumerate(network.sizes[1:-1]):
            if not network.compute_hidden_outputs(x, depth).any():
                return [
                    f"All {units} units of hidden layer {depth + 1} stopped firing, so the network "
                    "gives every row the same output. Lower learning_rate, add units, or use tanh."
                ]
        return []


def _choose_optimizer_config(
    data: TrainingData, params: MlpParams, network: Network
) -> OptimizerConfig:
    row_count, max_fan_in = len(data.train), max(network.sizes[:-1])
    batch = choose_batch_size(params, row_count, 32 if row_count < 20_000 else 128)
    is_adam = params.optimizer != "sgd"
    momentum = 0.9 * is_adam if params.momentum is None else params.momentum
    has_sigmoid_layers = network.activation in ("logistic", "bipolar") and len(network.sizes) > 2
    if is_adam:
        # Few steps per epoch need a high learning rate, and wide layers need a low one.
        rate = min(max(0.03 * math.sqrt(batch / row_count), 0.001), 0.3 / max_fan_in**0.7)
    else:
        rate = 0.5 if has_sigmoid_layers else 0.05
        rate = 0.01 if network.output_activation == "identity" else rate
        rate = rate * (1 - momentum) * min(math.sqrt(batch) / 2, 2, 50 * batch / max_fan_in)
    return OptimizerConfig(
        optimizer="adam" if is_adam else "sgd",
        learning_rate=params.learning_rate or (rate if data.parent is None else rate / 3),
        batch_size=batch,
        momentum=momentum,
        l1=params.l1,
        l2=params.l2,
        dropout=params.dropout or 0.0,
    )

"""The parameters and trainer of Hebbian learning."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from neurode.algorithms.base import FitResult, TrainingData
from neurode.algorithms.classic.layer import LayerParams
from neurode.algorithms.classic.unsupervised import MAX_UNITS, UnsupervisedTrainer
from neurode.algorithms.hebbian.model import (
    HebbianModel,
    compute_explained_variance,
    normalise_inputs,
)
from neurode.arrays import F64, Ints
from neurode.errors import InvalidInput
from neurode.kernels.hebbian import MAX_WEIGHT_NORM, apply_hebbian_rule
from neurode.kernels.rows import compute_squared_norms
from neurode.kernels.single_layer import ACTIVATIONS

_DEFAULT_STEPS = 300_000
_DEFAULT_UNITS = 2
# Learning rates for rows of norm 1. Training decays exponentially from the initial to the final.
_INITIAL_RATE, _FINAL_RATE, _ONLINE_RATE = 0.2, 0.001, 0.01
_MAX_STABLE_RATE = 0.5
_DIVERGENCE_THRESHOLD = 1e3


class HebbianParams(LayerParams):
    units: int | None = Field(default=None, ge=1, le=MAX_UNITS)
    """The number of outputs. By default 2, or the number of lists in `initial_weights`."""
    normalise: bool = True
    """Use Oja's rule (Sanger's for several units), whose weights converge to the principal
    components. If false, the rule is plain w += c o x, and the weights keep growing."""
    activation: Literal["identity", "sign", "bipolar"] = "identity"
    """The unit's output for the plain rule: net, its sign, or the bipolar logistic of it."""
    bias: bool = True
    """Subtract the mean from the inputs, which gives each unit a bias and a mean net of 0."""

    @model_validator(mode="after")
    def _check_activation(self) -> Self:
        if self.normalise and self.activation != "identity":
            raise ValueError(f"The activation '{self.activation}' needs normalise set to false")
        return self


class HebbianTrainer(UnsupervisedTrainer[HebbianParams, HebbianModel]):
    model_type = HebbianModel

    def __init__(self, data: TrainingData, params: HebbianParams) -> None:
        super().__init__(data, params)
        self.origin = self.inputs.mean(axis=0, dtype=np.float64) * self.params.bias
        squared_norms = compute_squared_norms(self.inputs, self.origin)
        self.mean_squared_norm, self.outlier_threshold = self._summarise_norms(squared_norms)
        self.sample = normalise_inputs(self.inputs[self.sample_indices])
        validation = self.validation_inputs
        self.validation = None if validation is None else normalise_inputs(validation)
        self._initialise_training(self._get_initial_weights(), _DEFAULT_STEPS)

    def train_on_rows(self, order: Ints) -> tuple[float, float | None]:
        params, progress = self.params, self.epoch / max(self._stopper.epochs - 1, 1)
        decayed_rate = _INITIAL_RATE * (_FINAL_RATE / _INITIAL_RATE) ** progress
        rate = params.learning_rate or decayed_rate / self.mean_squared_norm
        # Outliers contribute to the variance, so they are damped only as far as stability needs.
        threshold = math.inf if params.learning_rate else _MAX_STABLE_RATE / rate
        rule = ACTIVATIONS[params.activation], params.normalise, rate, 0.0, threshold
        apply_hebbian_rule(self.weights, self.origin, self.inputs, order, *rule)
        if params.normalise and not np.abs(self.weights).max() < _DIVERGENCE_THRESHOLD:
            return math.inf, None
        loss = self._compute_loss(self.sample)
        return loss, None if self.validation is None else self._compute_loss(self.validation)

    def get_result(self) -> FitResult:
        self._raise_if_diverged()
        params = self.params
        model = HebbianModel(
            schema=self.data.schema,
            encoder=self.encoder,
            scaling=params.scaling,
            weights=self.best_weights.copy(),
            learning_rate=params.learning_rate or _ONLINE_RATE / self.mean_squared_norm,
            outlier_threshold=self.outlier_threshold,
            activation=params.activation,
            bias=params.bias,
            normalise=params.normalise,
            origin=self.origin.copy(),
        )
        notes = []
        if self.epoch and np.linalg.norm(model.weights, axis=1).max() > MAX_WEIGHT_NORM / 2:
            notes.append(
                f"Plain Hebbian weights grow without bound, and were clipped to a norm of "
                f"{MAX_WEIGHT_NORM:,.0f}: only their direction has meaning. Set normalise to true, "
                "or run fewer epochs."
            )
        return FitResult(model, self.stop_reason, notes, {"steps": self.step_count})

    def _get_initial_weights(self) -> F64:
        if self.parent is not None:
            return self.parent.weights.copy()
        width, initial_rows = self.encoder.width, self._get_initial_rows() or []
        unit_count = self.params.units or len(initial_rows) or min(_DEFAULT_UNITS, width)
        if unit_count > width:
            raise InvalidInput(
                "invalid_params",
                f"units must be at most the number of encoded inputs, but is {unit_count}. "
                f"Set units to {width} or fewer.",
            )
        if (weights := self._parse_initial_weights(unit_count)) is not None:
            return weights
        # The rule never updates the weight of a constant input, so that weight starts at 0.
        is_variable = (self.inputs != self.origin).any(axis=0)
        weights = np.random.default_rng(self.data.seed).normal(size=(unit_count, width))
        weights *= is_variable | ~is_variable.any()
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        return weights

    def _compute_loss(self, inputs: F64) -> float:
        return max(1 - float(compute_explained_variance(self.weights, inputs).sum()), 0.0)

"""The base parameters, model and trainer of a single layer that learns one row at a time."""

import math
from abc import abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Annotated, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from neurode.algorithms.base import EpochMetrics, Learner, TrainingData
from neurode.algorithms.stopping import StoppingParams, StoppingTrainer
from neurode.algorithms.warm_start import get_parent
from neurode.arrays import F32, F64, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.encoder import Encoder, Scaling
from neurode.data.schema import Schema
from neurode.data.weights import resample_rows
from neurode.errors import InvalidInput
from neurode.kernels.rows import generate_permutation
from neurode.limits import check_limit
from neurode.state import State

Weights = NDArray[Any]
"""[units, inputs], in float64. Centroids are float32."""
Weight = Annotated[float, Field(ge=-1e15, le=1e15)]

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2000, 10_000
_OUTLIER_FACTOR = 4.0


class LayerParams(StoppingParams):
    learning_rate: float | None = Field(default=None, gt=0, le=1000)
    """The constant c of the rule, applied exactly. By default it is chosen from the data."""
    scaling: Scaling = "standard"
    """How numeric inputs are scaled. A textbook exercise needs `none`."""
    initial_weights: list[list[Weight]] | list[Weight] | None = None
    """A list for each unit, or one flat list for a single unit: a weight for each encoded input in
    order, then the bias if a perceptron or delta unit has one."""
    shuffle: bool = True
    """Shuffle the rows each epoch. If false, they keep the order of the file."""


@dataclass(eq=False, kw_only=True)
class LayerModel(Learner):
    schema: Schema
    encoder: Annotated[Encoder, "encoder"]
    scaling: Annotated[Scaling, "scaling"]
    weights: Annotated[Weights, "layer"]
    learning_rate: Annotated[float, "rate"]
    outlier_threshold: Annotated[float, "reach"]
    """The squared norm above which a row's update is damped."""

    @property
    def unit_count(self) -> int:
        return len(self.weights)

    @abstractmethod
    def get_inherited_params(self) -> dict[str, Any]:
        """The parameters that the weights depend on, which a warm start must keep."""

    def copy(self) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: v.copy() for name, v in values.items() if isinstance(v, np.ndarray)}
        return replace(self, **cast(State, arrays))

    def learn(self, rows: Batch) -> Floats:
        return self._require_finite(self._update_weights(self.encoder.encode(rows.features), rows))

    def _require_finite(self, outputs: Floats) -> Floats:
        if not np.isfinite(self.weights).all():
            raise InvalidInput(
                "update_diverged",
                "Learning these rows would make the weights infinite, so none was learned. Check "
                "their values, or train again with a lower learning_rate.",
            )
        return outputs

    @abstractmethod
    def _update_weights(self, inputs: F32, rows: Batch) -> Floats: ...


class LayerTrainer[Params: LayerParams, Model: LayerModel](StoppingTrainer):
    """A subclass sets `weights` and `_stopper` after this constructor has encoded the rows."""

    model_type: type[Model]
    weights: Annotated[Weights, "layer"]

    def __init__(self, data: TrainingData, params: Params) -> None:
        self.data, self.parent = data, get_parent(data, self.model_type)
        if self.parent is None:
            self.params = params
            self.encoder = Encoder.fit(data.schema, data.train.features, params.scaling)
        else:
            self.params, self.encoder = _inherit_params(params, self.parent), self.parent.encoder
        self.inputs = self._encode_rows(data.train)
        self._shuffle_seed = int(np.random.default_rng(data.seed).integers(2**62))
        if (rows := data.validation) and rows.weights is not None:
            indices = self._resample_rows(rows.weights, max(len(rows), _MAX_SAMPLE_ROWS))
            self.data = data = replace(data, validation=replace(rows.take(indices), weights=None))
        self.validation_inputs = self._encode_rows(data.validation) if data.validation else None

    @property
    def step_count(self) -> int:
        return self.epoch * len(self.inputs)

    @cached_property
    def sample_indices(self) -> Ints:
        """The training rows that the loss is computed on, so that it costs less than an epoch."""
        size = min(max(len(self.inputs) // 4, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
        if (weights := self.data.train.weights) is not None:
            return self._resample_rows(weights, _MAX_SAMPLE_ROWS)
        return generate_permutation(len(self.inputs), self._shuffle_seed)[:size]

    def run_epoch(self) -> EpochMetrics:
        previous = None if self.params.min_weight_change is None else self.weights.copy()
        loss, validation_loss = self.train_on_rows(self._get_row_order())
        change = math.inf if previous is None else float(np.abs(self.weights - previous).max())
        self._stopper.record_epoch(loss, validation_loss, change)
        self._finish_epoch(loss if validation_loss is None else validation_loss)
        if self._stopper.progress.stop_reason == "diverged":
            return EpochMetrics(self.epoch, self._stopper.epochs)
        return EpochMetrics(self.epoch, self._stopper.epochs, loss, validation_loss)

    @abstractmethod
    def train_on_rows(self, order: Ints) -> tuple[float, float | None]:
        """Apply the rule to the rows in `order`. Returns the training and validation losses."""

    @abstractmethod
    def _finish_epoch(self, monitored_loss: float) -> None:
        """Update the weights to publish, and apply the rule's own stopping criterion."""

    def _encode_rows(self, rows: Batch) -> F32:
        return self.encoder.encode(rows.features)

    def _resample_rows(self, weights: F64, count: int, draw: int = 0) -> Ints:
        """Sample weights repeat rows. A larger step on a heavy row could diverge instead."""
        rng = np.random.default_rng([self._shuffle_seed, draw])
        order = np.lexsort((rng.random(len(weights)), weights))  # stratifies the sample by weight
        return order[resample_rows(weights[order], count, rng)]

    def _get_row_order(self) -> Ints:
        if (weights := self.data.train.weights) is not None:
            rows = self._resample_rows(weights, len(weights), self.epoch + 1)
            return rows if self.params.shuffle else np.sort(rows)
        if not self.params.shuffle:
            return np.arange(len(self.inputs))
        return generate_permutation(len(self.inputs), hash((self._shuffle_seed, self.epoch)))

    def _get_default_epochs(self, step_count: int) -> int:
        return min(max(step_count // len(self.inputs), 10), 1000)

    def _summarise_norms(self, squared_norms: F64) -> tuple[float, float]:
        """Return their mean and the outlier threshold. An explicit `learning_rate` is applied
        exactly, so then no training row is an outlier."""
        mean = float(squared_norms.mean()) or 1.0
        min_threshold = 0.0 if self.params.learning_rate is None else float(squared_norms.max())
        return mean, max(_OUTLIER_FACTOR * mean, min_threshold)

    def _get_initial_rows(self) -> list[Any] | None:
        """`initial_weights` as a list for each unit."""
        weights = self.params.initial_weights
        return weights if weights is None or (weights and type(weights[0]) is list) else [weights]

    def _parse_initial_weights(self, unit_count: int, *, has_bias: bool = False) -> F64 | None:
        """Check the layer's size, and return `initial_weights` as [units, inputs + bias]."""
        width = self.encoder.width + has_bias
        subject = f"A layer of {unit_count:,} units on {width:,} inputs"
        check_limit("weights", unit_count * width, subject)
        if (rows := self._get_initial_rows()) is None:
            return None
        lengths = sorted({len(row) for row in rows})
        if len(rows) != unit_count or lengths != [width]:
            names = self.encoder.names[:20] + ["..."] * (self.encoder.width > 20)
            raise InvalidInput(
                "invalid_params",
                f"initial_weights must be {unit_count} list(s), one for each unit, of {width} "
                f"numbers: {', '.join(names + ['the bias'] * has_bias)}. Received {len(rows)} "
                f"list(s) of length {', '.join(map(str, lengths[:5]))}.",
            )
        return np.array(rows, np.float64)

    def _raise_if_diverged(self) -> None:
        if self.stop_reason == "diverged":
            raise InvalidInput(
                "diverged",
                f"Training diverged in epoch {self.epoch}: the weights grew without bound. Lower "
                "learning_rate or leave it out, and use a scaling other than 'none'.",
            )


def _inherit_params[Params: LayerParams](params: Params, parent: LayerModel) -> Params:
    inherited, overrides = parent.get_inherited_params(), params.model_dump(exclude_defaults=True)
    for name, expected in {**inherited, "initial_weights": None}.items():
        if overrides.get(name, expected) != expected:
            values = f" as {expected!r}, but is {overrides[name]!r}" if name in inherited else ""
            raise InvalidInput(
                "invalid_params",
                f"{name} is fixed by the version that this job continues from{values}. "
                "Leave it out, or train from scratch.",
            )
    return params.model_copy(update=inherited)

"""The model of the perceptron and delta rules, which differ only in their activation."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from neurode.algorithms.base import sample_labels
from neurode.algorithms.classic.layer import LayerModel
from neurode.algorithms.export.encoding import add_encoder
from neurode.algorithms.export.graph import Graph
from neurode.algorithms.validation import check_array, check_encoder
from neurode.arrays import F32, F64, Floats
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.kernels.rows import compute_damped_rates, compute_squared_norms
from neurode.kernels.single_layer import ACTIVATIONS, IDENTITY, TIE_BREAK, learn_rows, predict_rows
from neurode.state import State

_GAIN_RATE = 0.005
_REPLAY_SMOOTHING = 3
"""Replay presents a row about this many times, so averages span that many more steps."""


def count_units(schema: Schema) -> int:
    return 1 if len(schema.classes) == 2 else len(schema.output_names)


def warm_up_prediction() -> None:
    predict_rows(np.zeros((1, 2)), 1.0, np.zeros((1, 1), np.float32), IDENTITY, 0)


@dataclass(eq=False, kw_only=True)
class SupervisedModel(LayerModel):
    """With logits = weights @ [encoded inputs, 1], the probabilities are softmax(gain * logits),
    where a single unit's logits are [0, logit]. Regression outputs are
    target_offset + target_scale * activation(logits)."""

    activation: Annotated[str, "activation"]
    bias: Annotated[bool, "bias"]
    gain: Annotated[float, "gain"]
    target_offset: Annotated[F64, "target_centre"]
    target_scale: Annotated[F64, "target_spread"]
    online_weights: Annotated[F64, "working"]
    """The weights that online learning updates. They are noisy, so `weights` is their average."""
    rows_seen: Annotated[int, "rows_seen"]
    averaging_window: Annotated[int, "averaged_rows"]
    max_error: Annotated[float, "largest_error"]

    def get_inherited_params(self) -> dict[str, Any]:
        return {"scaling": self.scaling, "activation": self.activation, "bias": self.bias}

    @property
    def kernel_arguments(self) -> tuple[int, int]:
        """The kernels' `activation` and `class_count`."""
        return ACTIVATIONS[self.activation], len(self.schema.classes)

    @property
    def floors(self) -> F64:
        """[units]: the lowest output of each unit."""
        floors = (self.output_floors - self.target_offset) / self.target_scale
        return np.full(self.unit_count, floors)

    @property
    def needs_calibration(self) -> bool:
        """The output of a single sigmoid unit is already a probability."""
        is_sigmoid = self.activation in ("logistic", "bipolar")
        return self.schema.task == "classification" and not (is_sigmoid and self.unit_count == 1)

    def compute_outputs(self, rows: Batch) -> Floats:
        inputs = self.encoder.encode(rows.features)
        outputs = predict_rows(self.weights, self.gain, inputs, *self.kernel_arguments)
        return self._unscale_outputs(rows, outputs)

    def validate_state(self) -> None:
        check_encoder(self.encoder, self.schema)
        shape = count_units(self.schema), self.encoder.width + 1
        for weights in (self.weights, self.online_weights):
            check_array("weights", weights, np.float64, *shape)
        for array in (self.target_offset, self.target_scale):
            check_array("outputs", array, np.float64, len(self.schema.targets))

    def to_onnx(self, graph: Graph) -> str:
        inputs = add_encoder(graph, self.schema, self.encoder, np.float64)
        logits = graph.add_dense(inputs, self.weights[:, :-1].T, self.weights[:, -1])
        if self.schema.task == "regression":
            outputs = graph.add_activation(logits, self.activation)
            return graph.add_affine(outputs, self.target_scale, self.target_offset)
        scaled = graph.add_node("Mul", logits, graph.add_constant(self.gain))
        if len(self.schema.classes) != 2:
            return graph.add_node("Softmax", scaled)
        fires = graph.add_activation(logits, "sign" if self.activation == "sign" else "threshold")
        floor = graph.add_node("Mul", fires, graph.add_constant(0.5 + TIE_BREAK))
        probability = graph.add_node("Max", graph.add_activation(scaled, "logistic"), floor)
        return graph.prepend_complement(probability)

    def export_weights(self) -> State:
        scaling = {"target_centre": self.target_offset, "target_spread": self.target_scale}
        return {
            **self.encoder.export_encoding(self.schema),
            "units": self.schema.output_names[-self.unit_count :],
            "activation": self.activation,
            "weights": self.weights[:, :-1].copy(),
            "biases": self.weights[:, -1].copy(),
            **({"gain": self.gain} if self.schema.classes else scaling),
        }

    def scale_targets(self, rows: Batch) -> F64:
        assert rows.targets is not None
        with np.errstate(over="ignore"):
            scaled = (rows.targets - self.target_offset) / self.target_scale
        return np.ascontiguousarray(
            np.maximum(scaled, self.floors) if self.schema.nonnegative else scaled
        )

    def _unscale_outputs(self, rows: Batch, outputs: F64) -> F64:
        if self.schema.classes:
            return outputs
        with np.errstate(over="ignore"):
            values = np.clip(self.target_offset + self.target_scale * outputs, -1e308, 1e308)
        return self.apply_floors(rows, values)

    def fine_tune(self, rows: Batch, rng: np.random.Generator) -> Floats:
        inputs, rows = self.encoder.encode(rows.features), sample_labels(self.schema, rows, rng)
        return self._require_finite(self._update_weights(inputs, rows, _REPLAY_SMOOTHING))

    def _update_weights(self, inputs: F32, rows: Batch, smoothing: int = 1) -> Floats:
        row_counts = self.rows_seen + 1 + np.arange(len(inputs))
        squared_norms = compute_squared_norms(inputs, np.zeros(inputs.shape[1])) + self.bias
        outputs, self.gain = learn_rows(
            self.weights,
            self.online_weights,
            self.gain,
            inputs,
            self.scale_targets(rows),
            compute_damped_rates(self.learning_rate, squared_norms, self.outlier_threshold),
            1 / np.minimum(row_counts, smoothing * self.averaging_window),
            *self.kernel_arguments,
            self.floors,
            float(self.bias),
            self.max_error,
            _GAIN_RATE / smoothing * self.needs_calibration,
        )
        self.rows_seen += len(inputs)
        return self._unscale_outputs(rows, outputs)

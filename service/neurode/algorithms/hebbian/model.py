"""The Hebbian model, and the variance that its weights explain."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from neurode.algorithms.base import Prediction
from neurode.algorithms.classic.layer import LayerModel
from neurode.algorithms.export.encoding import add_encoder
from neurode.algorithms.export.graph import Graph
from neurode.algorithms.validation import check_array, check_encoder
from neurode.arrays import F32, F64, Floats
from neurode.data.batch import Batch
from neurode.kernels.hebbian import apply_hebbian_rule
from neurode.kernels.single_layer import ACTIVATIONS, predict_rows
from neurode.state import State

_ORIGIN_RATE = 0.002


@dataclass(eq=False, kw_only=True)
class HebbianModel(LayerModel):
    """The outputs are activation(weights @ (encoded inputs - origin))."""

    algorithm = "hebbian"

    activation: Annotated[str, "activation"]
    bias: Annotated[bool, "bias"]
    normalise: Annotated[bool, "normalise"]
    origin: Annotated[F64, "origin"]

    def get_inherited_params(self) -> dict[str, Any]:
        rule = {"activation": self.activation, "bias": self.bias, "normalise": self.normalise}
        return {"scaling": self.scaling, **rule, "units": self.unit_count}

    @property
    def biases(self) -> F64:
        return -(self.weights @ self.origin)

    def compute_outputs(self, rows: Batch) -> Floats:
        weights = np.column_stack([self.weights, self.biases])
        inputs = self.encoder.encode(rows.features)
        return predict_rows(weights, 1.0, inputs, ACTIVATIONS[self.activation], 0)

    def format_predictions(self, outputs: Floats) -> list[Prediction]:
        return [{"outputs": row} for row in outputs.tolist()]

    def evaluate(self, rows: Batch) -> dict[str, Any]:
        inputs = normalise_inputs(self.encoder.encode(rows.features))
        ratios = compute_explained_variance(self.weights, inputs)
        return {
            "explained_variance": min(float(ratios.sum()), 1.0),
            "explained_variance_by_unit": ratios.tolist(),
        }

    def validate_state(self) -> None:
        check_encoder(self.encoder, self.schema)
        width = self.encoder.width
        check_array("weights", self.weights, np.float64, max(self.unit_count, 1), width)
        check_array("weights", self.origin, np.float64, width)

    def to_onnx(self, graph: Graph) -> None:
        inputs = add_encoder(graph, self.schema, self.encoder, np.float64)
        logits = graph.add_dense(inputs, self.weights.T, self.biases)
        outputs = graph.add_activation(logits, self.activation)
        graph.add_output("outputs", outputs, np.float32, self.unit_count)

    def export_weights(self) -> State:
        return {
            **self.encoder.export_encoding(self.schema),
            "activation": self.activation,
            "weights": self.weights.copy(),
            "biases": self.biases,
        }

    def _update_weights(self, inputs: F32, rows: Batch) -> Floats:
        rule = ACTIVATIONS[self.activation], self.normalise
        rates, order = (self.learning_rate, _ORIGIN_RATE * self.bias), np.arange(len(inputs))
        return apply_hebbian_rule(
            self.weights, self.origin, inputs, order, *rule, *rates, self.outlier_threshold
        )


def normalise_inputs(inputs: F32) -> F64:
    """Centre the columns, and scale the matrix to a Frobenius norm of 1."""
    centred: F64 = np.subtract(inputs, inputs.mean(axis=0, dtype=np.float64))
    centred /= math.sqrt(np.vdot(centred, centred)) or 1.0
    return centred


def compute_explained_variance(weights: Floats, normalised_inputs: F64) -> F64:
    """[units]: the fraction of the variance that each unit explains beyond the preceding units."""
    q, r = np.linalg.qr(weights.T)
    is_independent = np.abs(r.diagonal()) > 1e-6 * np.linalg.norm(weights, axis=1)
    projections = q.T @ normalised_inputs.T
    ratios: F64 = is_independent * np.vecdot(projections, projections)
    return ratios

"""Softmax regression by full-batch gradient descent: the example in docs/architecture.md."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from neurode.algorithms.base import Algorithm, EpochMetrics, FitResult, Model, Trainer
from neurode.algorithms.export.encoding import add_encoder
from neurode.algorithms.validation import check_array, check_encoder
from neurode.data.encoder import Encoder
from neurode.data.schema import Schema
from neurode.strict import Strict


class SoftmaxParams(Strict):
    epochs: int = Field(default=100, ge=1, le=10_000)


@dataclass
class SoftmaxModel(Model):
    algorithm = "softmax"

    schema: Schema
    encoder: Encoder
    weights: np.ndarray
    """[inputs + 1, classes]. The last row is the biases."""

    @classmethod
    def load(cls, schema, state):
        return cls(schema, Encoder.load(state["encoder"]), state["weights"])

    def get_state(self):
        return {"encoder": self.encoder.get_state(), "weights": self.weights}

    def export_weights(self):
        return {"weights": self.weights}

    def validate_state(self):
        check_encoder(self.encoder, self.schema)
        shape = self.encoder.width + 1, len(self.schema.classes)
        check_array("weights", self.weights, np.float64, *shape)

    def to_onnx(self, graph):
        inputs = add_encoder(graph, self.schema, self.encoder, np.float64)
        logits = graph.add_dense(inputs, self.weights[:-1], self.weights[-1])
        return graph.add_node("Softmax", logits)

    def encode_inputs(self, rows):
        return np.column_stack([self.encoder.encode(rows.features), np.ones(len(rows))])

    def compute_outputs(self, rows):
        # Unlike a BLAS product, this rounds a row the same way in any batch.
        logits = (self.encode_inputs(rows)[:, :, None] * self.weights).sum(axis=1)
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)


class SoftmaxTrainer(Trainer):
    def __init__(self, data, params):
        encoder = Encoder.fit(data.schema, data.train.features, "standard")
        weights = np.zeros((encoder.width + 1, len(data.schema.classes)))
        self.model = SoftmaxModel(data.schema, encoder, weights)
        self.rows, self.epoch, self.epochs = data.train, 0, params.epochs

    @property
    def is_finished(self):
        return self.epoch == self.epochs

    def run_epoch(self):
        probabilities = self.model.compute_outputs(self.rows)
        is_label = self.rows.targets == np.arange(probabilities.shape[1])
        gradient = self.model.encode_inputs(self.rows).T @ (probabilities - is_label)
        self.model.weights -= 0.5 * gradient / len(self.rows)
        self.epoch += 1
        return EpochMetrics(self.epoch, self.epochs, float(-np.log(probabilities[is_label]).mean()))

    def get_state(self):
        return {"epoch": self.epoch, "weights": self.model.weights.copy()}

    def restore_state(self, state):
        self.epoch, self.model.weights = state["epoch"], state["weights"]

    def get_result(self):
        return FitResult(self.model, "max_epochs")


ALGORITHM = Algorithm(
    name="softmax",
    summary="A linear classifier.",
    params=SoftmaxParams,
    tasks=("classification",),
    capabilities=frozenset({"explain", "export"}),
    create_trainer=SoftmaxTrainer,
    load_model=SoftmaxModel.load,
)

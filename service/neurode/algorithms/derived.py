"""Derived features for any algorithm: a wrapper computes them from the raw columns of a `Batch`.

Everything outside the wrapper sees only raw columns, so no explanation, effect curve or search can
vary a derived feature apart from the columns that it is made from.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from neurode.algorithms.base import (
    FitResult,
    Learner,
    Model,
    Prediction,
    PredictOptions,
    TrainerFactory,
    TrainingData,
    Verifier,
)
from neurode.algorithms.delegating import DelegatingTrainer
from neurode.algorithms.export.expressions import add_derived_inputs
from neurode.algorithms.export.graph import Graph
from neurode.arrays import F64, Floats, Ints
from neurode.data.batch import Batch
from neurode.data.prepare.features import FeatureDeriver, build_raw_schema
from neurode.data.schema import Schema
from neurode.state import State

if TYPE_CHECKING:
    from neurode.algorithms.rule_set import RuleSet


class DerivedModel(Model):
    """It has the state of `inner`, because the schema holds the expressions."""

    def __init__(self, inner: Model, deriver: FeatureDeriver) -> None:
        self.inner, self.schema, self._deriver = inner, deriver.schema, deriver
        self.algorithm = inner.algorithm  # type: ignore[misc]

    def compute_outputs(self, rows: Batch) -> Floats:
        return self.inner.compute_outputs(self._deriver.derive(rows))

    def compute_disagreement(self, rows: Batch) -> F64 | None:
        return self.inner.compute_disagreement(self._deriver.derive(rows))

    def compute_labels(self, rows: Batch, outputs: Floats) -> Ints:
        return self.inner.compute_labels(self._deriver.derive(rows), outputs)

    def format_predictions(self, outputs: Floats) -> list[Prediction]:
        return self.inner.format_predictions(outputs)

    def predict(
        self, rows: Batch, options: PredictOptions, outputs: Floats | None = None
    ) -> list[Prediction]:
        return self.inner.predict(self._deriver.derive(rows), options, outputs)

    def evaluate(self, rows: Batch) -> dict[str, Any] | None:
        return self.inner.evaluate(self._deriver.derive(rows))

    def get_rule_set(self) -> RuleSet | None:
        rules = self.inner.get_rule_set()
        return rules and rules.model_copy(update={"derive": self._deriver.texts})

    def get_state(self) -> State:
        return self.inner.get_state()

    def export_weights(self) -> State:
        return self.inner.export_weights() | {"derive": self._deriver.texts}

    def validate_state(self) -> None:
        self.inner.validate_state()

    def to_onnx(self, graph: Graph) -> str | None:
        add_derived_inputs(graph, self._deriver)
        return self.inner.to_onnx(graph)


class _DerivedLearner(DerivedModel, Learner):
    inner: Learner

    def learn(self, rows: Batch) -> Floats:
        return self.inner.learn(self._deriver.derive(rows))

    def fine_tune(self, rows: Batch, rng: np.random.Generator) -> Floats:
        return self.inner.fine_tune(self._deriver.derive(rows), rng)

    def remove_class_weights(self, outputs: F64) -> F64:
        return self.inner.remove_class_weights(outputs)

    def copy(self) -> Learner:
        return _DerivedLearner(self.inner.copy(), self._deriver)


class _DerivedVerifier(DerivedModel, Verifier):
    inner: Verifier

    def verify(self, references: Batch, sample: Batch) -> Prediction:
        return self.inner.verify(self._deriver.derive(references), self._deriver.derive(sample))


def add_derived_features(inner: Model, schema: Schema) -> Model:
    """`inner` has `schema.inner`. Return `inner` itself if no feature is derived."""
    if schema.inner is schema:
        return inner
    deriver = FeatureDeriver(schema)
    if isinstance(inner, Verifier):
        return _DerivedVerifier(inner, deriver)
    return (_DerivedLearner if isinstance(inner, Learner) else DerivedModel)(inner, deriver)


def remove_derived_features(model: Model) -> Model:
    return model.inner if isinstance(model, DerivedModel) else model


def derive_training_data(data: TrainingData) -> TrainingData:
    """Return `data` as its algorithm reads it."""
    if data.schema.inner is data.schema:
        return data
    deriver = FeatureDeriver(data.schema)
    return replace(
        data,
        schema=data.schema.inner,
        train=deriver.derive(data.train),
        validation=data.validation and deriver.derive(data.validation),
        parent=data.parent and remove_derived_features(data.parent),
    )


class DerivedTrainer(DelegatingTrainer):
    def __init__(self, create_trainer: TrainerFactory, data: TrainingData, params: Any) -> None:
        self._schema, self._inner = data.schema, create_trainer(derive_training_data(data), params)

    def get_result(self) -> FitResult:
        result, prepare = self._inner.get_result(), self._schema.prepare
        assert prepare is not None
        # Pruning and rule extraction drop features.
        schema = build_raw_schema(result.model.schema, prepare, self._schema.features)
        return replace(result, model=add_derived_features(result.model, schema))

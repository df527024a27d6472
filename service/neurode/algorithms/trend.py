"""Adding `Schema.trend` to any regression model, whose own weights learn the detrended targets."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from neurode.algorithms.base import (
    FitResult,
    Learner,
    Model,
    Prediction,
    PredictOptions,
    Trainer,
    TrainerFactory,
    TrainingData,
)
from neurode.algorithms.delegating import DelegatingTrainer
from neurode.algorithms.export.graph import Graph
from neurode.algorithms.validation import check_condition
from neurode.arrays import F32, F64, Floats
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.data.targets import get_target_floors
from neurode.state import State


class _Offsets:
    """`Schema.trend` as a sum of ramps. It is 0 at its highest knot, so that detrending never
    makes a target negative."""

    def __init__(self, schema: Schema) -> None:
        assert schema.trend is not None
        self._column = schema.trend.column
        self._index = schema.feature_names.index(self._column)
        self._input_index = schema.sources.index(self._index)
        self._is_date = schema.features[self._index].type == "date"
        self._knots, self._slopes = np.array(schema.trend.knots), np.array(schema.trend.slopes).T
        self._widths = np.append(np.diff(self._knots), np.finfo(np.float32).max)
        self._intercepts = -(self._compute_ramps(self._knots) @ self._slopes).max(axis=0)
        self._floors = get_target_floors(schema)

    def subtract(self, rows: Batch) -> Batch:
        assert rows.targets is not None
        return replace(rows, targets=rows.targets - self._compute(rows))

    def add(self, rows: Batch, outputs: Floats) -> F64:
        return np.asarray(np.maximum(outputs + self._compute(rows), self._floors))

    def add_to_graph(self, graph: Graph, outputs: str) -> str:
        times = self._column if self._is_date else graph.cast(self._column, np.float64)
        last = graph.add_constant(self._knots[-1])
        times = graph.add_node("Where", graph.add_node("IsNaN", times), last, times)
        elapsed = graph.add_node("Sub", times, graph.add_constant(self._knots))
        ramps = graph.clip(elapsed, 0, self._widths)
        return graph.add_node(
            "Add", outputs, graph.add_dense(ramps, self._slopes, self._intercepts)
        )

    def _compute(self, rows: Batch) -> F64:
        """A missing date is the last one of the training rows."""
        times = rows.features[:, self._input_index]
        ramps = self._compute_ramps(np.where(np.isnan(times), self._knots[-1], times))
        # BLAS would make a row's sum depend on the size of its batch.
        return np.asarray(self._intercepts + (ramps[:, :, None] * self._slopes).sum(axis=1))

    def _compute_ramps(self, times: F64) -> F64:
        return np.asarray(np.minimum(np.maximum(times[:, None] - self._knots, 0), self._widths))


class TrendModel(Model):
    """It has the state of `inner`, because the schema holds the trend."""

    def __init__(self, inner: Model) -> None:
        self.inner, self.schema = inner, inner.schema
        self.algorithm = inner.algorithm  # type: ignore[misc]
        _validate_trend(self.schema)
        self._offsets = _Offsets(self.schema)

    def compute_outputs(self, rows: Batch) -> Floats:
        return self._offsets.add(rows, self.inner.compute_outputs(rows))

    def compute_hidden_sums(self, rows: Batch) -> F32:
        return self.inner.compute_hidden_sums(rows)

    def compute_disagreement(self, rows: Batch) -> F64 | None:
        return self.inner.compute_disagreement(rows)

    def predict(
        self, rows: Batch, options: PredictOptions, outputs: Floats | None = None
    ) -> list[Prediction]:
        outputs = self.compute_outputs(rows) if outputs is None else outputs
        return self.inner.predict(rows, options, outputs)

    def get_state(self) -> State:
        return self.inner.get_state()

    def export_weights(self) -> State:
        assert self.schema.trend is not None
        return self.inner.export_weights() | {"trend": self.schema.trend.model_dump()}

    def validate_state(self) -> None:
        self.inner.validate_state()

    def to_onnx(self, graph: Graph) -> str:
        return self._offsets.add_to_graph(graph, cast(str, self.inner.to_onnx(graph)))


class _TrendLearner(TrendModel, Learner):
    inner: Learner

    def learn(self, rows: Batch) -> Floats:
        return self._offsets.add(rows, self.inner.learn(self._offsets.subtract(rows)))

    def fine_tune(self, rows: Batch, rng: np.random.Generator) -> Floats:
        return self._offsets.add(rows, self.inner.fine_tune(self._offsets.subtract(rows), rng))

    def copy(self) -> Learner:
        return _TrendLearner(self.inner.copy())


def _validate_trend(schema: Schema) -> None:
    trend = schema.trend
    assert trend is not None
    columns = [feature.name for feature in schema.features if feature.type in ("number", "date")]
    is_tabular = schema.sequence is None and schema.window is None
    check_condition(schema.task == "regression" and is_tabular and trend.column in columns, "trend")
    check_condition(len(trend.knots) > 0 and trend.knots == sorted(trend.knots), "trend")
    lengths = [len(slopes) for slopes in trend.slopes]
    check_condition(lengths == [len(trend.knots)] * len(schema.targets), "trend")


def add_trend(model: Model) -> Model:
    """Return `model` itself if its schema has no trend."""
    if model.schema.trend is None:
        return model
    return _TrendLearner(model) if isinstance(model, Learner) else TrendModel(model)


def remove_trend(model: Model) -> Model:
    return model.inner if isinstance(model, TrendModel) else model


class _TrendTrainer(DelegatingTrainer):
    def __init__(self, create_trainer: TrainerFactory, data: TrainingData, params: Any) -> None:
        self._train, self._offsets = data.train, _Offsets(data.schema)
        detrended = replace(
            data,
            train=self._offsets.subtract(data.train),
            validation=data.validation and self._offsets.subtract(data.validation),
            parent=data.parent and remove_trend(data.parent),
        )
        self._inner = create_trainer(detrended, params)

    def get_result(self) -> FitResult:
        result = self._inner.get_result()
        outputs = result.out_of_fold
        outputs = None if outputs is None else self._offsets.add(self._train, outputs)
        return replace(result, model=add_trend(result.model), out_of_fold=outputs)


def create_trend_trainer(
    create_trainer: TrainerFactory, data: TrainingData, params: Any
) -> Trainer:
    """Call `create_trainer`, on detrended targets if the schema has a trend."""
    if data.schema.trend is None:
        return create_trainer(data, params)
    return _TrendTrainer(create_trainer, data, params)

"""The wrappers that give every algorithm derived features and, inside those, a trend."""

from functools import partial
from typing import Any

from neurode.algorithms.base import Model, Trainer, TrainerFactory, TrainingData
from neurode.algorithms.derived import DerivedTrainer, add_derived_features, remove_derived_features
from neurode.algorithms.trend import add_trend, create_trend_trainer, remove_trend
from neurode.data.schema import Schema


def wrap_model(model: Model, schema: Schema) -> Model:
    """`model` is an algorithm's own, with `schema.inner`."""
    return add_derived_features(add_trend(model), schema)


def unwrap_model(model: Model) -> Model:
    return remove_trend(remove_derived_features(model))


def create_wrapped_trainer(
    create_trainer: TrainerFactory, data: TrainingData, params: Any
) -> Trainer:
    if data.schema.inner is data.schema:
        return create_trend_trainer(create_trainer, data, params)
    return DerivedTrainer(partial(create_trend_trainer, create_trainer), data, params)

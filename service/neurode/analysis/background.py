"""What a version stores for Shapley values: synthetic rows, a budget and perhaps a surrogate."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

import numpy as np

from neurode.algorithms.base import Model
from neurode.analysis.columns import compute_quantiles
from neurode.analysis.surrogate import MAX_INPUTS, Surrogate
from neurode.analysis.synthetic_rows import synthesize_rows
from neurode.arrays import F64, Bools
from neurode.data.schema import Schema
from neurode.state import Stored, pack_state

MAX_NARROW_FEATURES = 20
"""A table with more features is explained less precisely, as each feature needs evaluations."""
_NARROW_ROWS, _WIDE_ROWS, _MIN_ROWS = 2048, 512, 4
_MAX_EVALUATED_VALUES = 1_000_000
"""For one explanation: its model evaluations times the model's inputs."""
# The cost of an evaluation is the model's size in bytes, plus some for each input.
_INPUT_COST = 1000
_MAX_DIRECT_COST, _MAX_CORRECTION_COST = 1_500_000_000, 20_000_000_000
_MIN_CORRECTION_EVALUATIONS, _MAX_CORRECTION_EVALUATIONS = 1000, 20_000
SIGN_CHECKS_PER_FEATURE = 4
"""The typical number of evaluations that check the sign of a contribution."""


@dataclass(frozen=True)
class Background(Stored):
    inputs: Annotated[F64, "cells"]
    """[rows, inputs]: synthetic rows that are distributed like the training data."""
    medians: Annotated[F64, "typical"]
    """[inputs]: the training medians."""
    evaluation_budget: Annotated[int, "evaluations"]
    """About the most rows that the model may evaluate to explain one row."""
    surrogate: Annotated[Surrogate | None, "surrogate"]
    """None if the model is cheap or very wide, or if release 0.1.0 stored it."""

    @classmethod
    def fit(
        cls, model: Model, sample: F64, importance: F64, rng: np.random.Generator
    ) -> Background:
        """`sample` is training rows, and `importance` [features] the model's."""
        schema, medians = model.schema, compute_quantiles(sample, np.array([0.5]))[0]
        feature_count, input_count = len(schema.features), len(schema.inputs)
        max_evaluations = _MAX_EVALUATED_VALUES // input_count
        pair_count = _NARROW_ROWS if feature_count <= MAX_NARROW_FEATURES else _WIDE_ROWS
        if input_count > MAX_INPUTS:
            pair_count = min(max(max_evaluations // (2 * feature_count), _MIN_ROWS), pair_count)
        inputs = synthesize_rows(model, sample, importance, min(pair_count, 2 * len(sample)), rng)

        path_count = 2 * len(inputs) * ceil(pair_count / len(inputs))
        direct_count = min(path_count * feature_count, len(inputs) * (2**feature_count - 2))
        cost = len(pack_state(model.export_weights())) + _INPUT_COST * input_count
        is_cheap = direct_count <= min(_MAX_DIRECT_COST // cost, max_evaluations)
        if is_cheap or input_count > MAX_INPUTS:
            budget = ceil(path_count * estimate_permutation_cost(schema, inputs)) + 1
            is_exact = direct_count < path_count * feature_count
            return cls(inputs, medians, direct_count if is_exact else budget, None)
        budget = min(
            max(_MAX_CORRECTION_COST // cost, _MIN_CORRECTION_EVALUATIONS),
            _MAX_CORRECTION_EVALUATIONS,
            max_evaluations - SIGN_CHECKS_PER_FEATURE * feature_count,
        )
        return cls(inputs, medians, budget, Surrogate.fit(model, sample, inputs))


def equal_or_nan(first: F64, second: F64) -> Bools:
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))


def estimate_permutation_cost(schema: Schema, inputs: F64) -> float:
    """Return the model evaluations needed to change one row of `inputs` into another, a feature at
    a time. Equal features need none, and the outputs at both ends are known."""
    is_equal = equal_or_nan(inputs, np.roll(inputs, len(inputs) // 3 + 1, axis=0))
    return max(len(schema.features) * max(1 - float(is_equal.mean()), 0.5) - 1, 1)

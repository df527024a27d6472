"""Column statistics, sampling and model evaluation, shared by the analyses."""

import numpy as np

from neurode.algorithms.base import Model
from neurode.arrays import F64, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.data.weights import sample_population

MAX_BATCH_VALUES = 2_000_000
"""The maximum size (rows times inputs) of a synthetic batch that is passed to a model."""
_MAX_PERMUTED_VALUES = 30_000_000


def compute_outputs(model: Model, inputs: F64) -> F64:
    return np.asarray(model.compute_outputs(Batch(inputs)), np.float64)


def sort_columns(inputs: F64) -> tuple[F64, Ints]:
    """Return each column sorted with NaN last, and its count of other values (at least 1)."""
    sorted_inputs = np.array(inputs, order="F")
    sorted_inputs.sort(axis=0)
    return sorted_inputs, np.maximum(len(inputs) - np.isnan(sorted_inputs).sum(axis=0), 1)


def compute_quantiles(inputs: F64, levels: F64) -> F64:
    """Return [levels, columns] nearest-rank quantiles, ignoring NaN unless a column is all NaN."""
    sorted_inputs, counts = sort_columns(inputs)
    ranks = np.rint(levels[:, None] * (counts - 1)).astype(np.int64)
    return np.take_along_axis(sorted_inputs, ranks, axis=0)


def compute_scales(values: F64) -> F64:
    """Return each column's standard deviation, or 1 for a constant column."""
    deviations = values.std(axis=0)
    return np.where(deviations > 0, deviations, 1)


def map_first_inputs(schema: Schema) -> dict[int, int]:
    """Map the index of each non-image feature to the index of its first input."""
    first_inputs: dict[int, int] = {}
    for index, source in enumerate(schema.sources):
        if schema.features[source].type != "image":
            first_inputs.setdefault(source, index)
    return first_inputs


def sample_indices(population: int, max_count: int, rng: np.random.Generator) -> Ints:
    """Return up to `max_count` distinct indices below `population`, in random order."""
    return sample_population(population, None, max_count, rng)


def compute_importance(model: Model, sample: F64, outputs: F64) -> F64:
    """Return [features]: the mean absolute change in the outputs when a feature is permuted,
    normalized to sum to 1. `sample` is shuffled training rows, and `outputs` their outputs."""
    sources, feature_count = np.array(model.schema.sources), len(model.schema.features)
    # The cost scales with the table, so that it stays a small fraction of training.
    row_limit = max(2, _MAX_PERMUTED_VALUES // (feature_count * len(sources)))
    row_count = min(max(32, min(1000, 10 * len(sample) // feature_count)), len(sample), row_limit)
    inputs, permuted = sample[:row_count], np.roll(sample, 1, axis=0)[:row_count]
    scales = compute_scales(outputs) if model.schema.task == "regression" else np.ones(1)
    changes = np.empty(feature_count)
    batch_size = max(1, MAX_BATCH_VALUES // (row_count * (len(sources) + outputs.shape[1])))
    for start in range(0, feature_count, batch_size):
        features = np.arange(start, min(start + batch_size, feature_count))
        mixed = np.where(sources == features[:, None, None], permuted, inputs)
        mixed_outputs = model.compute_outputs(Batch(mixed.reshape(-1, len(sources))))
        deltas = mixed_outputs.reshape(len(features), row_count, -1) - outputs[:row_count]
        changes[features] = (np.abs(deltas, out=deltas).mean(axis=1) / scales).mean(axis=1)
    return changes / (changes.sum() or 1)

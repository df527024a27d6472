"""Anchors: synthetic examples that are distributed like the training data, and are not part of it.

Online learning replays them, so that regions which new rows do not visit keep their predictions.
"""

from dataclasses import dataclass

import numpy as np

from neurode.arrays import F64, Ints
from neurode.data.batch import Batch, compute_offsets
from neurode.data.schema import Schema
from neurode.data.weights import sample_population

_MIN_ANCHORS, _MAX_ANCHORS = 64, 512
_MAX_ANCHOR_VALUES = 16_384
_MAX_DONORS, _MAX_DONOR_VALUES = 2048, 250_000
_NEIGHBOR_COUNT = 8
_MAX_PREDICTED_STEPS = 64
_MAX_Z_SCORE = 4.0


@dataclass(frozen=True)
class Embedding:
    """Maps examples to points whose distances reflect the inputs that matter to the model."""

    mean: F64
    scale: F64
    weights: F64

    @classmethod
    def fit(cls, schema: Schema, inputs: F64, importance: dict[str, float] | None) -> Embedding:
        is_present = ~np.isnan(inputs)
        counts = np.maximum(is_present.sum(axis=0), 1)
        values = np.where(is_present, inputs, 0).clip(-1e100, 1e100)
        mean = values.sum(axis=0) / counts
        variance = (np.square(values - mean) * is_present).sum(axis=0) / counts
        scores = np.array([(importance or {}).get(name, 0.0) for name in schema.feature_names])
        weights = np.sqrt(scores + 0.5 / len(scores))[schema.sources]
        return cls(mean, np.sqrt(np.where(variance > 0, variance, 1)), weights)

    def transform(self, batch: Batch) -> F64:
        """Return [examples, dimensions]. A sequence becomes each input's mean and deviation."""
        limit = _MAX_Z_SCORE * self.scale
        centered = np.nan_to_num((batch.features - self.mean).clip(-limit, limit))
        points: F64 = centered * (self.weights / self.scale)
        if batch.sequence_offsets is None:
            return points
        lengths = np.diff(batch.sequence_offsets)[:, None]
        sums = np.add.reduceat(np.hstack([points, points**2]), batch.sequence_offsets[:-1])
        means, squares = np.hsplit(sums / lengths, 2)
        return np.hstack([means, np.sqrt(np.maximum(squares - means**2, 0))])


def find_nearest_neighbors(queries: F64, points: F64, count: int) -> Ints:
    """Return [queries, count]: the indices of each query's nearest `points`, unsorted."""
    distances = (-2 * queries.astype(np.float32)) @ points.T.astype(np.float32)
    distances += np.square(points).sum(axis=1, dtype=np.float32)
    return np.argpartition(distances, count - 1, axis=1)[:, :count]


def synthesize_anchors(
    schema: Schema, train: Batch, importance: dict[str, float] | None, rng: np.random.Generator
) -> Batch | None:
    """Each column of an anchor comes from its own pair of neighboring examples: their mean, or
    for a category the first one's value. None if there are too few examples to mix."""
    if len(train) <= _NEIGHBOR_COUNT or not train.features.size:
        return None
    example_size = train.features.size / len(train)
    donor_count = int(np.clip(_MAX_DONOR_VALUES / example_size, _MIN_ANCHORS, _MAX_DONORS))
    donors = train.take(sample_population(len(train), train.weights, donor_count, rng))
    points = Embedding.fit(schema, donors.features, importance).transform(donors)
    count = int(np.clip(_MAX_ANCHOR_VALUES / example_size, _MIN_ANCHORS, _MAX_ANCHORS))
    centers = np.arange(count) % len(donors)
    neighbors = find_nearest_neighbors(points[centers], points, _NEIGHBOR_COUNT)

    donor_lengths, width = np.diff(donors.offsets), donors.features.shape[1]
    lengths = donor_lengths[centers]
    if schema.predicts_per == "step":
        lengths = np.minimum(lengths, _MAX_PREDICTED_STEPS)
    offsets = compute_offsets(lengths)
    anchor_of_row = np.repeat(np.arange(count), lengths)
    anchor_steps = np.arange(offsets[-1]) - offsets[anchor_of_row]
    progress = anchor_steps / donor_lengths[centers[anchor_of_row]]

    def draw_values(ranks: Ints) -> F64:
        examples = np.take_along_axis(neighbors, ranks % _NEIGHBOR_COUNT, 1)[anchor_of_row]
        steps = (progress[:, None] * donor_lengths[examples]).astype(np.int64)
        return np.take_along_axis(donors.features, donors.offsets[examples] + steps, axis=0)

    ranks = rng.integers(_NEIGHBOR_COUNT, size=(count, width))
    first = draw_values(ranks)
    second = draw_values(ranks + rng.integers(1, _NEIGHBOR_COUNT, size=(count, width)))
    is_category = np.array([column.type == "category" for column in schema.inputs])
    inputs = np.where(is_category | np.isnan(second), first, first / 2 + second / 2)
    return Batch(inputs, sequence_offsets=None if train.sequence_offsets is None else offsets)

"""Encoded training rows: cached if they fit in memory, and otherwise encoded in chunks."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from neurode.algorithms.mlp.output_transform import OutputTransform
from neurode.arrays import F32, Ints
from neurode.data.batch import Batch
from neurode.data.encoder import Encoder
from neurode.data.weights import normalize_weights
from neurode.kernels.dense import Ensemble
from neurode.kernels.dense_descent import Optimizer

_MAX_CACHED_VALUES = 2**26
MAX_CACHE_BYTES = 4 * _MAX_CACHED_VALUES
_CHUNK_VALUES = 2**21


class EncodedBatch(NamedTuple):
    x: F32
    targets: F32
    row_weights: F32


class ColumnOverride(NamedTuple):
    """Values [rows, columns] that replace some of the encoded columns."""

    columns: Ints
    values: F32


class BatchLoader:
    def __init__(
        self,
        encoder: Encoder,
        transform: OutputTransform,
        rows: Batch,
        override: ColumnOverride | None = None,
    ) -> None:
        assert rows.targets is not None
        self._encoder, self._transform, self._override = encoder, transform, override
        self._features, self._targets = rows.features, rows.targets
        self._weights = normalize_weights(rows.weights)
        self._chunk_rows = max(_CHUNK_VALUES // (encoder.width + transform.units), 1)
        self.max_cached_rows = max(_MAX_CACHED_VALUES // (encoder.width + transform.units), 1)

    @cached_property
    def cached_batch(self) -> EncodedBatch | None:
        return self.encode(slice(None)) if len(self) <= self.max_cached_rows else None

    def __len__(self) -> int:
        return len(self._features)

    def train_epoch(self, optimizer: Optimizer, order: Ints) -> float:
        """Train on the rows at the indices `order`. Return their mean loss."""
        train = partial(optimizer.train_epoch, link=self._transform.link.parameters)
        if batch := self.cached_batch:
            return train(batch.x, batch.targets, order, batch.row_weights)
        loss, offset = 0.0, 0
        for x, targets, weights in self.iter_chunks(order):
            indices, position = np.arange(len(x)), (offset, len(order))
            loss += len(x) * train(x, targets, indices, weights, position=position)
            offset += len(x)
        return loss / len(order)

    def compute_loss(self, ensemble: Ensemble) -> float:
        """The mean loss over all rows."""
        batch, first = self.cached_batch, ensemble.members[0]
        chunks = [batch] if batch else self.iter_chunks(np.arange(len(self)))
        total = 0.0
        for x, targets, row_weights in chunks:
            means = self._transform.link.compute_means(ensemble.compute_outputs(x))
            total += first.compute_loss(means, targets, row_weights) * len(x)
        return total / len(self)

    def iter_chunks(self, rows: Ints) -> Iterator[EncodedBatch]:
        for start in range(0, len(rows), self._chunk_rows):
            yield self.encode(rows[start : start + self._chunk_rows])

    def encode(self, rows: Ints | slice) -> EncodedBatch:
        targets, transform = self._targets[rows], self._transform
        x = self._encoder.encode(self._features[rows])
        if self._override:
            x[:, self._override.columns] = self._override.values[rows]
        sample_weights = None if self._weights is None else self._weights[rows]
        row_weights = transform.compute_row_weights(targets, sample_weights)
        return EncodedBatch(x, transform.encode(targets), row_weights)

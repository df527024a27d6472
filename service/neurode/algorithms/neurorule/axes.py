"""Discretisation. An axis is a column or a weighted sum of columns, divided into bins."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.data.schema import Feature
from neurode.kernels.boxes import ANY, CATEGORY, MAX_BINS, MISSING, NUMBER, SUM, Bins
from neurode.state import Stored

_MAX_CATEGORIES = 40


@dataclass(frozen=True)
class Axis(Stored):
    kind: Annotated[int, "kind"]
    columns: Annotated[list[int], "inputs"]
    weights: Annotated[list[float], "weights"]
    cuts: Annotated[F64, "cuts"]
    """Ascending cut points. Bin i + 2 starts at cuts[i], or holds the category with that code."""

    @classmethod
    def from_column(cls, features: F64, column: int, feature: Feature) -> Axis:
        values = features[:, column]
        if feature.type != "category":
            cuts = _compute_cut_points(np.floor(values) if feature.type == "date" else values)
            return cls(NUMBER, [column], [1.0], cuts)
        codes, counts = np.unique(values[values >= 0], return_counts=True)
        most_frequent = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
        return cls(CATEGORY, [column], [1.0], np.sort(codes[most_frequent]))

    @classmethod
    def from_weights(cls, features: F64, columns: list[int], weights: list[float]) -> Axis:
        values = compute_weighted_sum(features, columns, weights)
        return cls(SUM, columns, weights, _compute_cut_points(values))

    @property
    def bin_count(self) -> int:
        return len(self.cuts) + 2

    def compute_bins(self, features: F64) -> Bins:
        values = compute_weighted_sum(features, self.columns, self.weights)
        bins = np.searchsorted(self.cuts, values, side="right") + 1
        if self.kind == CATEGORY:
            bins = np.where(np.isin(values, self.cuts), bins, 1)
        return np.where(np.isnan(values), 0, bins).astype(np.uint8)

    def get_cut_indices(self, mask: int) -> tuple[int | None, int | None]:
        """Return the indices into `cuts` of the bounds of the bin range `mask`; None if open."""
        if mask in (ANY, MISSING):
            return None, None
        lower, upper = (mask & -mask).bit_length() - 3, mask.bit_length() - 2
        last = len(self.cuts) - 1
        return None if lower < 0 else min(lower, last), None if mask < 0 else min(upper, last)


def compute_weighted_sum(features: F64, columns: list[int], weights: list[float]) -> F64:
    """Add the terms sequentially, as SQL does, so that both have the same rounding error."""
    total = np.zeros(len(features))
    with np.errstate(over="ignore", invalid="ignore"):
        for column, weight in zip(columns, weights, strict=True):
            total += weight * features[:, column]
    return total


def _compute_cut_points(values: F64) -> F64:
    ordered = np.sort(values[np.isfinite(values)])
    distinct = np.unique(ordered)
    if len(distinct) < MAX_BINS:
        return distinct[1:]
    # The quantiles are denser in the tails, where a rare class tends to be.
    uniform = np.linspace(0, 1, MAX_BINS)[1:-1]
    quantiles = uniform - 0.1 * np.sin(2 * np.pi * uniform)
    indices = np.searchsorted(distinct, ordered[(quantiles * len(ordered)).astype(np.int64)]) + 1
    return np.unique(distinct.take(indices, mode="clip"))


def discretize_features(axes: list[Axis], features: F64) -> Bins:
    """Return the bin indices, [axes, rows]."""
    bins = [axis.compute_bins(features) for axis in axes]
    return np.array(bins, np.uint8).reshape(len(axes), len(features))


def select_bits(axes: list[Axis], bins: Bins, bits_per_axis: int) -> Ints:
    """Return [bits, 2]: the axis of each binary network input and the mask of the bins that set it.

    Numbers are thermometer-encoded and categories one-hot encoded.
    """
    bits = []
    for index, axis in enumerate(axes):
        counts = np.bincount(bins[index], minlength=axis.bin_count)
        if axis.kind != SUM and 0 < counts[0] < counts.sum():
            bits.append((index, MISSING))
        if axis.kind == CATEGORY:
            most_frequent = 2 + np.argsort(-counts[2:], kind="stable")[: 3 * bits_per_axis]
            bits += [(index, 1 << int(i)) for i in most_frequent if counts[i] < counts.sum()]
        elif len(axis.cuts):
            steps = (np.arange(bits_per_axis) + 0.5) / bits_per_axis * len(axis.cuts)
            bits += [(index, -1 << (2 + int(i))) for i in np.unique(steps.astype(np.int64))]
    return np.array(bits, np.int64).reshape(-1, 2)


def encode_bits(bits: Ints, bins: Bins) -> F32:
    """Return the binary inputs, [rows, bits]."""
    encoded = np.empty((len(bits), bins.shape[1]), np.bool_)
    for i, (axis, mask) in enumerate(bits):
        encoded[i] = (mask >> bins[axis].astype(np.int64)) & 1
    return np.ascontiguousarray(encoded.T, np.float32)

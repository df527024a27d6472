"""The default ensemble's inputs: soft clipping, piecewise-linear encoding and target encoding."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurode.algorithms.base import TrainingData
from neurode.algorithms.mlp.batch_loader import ColumnOverride
from neurode.arrays import F64, Ints
from neurode.data.encoder import (
    EncodedColumn,
    Encoder,
    Scaling,
    drop_missing,
    fit_encoding,
    fit_scaling,
    iter_columns,
)
from neurode.kernels.encode import EQUALS, LINEAR, LOOKUP, SOFT
from neurode.kernels.ramps import NO_RAMPS, Ramps

_MAX_BINS, _MAX_TOTAL_BINS, _MIN_ROWS_PER_BIN = 32, 384, 16
_MIN_KNOT_BINS = 6
_MAX_ONE_HOT = 48
_TARGET_ENCODING_THRESHOLD = 16
_MAX_ENCODED_TARGETS = 8
_QUANTILE_SAMPLE_ROWS = 100_000
_MAX_LIGHT_TAIL_DEVIATIONS = 6


@dataclass(frozen=True)
class Features:
    encoder: Encoder
    base_width: int
    """The number of columns before the uncompressed and the piecewise-linear ones."""
    piecewise_start: int
    linear_columns: Ints
    """The base columns, with an uncompressed one in place of each that has one."""
    training: ColumnOverride | None
    """Each row's target encoding from the preceding rows of a random order. Including the row's own
    target would leak it."""
    held_out: ColumnOverride | None
    """Each row's target encoding from the other folds."""


def estimate_bin_count(input_count: int) -> int:
    """An upper bound on the columns beyond the base ones."""
    return input_count + min(_MAX_BINS * input_count, _MAX_TOTAL_BINS)


def fit_features(data: TrainingData, scaling: Scaling | None, *, has_bins: bool = True) -> Features:
    inputs, matrix = data.schema.inputs, data.train.features
    numeric_count = sum(feature.type != "category" for feature in inputs)
    max_bins = min(_MAX_BINS, _MAX_TOTAL_BINS // max(numeric_count, 1))
    bin_count = min(max_bins, len(matrix) // _MIN_ROWS_PER_BIN) * has_bins
    base: list[EncodedColumn] = []
    piecewise: list[EncodedColumn] = []
    uncompressed: dict[int, EncodedColumn] = {}
    for source, (feature, raw_values) in enumerate(zip(inputs, iter_columns(matrix), strict=True)):
        values = drop_missing(raw_values)
        columns = list(fit_encoding(feature, source, raw_values, scaling or "robust"))
        if feature.type == "category":
            columns = _keep_most_frequent(columns, values)
        elif columns[0].kind == LINEAR and len(values) and not feature.grid:
            values = values[:: len(values) // _QUANTILE_SAMPLE_ROWS + 1]
            if scaling is None:
                if column := _fit_uncompressed(columns[0], values):
                    uncompressed[len(base)] = column
                columns[0] = _apply_soft_clipping(columns[0], values)
            piecewise += build_piecewise_linear_encoding(feature.name, source, values, bin_count)
        base += columns
    target_encoder = TargetEncoder(data)
    overridden = len(base) + np.arange(len(target_encoder.columns))
    base += target_encoder.columns
    training, held_out = (
        ColumnOverride(overridden, np.column_stack(values).astype(np.float32)) if values else None
        for values in (target_encoder.ordered, target_encoder.out_of_fold)
    )
    linear_columns = np.arange(len(base))
    linear_columns[list(uncompressed)] = len(base) + np.arange(len(uncompressed))
    columns = [*base, *uncompressed.values(), *piecewise]
    encoder = Encoder.from_columns(columns, target_encoder.table)
    piecewise_start = encoder.width - len(piecewise)
    return Features(encoder, len(base), piecewise_start, linear_columns, training, held_out)


def _keep_most_frequent(columns: list[EncodedColumn], codes: F64) -> list[EncodedColumn]:
    counts = np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(columns))
    kept = set(np.argsort(-counts, kind="stable")[:_MAX_ONE_HOT].tolist())
    return [column for column in columns if column.kind != EQUALS or column.center in kept]


def _apply_soft_clipping(column: EncodedColumn, values: F64) -> EncodedColumn:
    """Quartile scaling alone would inflate a column that is mostly one value, such as a pixel."""
    low, high = np.quantile(values, [0.01, 0.99], method="nearest").tolist()
    scale = max(1 / column.gain, high / 3 - low / 3)
    return column._replace(kind=SOFT, gain=1.5 / scale, low=-1000, high=1000)


def _fit_uncompressed(column: EncodedColumn, values: F64) -> EncodedColumn | None:
    """Soft clipping would distort an exact linear relation, so a column with no outliers also gets
    a standardized copy. It is constant beyond one standard deviation outside the training range."""
    center, scale = fit_scaling(values, "standard")
    low, high = (extreme / scale - center / scale for extreme in (values.min(), values.max()))
    is_binary = not np.any((values > values.min()) & (values < values.max()))
    if is_binary or max(-low, high) > _MAX_LIGHT_TAIL_DEVIATIONS:
        return None
    fill = (column.center + column.fill / column.gain) / scale - center / scale
    label = f"{column.name}, uncompressed"
    return EncodedColumn(label, column.source, LINEAR, center, 1 / scale, low - 1, high + 1, fill)


def build_piecewise_linear_encoding(
    name: str, source: int, values: F64, bin_count: int
) -> Iterator[EncodedColumn]:
    """Each column rises by 1 across a bin and has mean 0, so a step or a kink takes one weight."""
    quantiles = np.linspace(0, 1, bin_count + 1)
    edges = np.unique(np.quantile(values, quantiles, method="lower")).tolist()
    if len(edges) <= 2:
        return
    for low, high in pairwise(edges):
        if 1e-300 < (width := high - low) < 1e300:
            mean = float(np.mean((values.clip(low, high) - low) / width))
            label = f"{name} from {low:.9g} to {high:.9g}"
            center = low + mean * width
            yield EncodedColumn(label, source, LINEAR, center, 1 / width, -mean, 1 - mean)


def find_ramps(encoder: Encoder) -> Ramps:
    """Return the piecewise-linear columns that end `encoder`, if there are enough to gain speed."""
    center, gain, low, high, fill = encoder.params.T
    is_ramp = (encoder.kinds == LINEAR) & (fill == 0) & (gain > 0) & (low < 0) & (high > 0)
    is_ramp &= np.abs(high - low - 1) < 1e-9
    first = encoder.width - int(np.argmin(is_ramp[::-1]))
    with np.errstate(all="ignore"):
        gaps = (center + low / gain)[1:] - (center + high / gain)[:-1]
        is_continued = (np.diff(encoder.sources) == 0) & (gaps * (gain[1:] + gain[:-1]) > -1e-6)
    bounds = first + np.flatnonzero([True, *~is_continued[first:], True])
    counts = np.diff(bounds)
    is_worthwhile = counts.min() >= 2 and counts.mean() >= _MIN_KNOT_BINS
    return Ramps(bounds, low.astype(np.float32)) if is_worthwhile else NO_RAMPS


class TargetEncoder:
    """For high-cardinality columns, each category's mean target, shrunk to the overall mean."""

    def __init__(self, data: TrainingData) -> None:
        self.columns: list[EncodedColumn] = []
        self.table: list[float] = []
        self.ordered: list[F64] = []
        self.out_of_fold: list[F64] = []
        rng = np.random.default_rng(data.seed)
        for source, feature in enumerate(data.schema.inputs):
            if len(feature.categories) <= _TARGET_ENCODING_THRESHOLD:
                continue
            # Slot 0 is for unseen categories, and the last slot for missing values.
            slot_count = len(feature.categories) + 2
            shifted = data.train.features[:, source] + 1
            codes = np.nan_to_num(shifted, nan=slot_count - 1).astype(np.int64)
            order = np.lexsort((rng.random(len(codes)), codes))
            counts = np.bincount(codes, minlength=slot_count)
            for name, target in _standardize_targets(data):
                sums = np.bincount(codes, target, slot_count)
                smoothing = _estimate_smoothing(sums, counts)
                *means, missing = (sums / (counts + smoothing)).tolist()
                label, start = f"{feature.name}: mean {name}", len(self.table) + 1
                self.columns.append(EncodedColumn(label, source, LOOKUP, start, fill=missing))
                self.table += means
                self.ordered.append(_compute_ordered_means(codes, order, counts, target, smoothing))
                if data.folds is not None:
                    keys = codes + slot_count * data.folds
                    other_sums = sums[codes] - np.bincount(keys, target)[keys]
                    other_counts = counts[codes] - np.bincount(keys)[keys]
                    self.out_of_fold.append(other_sums / (other_counts + smoothing))


def _standardize_targets(data: TrainingData) -> Iterator[tuple[str, F64]]:
    schema, targets = data.schema, data.train.targets
    assert targets is not None
    if schema.task == "regression":
        named_targets = list(zip(schema.targets, targets.T, strict=True))[:_MAX_ENCODED_TARGETS]
    else:
        by_frequency = np.argsort(-np.bincount(targets[:, 0].astype(np.int64)), kind="stable")
        classes = by_frequency[: _MAX_ENCODED_TARGETS if len(by_frequency) > 2 else 1]
        named_targets = [(schema.classes[code], 1.0 * (targets[:, 0] == code)) for code in classes]
    for name, values in named_targets:
        center, scale = fit_scaling(drop_missing(values), "standard")
        if scale:  # a missing target counts as the overall mean
            yield name, np.nan_to_num(values / scale - center / scale)


def _estimate_smoothing(sums: NDArray[Any], counts: Ints) -> float:
    """The weight of the overall mean, in rows. It is large when the variance between categories is
    little more than chance would give."""
    explained = np.sum(sums**2 / np.maximum(counts, 1)) - np.count_nonzero(counts)
    between_variance = min(max(explained / counts.sum(), 0.02), 0.5)
    return float((1 - between_variance) / between_variance)


def _compute_ordered_means(
    codes: Ints, order: Ints, counts: Ints, target: F64, smoothing: float
) -> F64:
    """`order` sorts the rows by category."""
    prefix_sums = np.cumsum(target[order]) - target[order]
    group_starts = (np.cumsum(counts) - counts)[codes[order]]
    means = np.empty(len(codes))
    preceding_counts = np.arange(len(codes)) - group_starts
    means[order] = (prefix_sums - prefix_sums[group_starts]) / (preceding_counts + smoothing)
    return means

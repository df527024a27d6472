"""Extrapolation detection. The training region is a box intersected with a union of ellipsoids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any

import numpy as np

from neurode.analysis.columns import compute_quantiles, sort_columns
from neurode.analysis.rounding import FINE_RESOLUTION, Interval, format_bound, round_outward
from neurode.arrays import F32, F64, Bools, Ints
from neurode.data.schema import Schema
from neurode.kernels.region import MAX_AXES, count_rows_outside

_FALSE_ALARM_RATE = 0.002  # for each of the box and the ellipsoids
_TAIL_ROWS = 10
_MIN_MARGIN = float(FINE_RESOLUTION)
_MAX_TAIL_FACTOR = 2
_MIN_ELLIPSOID_ROWS, _MAX_ELLIPSOID_ROWS = 30, 4000
_MAX_ELLIPSOIDS = 24
_MAX_ROW_COST = 4096  # the ellipsoid count times the square of the dimension
_MIN_SEMI_AXIS = 0.05  # in standard deviations
_ATTRIBUTION_BATCH_ROWS = 2048

type RowWarnings = dict[int, list[dict[str, Any]]]


@dataclass(frozen=True)
class TrainingRegion:
    schema: Schema
    observed_range: Annotated[F64, "seen"]
    """[2, inputs]: the minimum and maximum in the training data."""
    fences: Annotated[F64, "fences"]
    """[2, inputs]: that range plus a margin. Infinite for an input that is not checked."""
    axes: Annotated[F64, "axes"]
    ellipsoids: Annotated[F32, "shapes"]
    """`kernels.region` describes these two."""

    @classmethod
    def fit(cls, schema: Schema, inputs: F64, sample: F64, importance: F64) -> TrainingRegion:
        """`sample` is a shuffled subset of `inputs`. `importance` ranks the candidate axes."""
        types = np.array([schema.features[source].type for source in schema.sources], dtype=str)
        observed = np.stack([np.fmin.reduce(inputs, axis=0), np.fmax.reduce(inputs, axis=0)])
        # A sequence model's predictions are not aligned with its rows, so it gets no warnings.
        is_checked = np.isin(types, [] if schema.sequence else ["number", "date"])
        # New rows are expected beyond a timeline's range, and only a trend extrapolates there.
        is_exempt = [bool(column.timeline) and schema.trend is None for column in schema.inputs]
        is_checked &= ~np.isnan(observed[0]) & ~np.array(is_exempt, bool)
        fences = np.tile([[-np.inf], [np.inf]], len(types))
        if is_checked.any():
            fences[:, is_checked] = _fit_fences(sample[:, is_checked], observed[:, is_checked])
        numeric = np.flatnonzero(is_checked & (types == "number"))
        sample = sample[:_MAX_ELLIPSOID_ROWS]
        axes = _fit_axes(sample, numeric[np.argsort(-importance[numeric], kind="stable")])
        if len(axes) < 2 or len(sample) < _MIN_ELLIPSOID_ROWS:
            return cls(schema, observed, fences, axes[:0], np.zeros((0, 1, MAX_AXES), np.float32))
        return cls(schema, observed, fences, axes, _fit_ellipsoids(sample, axes))

    def compute_distances(self, inputs: F64) -> F64:
        """Return [rows]: at most 1 inside the region, and increasing with distance outside it."""
        return _compute_distances(inputs, self.fences, self.axes, self.ellipsoids)

    def build_warnings(self, inputs: F64) -> RowWarnings:
        """Return the warnings of each row of `inputs` that is outside the region, by row index."""
        distances = np.empty(len(inputs))
        if not count_rows_outside(inputs, self.fences, self.axes, self.ellipsoids, distances):
            return {}
        is_outside_box = np.isinf(distances)
        [box_rows], [joint_rows] = (
            is_outside_box.nonzero(),
            (is_outside_box ^ (distances > 1)).nonzero(),
        )
        warnings = self._build_range_warnings(inputs, box_rows) if len(box_rows) else {}
        return warnings | self._build_joint_warnings(inputs, joint_rows)

    def get_observed_range(self, index: int) -> Interval:
        """These are training values: round them before they go into a response."""
        return float(self.observed_range[0, index]), float(self.observed_range[1, index])

    def round_range(self, index: int) -> Interval:
        """The result contains every training value, and no value beyond a fence."""
        low, high = self.fences[:, index].tolist()
        return round_outward(self.get_observed_range(index), (low, high))

    def describe_range(self, index: int) -> str:
        column, (low, high) = self.schema.inputs[index], self.round_range(index)
        if not low < high:
            return "which was a single value"
        return f"about {format_bound(column, low)} to {format_bound(column, high)}"

    @cached_property
    def _get_range_warning(self) -> Callable[[int, bool], dict[str, Any]]:
        @cache
        def get_warning(index: int, is_above: bool) -> dict[str, Any]:
            name, side = self.schema.inputs[index].name, "above" if is_above else "below"
            message = f"{name} is {side} its range in training, {self.describe_range(index)}"
            return _build_warning(self.schema.get_source_name(index), "outside_range", message)

        return get_warning

    def _build_range_warnings(self, inputs: F64, rows: Ints) -> RowWarnings:
        above = inputs[rows] > self.fences[1]
        i, j = np.nonzero(above | (inputs[rows] < self.fences[0]))
        by_row: dict[int, dict[str, dict[str, Any]]] = {}
        warnings = map(self._get_range_warning, j.tolist(), above[i, j].tolist(), strict=True)
        for row, warning in zip(rows[i].tolist(), warnings, strict=True):
            by_row.setdefault(row, {}).setdefault(warning["column"], warning)
        return {row: list(by_column.values()) for row, by_column in by_row.items()}

    def _build_joint_warnings(self, inputs: F64, rows: Ints) -> RowWarnings:
        warnings = {}
        for start in range(0, len(rows), _ATTRIBUTION_BATCH_ROWS):
            batch_rows = rows[start : start + _ATTRIBUTION_BATCH_ROWS]
            pairs = self._find_outlying_inputs(inputs[batch_rows]).tolist()
            for row, pair in zip(batch_rows.tolist(), pairs, strict=True):
                names = " and ".join(self.schema.inputs[index].name for index in pair)
                message = f"Training had nothing like this combination of values, chiefly {names}"
                warnings[row] = [_build_warning(None, "outside_data", message)]
        return warnings

    def _find_outlying_inputs(self, inputs: F64) -> Ints:
        """Return [rows, 2]: the inputs that add most to the distance from nearby ellipsoids."""
        dimension = len(self.axes)
        centers = self.ellipsoids[:, dimension:, :dimension]
        offsets = _standardize_inputs(inputs, self.axes) - centers
        offsets[np.isnan(offsets)] = 0
        gradients = offsets @ self.ellipsoids[:, :dimension, :dimension]
        weights = (offsets * gradients).sum(axis=2, keepdims=True).clip(min=1) ** -2
        scores = np.abs((gradients * weights).sum(axis=0) * (offsets * weights).sum(axis=0))
        return np.asarray(self.axes[np.sort(np.argsort(-scores)[:, :2]), 0], np.int64)


def _build_warning(column: str | None, code: str, cause: str) -> dict[str, Any]:
    message = f"{cause}, so this prediction is an extrapolation."
    return {"column": column, "code": code, "message": message}


def _compute_distances(inputs: F64, fences: F64, axes: F64, ellipsoids: F32) -> F64:
    distances = np.empty(len(inputs))
    count_rows_outside(inputs, fences, axes, ellipsoids, distances)
    return distances


def _extrapolate_tail(rarity: F64 | float, tail_rows: int) -> F64:
    """Return the distance, in mean excesses, over which an exponential tail's probability falls by
    the factor `rarity`, given that the mean excess was estimated from `tail_rows` values."""
    return np.asarray(tail_rows * (np.maximum(rarity, 1) ** (1 / tail_rows) - 1))


def _fit_fences(sample: F64, observed: F64) -> F64:
    """Add margins: a new value exceeds the maximum of n values with probability 1 / (n + 1)."""
    sorted_sample, counts = sort_columns(sample)
    multiples = _extrapolate_tail(2 * sample.shape[1] / (_FALSE_ALARM_RATE * counts), _TAIL_ROWS)
    tail_ranks = np.minimum(np.arange(_TAIL_ROWS + 1)[:, None], counts - 1)
    ranks, margins = np.vstack([tail_ranks, (counts - 1) // 2]), []
    for sign, indices in ((1, ranks), (-1, counts - 1 - ranks)):
        values = sign * np.take_along_axis(sorted_sample, indices, axis=0)
        threshold, median = values[-2:]
        excess = np.nan_to_num(threshold - values[:_TAIL_ROWS])
        mean_excess = excess.sum(axis=0) / np.maximum((excess > 0).sum(axis=0), 1)
        # Widen a heavy tail: one whose mean excess exceeds an exponential fit from the median.
        log_ratio = np.log(np.maximum(counts / 2 / _TAIL_ROWS, 2))
        expected_excess = np.nan_to_num(median - threshold) / log_ratio
        floor = np.maximum(mean_excess / _MAX_TAIL_FACTOR, np.finfo(float).tiny)
        tail_factor = np.maximum(mean_excess / np.maximum(expected_excess, floor), 1)
        margin = multiples * mean_excess * tail_factor
        margins.append(np.maximum(margin, _MIN_MARGIN * (observed[1] - observed[0])))
    return np.stack([observed[0] - margins[0], observed[1] + margins[1]])


def _fit_axes(sample: F64, candidates: Ints) -> F64:
    """Use the first non-constant `candidates`, clipped so that outliers do not set their scale."""
    low, high = compute_quantiles(sample[:, candidates], np.array([0.01, 0.99]))
    selected = np.flatnonzero(high - low > 1e-100)[:MAX_AXES]
    selected = selected[np.argsort(candidates[selected])]
    indices, low, high = candidates[selected], low[selected], high[selected]
    low, high = low - (high - low) / 2, high + (high - low) / 2
    scaled = (np.clip(sample[:, indices], low, high) - low) / (high - low)
    mean, std = np.nanmean(scaled, axis=0), np.nanstd(scaled, axis=0)
    axes = [indices, low, high, low + mean * (high - low), 1 / (std * (high - low))]
    return np.ascontiguousarray(np.stack(axes, axis=1))


def _standardize_inputs(inputs: F64, axes: F64) -> F64:
    indices, low, high, offset, factor = axes.T
    return np.asarray((np.clip(inputs[:, indices.astype(np.int64)], low, high) - offset) * factor)


def _cluster_points(points: F64) -> list[Ints]:
    """K-means. Small clusters are dropped, since their centers would disclose training rows."""
    row_count, dimension = points.shape
    count = min(_MAX_ELLIPSOIDS, _MAX_ROW_COST // dimension**2, row_count // (8 * (dimension + 1)))
    centers = points[: max(count, 1)]
    for _ in range(9):
        labels = ((centers**2).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1)
        masks = labels == np.arange(len(centers))[:, None]
        masks = masks[masks.sum(axis=1) >= _TAIL_ROWS]
        centers = masks @ points / masks.sum(axis=1, keepdims=True)
    return [np.flatnonzero(mask) for mask in masks]


def _fit_ellipsoids(sample: F64, axes: F64) -> F32:
    points, dimension = np.nan_to_num(_standardize_inputs(sample, axes)), len(axes)
    clusters = _cluster_points(points)
    centers = [points[rows].mean(axis=0) for rows in clusters]
    offsets = [points[rows] - center for rows, center in zip(clusters, centers, strict=True)]
    scatters = [offset.T @ offset for offset in offsets]
    # Shrink each covariance towards the pooled one, which regularizes small clusters.
    prior = dimension * sum(scatters) / len(points)
    no_fences = np.tile([[-np.inf], [np.inf]], sample.shape[1])
    ellipsoids = np.zeros((len(clusters), dimension + 1, MAX_AXES), np.float32)
    distances = np.empty((len(clusters), len(points)))
    for i, rows in enumerate(clusters):
        weight = len(rows) + dimension
        covariance = (scatters[i] + prior) / weight + _MIN_SEMI_AXIS**2 * np.eye(dimension)
        ellipsoids[i, :, :dimension] = np.vstack([np.linalg.inv(covariance), centers[i]])
        distances[i] = _compute_distances(sample, no_fences, axes, ellipsoids[i : i + 1])
        # Replace the members' in-sample distances with leave-one-out distances.
        factor, fitted = len(rows) / (len(rows) - 1), distances[i, rows]
        distances[i, rows] = factor**2 * fitted / np.maximum(1 - factor * fitted / weight, 0.05)
    radius = _fit_radius(np.sqrt(np.maximum(distances.min(axis=0), 0)))
    ellipsoids[:, :dimension] /= radius**2
    return ellipsoids[_order_by_coverage(distances <= radius**2)]


def _order_by_coverage(contains: Bools) -> list[int]:
    """Greedy set cover of [ellipsoids, rows]: a row's check stops at the first that contains it."""
    order, remaining = [], list(range(len(contains)))
    while remaining:
        order.append(remaining.pop(contains[remaining].sum(axis=1).argmax()))
        contains = contains[:, ~contains[order[-1]]]
    return order


def _fit_radius(distances: F64) -> float:
    """Extrapolate the tail of `distances` to the distance that `_FALSE_ALARM_RATE` exceeds."""
    distances, radius = np.sort(distances), 1.0
    # A short tail follows skewed data, and a longer one has less variance.
    for fraction in (0.01, 0.04):
        tail_rows = max(_TAIL_ROWS, int(fraction * len(distances)))
        threshold, tail = distances[-tail_rows - 1], distances[-tail_rows:]
        multiple = _extrapolate_tail(tail_rows / len(distances) / _FALSE_ALARM_RATE, tail_rows)
        radius = max(radius, threshold + multiple * (tail.mean() - threshold))
    # Rows on a lattice tie at the maximum distance, and rounding must not put them outside.
    return float(1.01 * radius)

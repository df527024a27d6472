"""The values that each setting may take, from the request and the training data."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurode.analysis.optimize.schemas import OptimizeRequest
from neurode.analysis.rounding import round_inward
from neurode.analysis.summary import Summary
from neurode.analysis.sweeps import MAX_UNSWEPT_SHARE, snap_to_levels
from neurode.arrays import F64, Bools, Ints
from neurode.errors import InvalidInput

_LEGACY_NOTE = (
    "This version predates the detection of discrete and unswept settings. Retrain it to have them."
)


@dataclass(frozen=True)
class SettingSpace:
    """Maps each setting's *scaled* value in [0, 1] to its *value* in the input's units."""

    indices: Ints
    """[settings]: the index of each one's input."""
    low: F64
    high: F64
    """[settings] each: the values at 0 and 1."""
    levels: dict[int, F64]
    """The values of each discrete setting, by its index in `indices`."""
    box: F64
    """[2, points, settings]: the scaled range at each point. It is empty, with its ends reversed,
    if no value is within `max_distance` of the base map."""

    @classmethod
    def build(cls, summary: Summary, request: OptimizeRequest, base: F64) -> SettingSpace:
        """`base` is [points, settings]: the base map, or NaN for a setting that has none."""
        (low, high), named_levels = _resolve_ranges(summary, request)
        names = [*request.bounds]
        levels = {names.index(name): values for name, values in named_levels.items()}
        distances = np.array([request.max_distance.get(name, np.inf) for name in names])
        # Rounding must neither exceed the distance, nor exclude a level that is exactly that far.
        distances *= np.where(np.isin(names, [*named_levels]), 1 + 1e-9, 1 - 1e-9)
        lowest, highest = np.fmax(base - distances, low), np.fmin(base + distances, high)
        for index, values in levels.items():
            padded = np.r_[-np.inf, values, np.inf]
            lowest[:, index] = padded[values.searchsorted(lowest[:, index]) + 1]
            highest[:, index] = padded[values.searchsorted(highest[:, index], "right")]
        box = (np.stack([lowest, highest]) - low) / np.where(high > low, high - low, 1)
        indices = np.array([summary.schema.feature_names.index(name) for name in names])
        return cls(indices, low, high, levels, box)

    @property
    def width(self) -> int:
        return len(self.indices)

    @cached_property
    def span(self) -> F64:
        """[settings]: the value per scaled unit."""
        return np.where(self.high > self.low, self.high - self.low, 1)

    @cached_property
    def is_continuous(self) -> Bools:
        return (self.high > self.low) & ~np.isin(np.arange(self.width), [*self.levels])

    @cached_property
    def scaled_levels(self) -> dict[int, F64]:
        return {i: (values - self.low[i]) / self.span[i] for i, values in self.levels.items()}

    def select_points(self, points: Ints | Bools) -> SettingSpace:
        return replace(self, box=self.box[:, points])

    def scale_values(self, values: F64) -> F64:
        return (values - self.low) / self.span

    def unscale_settings(self, settings: F64) -> F64:
        return self.snap_values(np.minimum(self.low + settings * self.span, self.high))

    def snap_values(self, values: F64) -> F64:
        """Move each discrete setting to its nearest level, in place."""
        for index, levels in self.levels.items():
            values[..., index] = snap_to_levels(values[..., index], levels)
        return values

    def scale_to_boxes(self, sample: F64) -> F64:
        """Map a uniform `sample` [rows, settings] to [points, rows, settings]."""
        lowest, highest = self.box[:, :, None]
        settings: F64 = lowest + sample * (highest - lowest)
        for index, levels in self.scaled_levels.items():
            first, last = levels.searchsorted(self.box[:, :, index, None])
            offsets = (sample[:, index] * (last - first + 1 - 1e-9)).astype(np.int64)
            settings[:, :, index] = levels[first + offsets]
        return settings

    def build_inputs(self, points: F64, values: F64) -> F64:
        """Map `values` [points, candidates, settings] to [points * candidates, inputs]."""
        inputs = np.repeat(points, values.shape[1], axis=0)
        inputs[:, self.indices] = values.reshape(len(inputs), self.width)
        return inputs


def _resolve_ranges(summary: Summary, request: OptimizeRequest) -> tuple[F64, dict[str, F64]]:
    """Return [2, settings]: the range to search. Also return each discrete setting's values."""
    region, ranges, levels = summary.region, [], {}
    detected = summary.sweeps.levels if summary.sweeps else {}
    for name, (low, high) in request.bounds.items():
        index = summary.schema.feature_names.index(name)
        rounded_low, rounded_high = region.round_range(index)
        if not (low <= rounded_high and high >= rounded_low):
            raise InvalidInput(
                "bounds_outside_data",
                f"The bounds of '{name}', {[low, high]}, lie outside its range in training, "
                f"{region.describe_range(index)}. Move them, or train on data that covers them.",
            )
        if (values := request.discrete.get(name, detected.get(name))) is None:
            # An optimum often lies on a bound, which must not disclose a training row's value.
            ranges.append(np.clip(round_inward(region.get_observed_range(index)), low, high))
            continue
        low, high = max(low, rounded_low), min(high, rounded_high)
        levels[name] = np.unique([float(value) for value in values if low <= value <= high])
        if not len(levels[name]):
            raise InvalidInput(
                "bounds_outside_data",
                f"'{name}' is discrete, and none of its values, {values}, is within both its "
                "bounds and its range in training. Move them, or set it to null in 'discrete'.",
            )
        ranges.append(levels[name][[0, -1]])
    return np.array(ranges).T, levels


def check_swept(summary: Summary, request: OptimizeRequest) -> list[str]:
    """Raise if a setting was never varied on its own, unless that is allowed. Return notes."""
    if summary.sweeps is None:
        return [_LEGACY_NOTE]
    notes = []
    for name, (low, high) in request.bounds.items():
        if low < high and (determinants := summary.sweeps.determinants.get(name)):
            notes.append(
                f"'{name}' was never swept on its own: in the training rows it follows from "
                f"{' and '.join(map(repr, determinants))} to within {MAX_UNSWEPT_SHARE:.0%} of its "
                "spread, so the model cannot tell their effects apart."
            )
    if notes and not request.allow_unswept:
        raise InvalidInput(
            "setting_not_swept",
            f"{' '.join(notes)} Add rows that vary it while they stay fixed, or, if they are "
            "measured results, train with 'features' that omit them. To optimise regardless, send "
            "'allow_unswept': true.",
        )
    return notes


def describe_levels(levels: dict[str, F64], declared: Container[str]) -> list[str]:
    """Return a note for each discrete input that was detected, not `declared`."""
    return [
        f"'{name}' keeps to its values in training: {', '.join(f'{v:g}' for v in values)}. If it "
        f'can lie between them, send "discrete": {{"{name}": null}}.'
        for name, values in levels.items()
        if name not in declared
    ]

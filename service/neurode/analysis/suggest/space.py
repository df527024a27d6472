"""The inputs that a suggestion may have."""

from dataclasses import dataclass

import numpy as np

from neurode.analysis.optimize.points import decode_points, require_names
from neurode.analysis.optimize.schemas import Point, Value
from neurode.analysis.optimize.settings import describe_levels
from neurode.analysis.rounding import format_value, round_inward, round_median
from neurode.analysis.suggest.schemas import MAX_VARIED_INPUTS, SuggestRequest
from neurode.analysis.summary import Summary
from neurode.arrays import F64, Ints
from neurode.errors import InvalidInput, TooLarge

_RANGE_DIGITS = 3
"""A value is rounded to a step between 1e-4 and 1e-3 of its range."""
_MIN_RANGE = 1e-100


@dataclass(frozen=True)
class InputSpace:
    """Maps the unit cube to the varied inputs."""

    fixed: Point
    row: F64
    """[inputs]: the decoded `fixed` values."""
    names: list[str]
    indices: Ints
    low: F64
    high: F64
    """[varied inputs] each."""
    levels: dict[str, F64]
    notes: list[str]

    @classmethod
    def build(cls, summary: Summary, request: SuggestRequest) -> InputSpace:
        schema, fixed, notes = summary.schema, dict(request.fixed), []
        numeric_names = [feature.name for feature in schema.features if feature.type == "number"]
        require_names(request.bounds, numeric_names, "bounds", "numeric inputs")
        require_names(request.discrete, numeric_names, "discrete", "numeric inputs")
        require_names(request.fixed, schema.feature_names, "fixed", "inputs")
        ranges, levels = {}, {}
        for index, name in enumerate(schema.feature_names):
            if name in fixed:
                continue
            low, high = request.bounds.get(name) or round_inward(
                summary.region.get_observed_range(index)
            )
            if name in numeric_names and high - low > _MIN_RANGE:
                ranges[name] = low, high
                if len(values := _select_levels(summary, request, name)):
                    levels[name] = values
                if name not in request.bounds and name not in levels:
                    notes.append(
                        f"'{name}' has no 'bounds', so it ranges from {low:g} to {high:g}."
                    )
            elif name in request.bounds:
                fixed[name] = low
            else:
                fixed[name] = _get_typical_value(summary, index)
                notes.append(f"'{name}' is not in 'fixed', so it is {fixed[name]!r}.")
        _validate_width(len(ranges))
        (row,), _ = decode_points(summary, [fixed | {n: low for n, (low, _) in ranges.items()}])
        indices = np.array([schema.feature_names.index(name) for name in ranges])
        lows, highs = np.transpose([*ranges.values()])
        notes += describe_levels(levels, request.discrete)
        return cls(fixed, row, [*ranges], indices, lows, highs, levels, notes)

    def scale_inputs(self, inputs: F64) -> F64:
        """Map [rows, inputs] to [rows, varied inputs], which are in [0, 1] within the bounds."""
        with np.errstate(over="ignore"):
            return np.asarray((inputs[:, self.indices] - self.low) / (self.high - self.low))

    def build_inputs(self, scaled: F64) -> F64:
        """The inverse of `scale_inputs`."""
        inputs = np.tile(self.row, (len(scaled), 1))
        inputs[:, self.indices] = self.low + scaled * (self.high - self.low)
        return inputs

    def build_allowed_inputs(self, sample: F64) -> F64:
        """As `build_inputs`, with rounded values, and each level equally likely."""
        inputs = self.build_inputs(sample)
        for i, (name, index) in enumerate(zip(self.names, self.indices, strict=True)):
            if (levels := self.levels.get(name)) is not None:
                inputs[:, index] = levels[(sample[:, i] * (len(levels) - 1e-9)).astype(np.int64)]
            else:
                decimals = _RANGE_DIGITS - int(np.floor(np.log10(self.high[i] - self.low[i])))
                inputs[:, index] = inputs[:, index].round(decimals).clip(self.low[i], self.high[i])
        return inputs


def _select_levels(summary: Summary, request: SuggestRequest, name: str) -> F64:
    """Return no values for a continuous input."""
    detected = summary.sweeps.levels.get(name) if summary.sweeps else None
    values = np.unique(np.array(request.discrete.get(name, detected) or [], np.float64))
    low, high = request.bounds.get(name, (-np.inf, np.inf))
    levels = values[(low <= values) & (values <= high)]
    if request.discrete.get(name) and not len(levels):
        message = f"No value of '{name}' in 'discrete' is within its bounds, {[low, high]}."
        raise InvalidInput("invalid_request", message)
    return levels


def _get_typical_value(summary: Summary, index: int) -> Value:
    assert summary.background is not None
    feature, values = summary.schema.features[index], summary.background.inputs[:, index]
    if feature.type == "category":
        codes = values[values >= 0].astype(np.int64)
        return feature.categories[np.bincount(codes).argmax()] if len(codes) else None
    if np.isnan(median := float(summary.background.medians[index])):
        return None
    median = round_median(median, summary.region.get_observed_range(index))
    return format_value(feature, median) if feature.type == "date" else median


def _validate_width(width: int) -> None:
    if not width:
        message = "No input varies. Give a numeric input 'bounds' with its low below its high."
        raise InvalidInput("invalid_request", message)
    if width > MAX_VARIED_INPUTS:
        message = f"At most {MAX_VARIED_INPUTS} inputs may vary, got {width:,}."
        raise TooLarge("limit_exceeded", f"{message} Give the others a value in 'fixed'.")

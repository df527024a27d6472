"""Feature encoding and scaling: from `Batch.features` to a network's inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np

from neurode.arrays import F32, F64, Ints
from neurode.data.schema import Feature, Schema
from neurode.kernels import encode as kernel
from neurode.kernels.encode import EQUALS, LINEAR, MISSING, SOFT, WAVE, WEEKDAY, encode_features
from neurode.state import State, Stored

Scaling = Literal["standard", "robust", "minmax", "minmax_bipolar", "none"]

_SCALED_LIMIT = 100.0
_SOFT_LIMIT = 1e6
_UNSCALED_LIMIT = 1e15  # its square fits in a float32
_BLOCK_COLUMNS, _BLOCK_ROWS, _MAX_BLOCK_VALUES = 16, 512, 2**22
_PIXEL_GAIN = 4.0
_DAYS_PER_YEAR = 365.2425
_KIND_NAMES = ("linear", "soft", "equals", "missing", "wave", "weekday", "lookup")
_PARAMETER_KEYS = ("centre", "gain", "low", "high", "fill")
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")


class EncodedColumn(NamedTuple):
    """One encoded column. `neurode.kernels.encode` gives the formula for each `kind`."""

    name: str
    source: int
    kind: int
    center: float = 0.0
    gain: float = 1.0
    low: float = -_SCALED_LIMIT
    high: float = _SCALED_LIMIT
    fill: float = 0.0


@dataclass(frozen=True, eq=False)
class Encoder(Stored):
    names: Annotated[list[str], "names"]
    sources: Annotated[Ints, "sources"]
    """[width]: each column's source, as an index into `Schema.inputs`."""
    kinds: Annotated[Ints, "kinds"]
    params: Annotated[F64, "terms"]
    """[width, 5]: center, gain, low, high and fill."""
    lookup_table: Annotated[F32, "table"]
    """The values of LOOKUP columns."""

    @classmethod
    def fit(cls, schema: Schema, inputs: F64, scaling: Scaling) -> Encoder:
        """`inputs` is the training data: [rows, schema.inputs]."""
        columns: list[EncodedColumn] = []
        for source, values in enumerate(iter_columns(inputs)):
            columns += fit_encoding(schema.inputs[source], source, values, scaling)
        return cls.from_columns(columns)

    @classmethod
    def from_columns(
        cls, columns: Sequence[EncodedColumn], lookup_table: Sequence[float] = ()
    ) -> Encoder:
        return cls(
            [column.name for column in columns],
            np.array([column.source for column in columns], np.int64),
            np.array([column.kind for column in columns], np.int64),
            np.array([column[3:] for column in columns], np.float64).reshape(-1, 5),
            np.array(lookup_table, np.float32),
        )

    def export_encoding(self, schema: Schema) -> State:
        """Return what a consumer of exported weights needs to encode a row."""
        sources = [schema.inputs[source] for source in self.sources.tolist()]
        encoding = {
            "column": [source.name for source in sources],
            "kind": [_KIND_NAMES[kind] for kind in self.kinds.tolist()],
            **dict(zip(_PARAMETER_KEYS, self.params.T.copy(), strict=True)),
            "categories": {s.name: s.categories for s in sources if s.categories},
            "missing_codes": schema.missing_codes,
            "table": self.lookup_table,
        }
        return {"inputs": self.names, "encoding": encoding}

    @property
    def width(self) -> int:
        return len(self.names)

    def encode(self, inputs: F64, out: F32 | None = None) -> F32:
        """Map [rows, schema.inputs] to finite [rows, width], or to the first columns of `out`."""
        encoded = np.empty((len(inputs), self.width), np.float32) if out is None else out
        inputs = np.require(inputs, np.float64, ["C", "W"])
        encode_features(inputs, self.kinds, self.sources, self.params, self.lookup_table, encoded)
        return encoded

    def decode(self, encoded: F32) -> F64:
        """Map [rows, width], such as cluster centers, back to [rows, schema.inputs]. Numbers and
        dates are unscaled, and a category is the argmax of its one-hot columns."""
        inputs = np.full((len(encoded), self.sources.max() + 1), np.nan)
        for source, first in zip(*np.unique(self.sources, return_index=True), strict=True):
            kind, (center, gain, *_) = self.kinds[first], self.params[first]
            if kind == EQUALS:
                one_hot = (self.sources == source) & (self.kinds == EQUALS)
                codes = self.params[one_hot, kernel.CENTRE]
                inputs[:, source] = codes[encoded[:, one_hot].argmax(axis=1)]
            elif kind in (LINEAR, SOFT):
                scaled = encoded[:, first].astype(np.float64)
                if kind == SOFT:
                    scaled = kernel.SOFTNESS * np.sinh(scaled / kernel.SOFTNESS)
                inputs[:, source] = scaled / gain + center
        return inputs

    def select_columns(self, columns: Ints) -> Encoder:
        """Return an encoder that produces only `columns`."""
        names = [self.names[column] for column in columns]
        arrays = self.sources[columns], self.kinds[columns], self.params[columns]
        return Encoder(names, *arrays, self.lookup_table)


def iter_columns(inputs: F64) -> Iterator[F64]:
    """Yield a contiguous copy of each column. The transpose is blocked, for cache locality."""
    column_count = min(max(_MAX_BLOCK_VALUES // max(len(inputs), 1), 1), _BLOCK_COLUMNS)
    for first_column in range(0, inputs.shape[1], column_count):
        block = inputs[:, first_column : first_column + column_count]
        columns = np.empty(block.shape[::-1])
        for start in range(0, len(inputs), _BLOCK_ROWS):
            columns[:, start : start + _BLOCK_ROWS] = block[start : start + _BLOCK_ROWS].T
        yield from columns


def drop_missing(values: F64) -> F64:
    is_missing = np.isnan(values)
    return values[~is_missing] if np.count_nonzero(is_missing) else values


def fit_encoding(
    feature: Feature, source: int, values: F64, scaling: Scaling
) -> Iterator[EncodedColumn]:
    """Yield the encoded columns of one input, fitted to its training `values` [rows]."""
    values = drop_missing(values)
    if feature.type == "category":
        yield from _fit_one_hot(feature, source, values)
    elif feature.timeline:
        is_cyclic = feature.timeline == "cyclic"
        cycles = fit_calendar_cycles(feature.name, source, values) if is_cyclic else []
        # A network needs at least one input, so a constant stands in if there is no cycle.
        yield from list(cycles) or [EncodedColumn(feature.name, source, MISSING)]
    elif feature.type == "date":
        yield _fit_number(feature.name, source, values, "minmax" if scaling == "none" else scaling)
        yield from fit_calendar_cycles(feature.name, source, values)
    elif feature.grid and scaling in ("standard", "robust"):
        # Pixels share one gain: standardizing each would amplify the noise of nearly blank ones.
        yield EncodedColumn(feature.name, source, LINEAR, float(values.mean()), _PIXEL_GAIN)
    else:
        yield _fit_number(feature.name, source, values, scaling)
    if feature.missing:
        yield EncodedColumn(f"{feature.name} is missing", source, MISSING, fill=1.0)


def fit_scaling(values: F64, scaling: Scaling) -> tuple[float, float]:
    """The scaled values are (values - center) / scale. The scale of a constant column is 0."""
    if scaling == "none" or not len(values):
        return 0.0, 1.0
    low, high = float(values.min()), float(values.max())
    if high / 2 - low / 2 < 1e-300:
        return low, 0.0
    if scaling == "minmax":
        return low, min(high - low, 1e308)
    if scaling == "minmax_bipolar":
        return low / 2 + high / 2, high / 2 - low / 2
    magnitude = max(-low, high)
    values = values / magnitude  # so that sums and squares cannot overflow
    if scaling == "standard":
        mean = float(values.sum()) / len(values)
        values -= mean
        return mean * magnitude, math.sqrt(values.dot(values) / len(values)) * magnitude
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    # If the interquartile range is 0, use the median of the non-zero absolute deviations.
    scale = upper - lower or float(np.median(np.abs(values[values != median] - median)))
    return median * magnitude, min(max(scale * magnitude, 1e-300), 1e308)


def _fit_number(name: str, source: int, values: F64, scaling: Scaling) -> EncodedColumn:
    center, scale = fit_scaling(values, scaling)
    if not scale:
        # The future range of a constant is unknown, so compress it logarithmically.
        gain = 1 / abs(center) if abs(center) > 1e-300 else 1.0
        return EncodedColumn(name, source, SOFT, center, gain, -_SOFT_LIMIT, _SOFT_LIMIT)
    limit = _UNSCALED_LIMIT if scaling == "none" else _SCALED_LIMIT
    middle = (len(values) - 1) // 2
    median = float(np.partition(values, middle)[middle]) if len(values) else center
    fill = min(max((median - center) / scale, -limit), limit)
    return EncodedColumn(name, source, LINEAR, center, 1 / scale, -limit, limit, fill)


def _fit_one_hot(feature: Feature, source: int, codes: F64) -> Iterator[EncodedColumn]:
    """An unseen category is all zeros. Without a missing indicator, a missing one is the mean."""
    counts = np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(feature.categories))
    for code, category in enumerate(feature.categories):
        fill = 0.0 if feature.missing else counts[code] / max(len(codes), 1)
        yield EncodedColumn(f"{feature.name}={category}", source, EQUALS, code, fill=fill)


def fit_calendar_cycles(name: str, source: int, days: F64) -> Iterator[EncodedColumn]:
    """A cyclical feature is added only if the training rows cover its period."""
    span = np.ptp(days) if len(days) else 0.0
    periods = {"season": _DAYS_PER_YEAR} if span >= 0.9 * _DAYS_PER_YEAR else {}
    if span >= 1 and np.ptp(days % 1) > 0:
        periods["time of day"] = 1.0
    for cycle, period in periods.items():
        for function, phase in (("sine", 0.0), ("cosine", -period / 4)):
            label = f"{name} {cycle} {function}"
            yield EncodedColumn(label, source, WAVE, phase, math.tau / period)
    weekdays = np.unique(days // 1 % 7).astype(int).tolist()
    if span >= 7 and len(weekdays) > 1:
        for weekday in weekdays:
            label = f"{name} is a {_WEEKDAYS[weekday]}"
            yield EncodedColumn(label, source, WEEKDAY, weekday, fill=1 / len(weekdays))

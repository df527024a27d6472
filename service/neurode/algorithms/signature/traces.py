"""Preprocessing of raw pen points into translation-invariant time series and global features."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from neurode.arrays import F32, F64, Bools, Ints
from neurode.data.batch import Batch
from neurode.state import Stored

CHANNELS = (
    *("velocity x", "velocity y", "log speed", "heading x", "heading y", "change of speed"),
    *("pressure", "change of pressure"),
    *("x", "y", "speed", "acceleration x", "acceleration y", "change of log speed"),
    *("turning", "sideways acceleration", "unscaled log speed", "pen lifted"),
)
DTW_CHANNEL_COUNT = 8
"""The number of leading channels that determine the warping path."""
GLOBAL_FEATURES = (
    *("duration", "time on paper", "width", "height", "aspect", "mean speed", "path length"),
    *("strokes", "time in the air", "roughness", "mean acceleration", "jerk", "total turning"),
    *("mean pressure", "spread of pressure"),
)

MIN_POINTS = 8
_MAX_POINTS = 1024
_TARGET_POINTS = 256
_MAX_PEN_UP_PERIODS = 8
_PEN_UP_RATIO = 2.5
"""An interval longer than this multiple of the median is a pen-up."""
_MAX_MAGNITUDE, _MIN_MAGNITUDE = 1e100, 1e-100
_GAUSSIAN_KERNEL = np.exp(-0.5 * (np.arange(-4, 5) / 1.2) ** 2)


@dataclass(frozen=True)
class Trace:
    channels: F32
    """[CHANNELS, points], uniformly sampled in time."""
    global_features: F64
    """[GLOBAL_FEATURES], as logarithms."""
    has_pressure: bool


@dataclass(frozen=True)
class TracePreprocessor(Stored):
    columns: Annotated[dict[str, int], "columns"]
    """The input index of x and y, and of time and pressure if present."""
    period: Annotated[float, "tick"]
    """The sampling period of a `Trace`, in the units of the time column."""

    @classmethod
    def fit(cls, columns: dict[str, int], rows: Batch) -> TracePreprocessor:
        times = _interpolate_column(rows.features, columns.get("time"))
        downsampling = max(1, float(np.median(np.diff(rows.offsets))) // _TARGET_POINTS)
        return cls(columns, _compute_median_interval(np.diff(times)) * downsampling)

    def build_trace(self, rows: Batch, index: int) -> Trace | str:
        """Return the trace of the sequence at `index`, or the reason that it is invalid."""
        points = rows.features[rows.offsets[index] : rows.offsets[index + 1]]
        points = points[~np.isnan(points[:, [self.columns["x"], self.columns["y"]]]).any(axis=1)]
        if len(points) < MIN_POINTS:
            return f"has fewer than {MIN_POINTS} points with a position (got {len(points)})"
        x, y, times, pressure = (
            _interpolate_column(points, self.columns.get(role))
            for role in ("x", "y", "time", "pressure")
        )
        if np.ptp(x) + np.ptp(y) < _MIN_MAGNITUDE:
            return "does not move: x and y are constant"
        intervals = np.diff(times)
        if "time" not in self.columns:
            intervals += 1
        elif not (intervals > 0).any():
            intervals[:] = self.period
        elif not 0.002 < _compute_median_interval(intervals) / self.period < 50:
            return "has timestamps in another unit than the training data"
        return _compute_trace(x, y, pressure, intervals.clip(0) / self.period)

    def build_valid_traces(self, rows: Batch, indices: Ints) -> list[Trace]:
        traces = (self.build_trace(rows, index) for index in indices.tolist())
        return [trace for trace in traces if isinstance(trace, Trace)]


def _interpolate_column(points: F64, column: int | None) -> F64:
    """Return `column` with missing values interpolated, or zeros if it is absent or empty."""
    if column is None or not len(present := np.flatnonzero(~np.isnan(points[:, column]))):
        return np.zeros(len(points))
    values = points[present, column].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    return np.asarray(np.interp(np.arange(len(points)), present, values))


def _compute_median_interval(intervals: F64) -> float:
    positive = intervals[intervals > _MIN_MAGNITUDE]
    return float(np.median(positive)) if len(positive) else 1.0


def _resample_signals(signals: list[F64], intervals: F64) -> tuple[list[F64], Bools, int]:
    """Return the uniformly resampled `signals`, their pen-up mask, and the number of pen-ups."""
    threshold = _PEN_UP_RATIO * _compute_median_interval(intervals)
    times = np.append(0, np.minimum(intervals, max(threshold, _MAX_PEN_UP_PERIODS)).cumsum())
    # Interpolate the timestamps that repeat or decrease.
    increasing = np.flatnonzero(np.append(True, intervals > 0))
    times = np.interp(np.arange(len(times)), increasing, times[increasing])
    grid = np.linspace(0, times[-1], min(max(round(times[-1]) + 1, MIN_POINTS), _MAX_POINTS))
    is_pen_up = intervals > threshold
    mask = is_pen_up[(np.searchsorted(times, grid) - 1).clip(0, len(intervals) - 1)]
    return [np.interp(grid, times, signal) for signal in signals], mask, int(is_pen_up.sum())


def _differentiate(signal: F64) -> F64:
    padded = np.concatenate([signal[:1], signal, signal[-1:]])
    return (padded[2:] - padded[:-2]) / 2


def _smooth_signal(signal: F64) -> F64:
    padded = signal.take(np.arange(-4, len(signal) + 4), mode="clip")
    return np.convolve(padded, _GAUSSIAN_KERNEL / _GAUSSIAN_KERNEL.sum(), "valid")


def _compute_trace(x: F64, y: F64, raw_pressure: F64, intervals: F64) -> Trace:
    """`intervals` are the times between the points, in sampling periods."""
    size = max(np.ptp(x), np.ptp(y))
    has_pressure = bool(np.ptp(raw_pressure) > _MIN_MAGNITUDE)
    raw_pressure = raw_pressure if has_pressure else np.zeros(len(x))
    mean_pressure = np.abs(raw_pressure).mean() or 1.0
    normalized = [(x - x[0]) / size, (y - y[0]) / size, raw_pressure / mean_pressure]
    (x, y, pressure), is_pen_up, pen_up_count = _resample_signals(normalized, intervals)
    pressure[is_pen_up] = 0

    vx, vy, pressure_rate = (_differentiate(_smooth_signal(each)) for each in (x, y, pressure))
    ax, ay, speed = _differentiate(vx), _differentiate(vy), np.hypot(vx, vy)
    mean_speed = speed.mean() + 1e-9
    cosine, sine = vx / (speed + mean_speed / 20), vy / (speed + mean_speed / 20)
    turn_rate = cosine * _differentiate(sine) - sine * _differentiate(cosine)
    log_speed = np.log(speed + mean_speed / 10)
    log_speed_rate = _differentiate(log_speed)
    dtw_signals = vx, vy, log_speed, cosine, sine, _differentiate(speed), pressure, pressure_rate
    other_signals = x, y, speed, ax, ay, log_speed_rate, turn_rate, speed * turn_rate
    raw = np.array([*dtw_signals, *other_signals])
    channels = (raw - raw.mean(axis=1, keepdims=True)) / (raw.std(axis=1, keepdims=True) + 1e-9)
    channels[3:5] = 1.4 * raw[3:5]  # One scale for both heading channels preserves the angle.

    width, height = x.std() + 1e-3, y.std() + 1e-3
    duration = intervals.sum()
    pen_down_time = np.minimum(intervals, _compute_median_interval(intervals)).sum()
    acceleration = np.hypot(ax, ay).mean() + 1e-9
    global_features = [
        *(duration, pen_down_time, size * width, size * height, width / height, size * mean_speed),
        *(speed.sum() / np.hypot(width, height), 1 + pen_up_count, duration / pen_down_time),
        *(np.abs(log_speed_rate).mean(), acceleration / mean_speed),
        np.hypot(_differentiate(ax), _differentiate(ay)).mean() / acceleration,
        *(1 + np.abs(turn_rate).sum(), mean_pressure, raw_pressure.std()),
    ]
    return Trace(
        np.vstack([channels, log_speed + np.log(size), is_pen_up], dtype=np.float32),
        np.log(np.maximum(global_features, _MIN_MAGNITUDE)),
        has_pressure,
    )

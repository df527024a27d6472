"""Choosing, by forward validation, what a model may learn from the date of its rows."""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from neurode.arrays import F64
from neurode.data.columns import to_floats
from neurode.data.encoder import Encoder, drop_missing, fit_calendar_cycles, fit_scaling
from neurode.data.schema import Schema, Trend
from neurode.training import surrogate

_SEGMENTS = 8
_ORIGINS, _HORIZON = (0.5, 0.6, 0.7, 0.8, 0.9), 0.2
"""As fractions of the rows: each fold fits up to an origin, and is scored on the rows after it."""
_MIN_ROWS = 20
_MIN_Z_SCORE = 3.0
_MIN_GAIN, _MIN_CLASS_GAIN = 0.01, 0.1
_COMPLEXITY_PENALTY = 1.15
"""Other shapes must beat a straight line's squared error by this factor."""
_RAMP_SCALE = 30.0


class Shape(NamedTuple):
    """A piecewise-linear function of time."""

    segment_count: int
    continues: bool
    """Whether its last slope continues after the last row. Otherwise its last level holds."""


FLAT, LINE, CURVE, LEVEL = Shape(0, False), Shape(1, True), Shape(4, True), Shape(_SEGMENTS, False)


@dataclass(frozen=True)
class Timeline:
    """A feature whose future values lie beyond its range, so that no network reads its level."""

    column: str
    shapes: list[Shape]
    """The trend of each target."""
    has_cycles: bool
    """Whether its season, weekday or time of day helps to predict later rows."""
    shifts_classes: bool = False
    """Whether later rows bear out a large change in the class frequencies."""

    @property
    def continues(self) -> bool:
        return any(shape.continues for shape in self.shapes)

    @property
    def has_trend(self) -> bool:
        return any(shape != FLAT for shape in self.shapes)


class _Sample(NamedTuple):
    """Rows in time order."""

    times: F64
    design: F64
    targets: pl.DataFrame
    is_date: bool

    @classmethod
    def draw(
        cls, frame: pl.DataFrame, column: str, features: list[str], targets: list[str]
    ) -> _Sample:
        times = to_floats(frame[column])
        rows = np.flatnonzero(~np.isnan(times))
        rows = rows[surrogate.sample_evenly(len(rows))]
        rows = rows[np.argsort(times[rows], kind="stable")]
        sample = frame[[*dict.fromkeys([*features, *targets])]][rows]
        covariates = surrogate.select_columns(sample, [name for name in features if name != column])
        design = surrogate.build_design(covariates, len(rows))
        return cls(times[rows], design, sample[targets], frame.schema[column].is_temporal())

    def add_cycles(self, train_count: int) -> F64:
        """Return `design` with the calendar cycles that the first `train_count` rows cover."""
        if not self.is_date:
            return self.design
        encoder = Encoder.from_columns(list(fit_calendar_cycles("", 0, self.times[:train_count])))
        return np.hstack([self.design, encoder.encode(self.times[:, None])])


def select_timeline(
    frame: pl.DataFrame,
    column: str,
    features: list[str],
    targets: list[str],
    *,
    is_classification: bool,
    trend: bool | None,
) -> Timeline:
    """`trend` is the request's field. Classes get no trend."""
    trend = False if is_classification else trend
    if frame[column].count() < _MIN_ROWS:
        return Timeline(column, [LINE if trend else FLAT] * len(targets), False)
    sample = _Sample.draw(frame, column, features, targets)
    values = surrogate.encode_targets(sample.targets, is_classification=is_classification)
    outputs = [values] if is_classification else np.hsplit(values, values.shape[1])
    acyclic, cyclic = (
        [_select_shape(sample, output, trend, has_cycles=has_cycles) for output in outputs]
        for has_cycles in (False, True)
    )
    has_cycles = any(_is_improvement(a, b) for (_, a), (_, b) in zip(acyclic, cyclic, strict=True))
    shapes = [shape for shape, _ in (cyclic if has_cycles else acyclic)]
    shifts_classes = is_classification and _shifts_classes(sample, values, has_cycles=has_cycles)
    return Timeline(column, shapes, has_cycles, shifts_classes)


def add_timeline(schema: Schema, train: pl.DataFrame, timeline: Timeline) -> Schema:
    """Return `schema` with the timeline's feature marked, and its trend fitted to `train`."""
    update = {"timeline": "cyclic" if timeline.has_cycles else "acyclic"}
    features = [
        feature.model_copy(update=update) if feature.name == timeline.column else feature
        for feature in schema.features
    ]
    trend = _fit_trend(train, timeline, schema.feature_names, schema.targets)
    return schema.replace_features(features).model_copy(update={"trend": trend})


def refit_trend(schema: Schema, train: pl.DataFrame) -> Schema:
    """Return `schema` with a trend of the same shapes, fitted to `train`."""
    if schema.trend is None:
        return schema
    shapes = [
        (LINE if len({*slopes}) == 1 else CURVE) if slopes[-1] else LEVEL if any(slopes) else FLAT
        for slopes in schema.trend.slopes
    ]
    has_cycles = any(feature.timeline == "cyclic" for feature in schema.inner.features)
    timeline = Timeline(schema.trend.column, shapes, has_cycles)
    trend = _fit_trend(train, timeline, schema.inner.feature_names, schema.targets)
    return schema.replace_fields(trend=trend)


def _fit_trend(
    frame: pl.DataFrame, timeline: Timeline, features: list[str], targets: list[str]
) -> Trend | None:
    """Fit the trend jointly with the other features, so that it takes only what they leave."""
    if not timeline.has_trend or frame[timeline.column].drop_nulls().n_unique() < 2:
        return None
    sample = _Sample.draw(frame, timeline.column, features, targets)
    times, slopes = sample.times, []
    design = sample.add_cycles(len(times)) if timeline.has_cycles else sample.design
    for series, shape in zip(sample.targets, timeline.shapes, strict=True):
        scores = surrogate.standardize_series(series)
        is_known = ~np.isnan(scores)
        if shape == FLAT or not is_known.any():
            slopes.append([0.0] * (_SEGMENTS + 1))
            continue
        terms = np.hstack([design, _build_ramps(times, len(times), shape)])
        coefficients = surrogate.fit_ridge(terms[is_known], scores[is_known])[design.shape[1] :]
        scale = fit_scaling(drop_missing(to_floats(series)), "standard")[1]
        fitted = np.repeat(coefficients, _SEGMENTS // shape.segment_count)
        fitted *= scale * _RAMP_SCALE / np.ptp(times)
        slopes.append([*fitted.tolist(), float(fitted[-1]) if shape.continues else 0.0])
    knots = np.linspace(times[0], times[-1], _SEGMENTS + 1)
    return Trend(column=timeline.column, knots=knots.tolist(), slopes=slopes)


def _select_shape(
    sample: _Sample, target: F64, trend: bool | None, *, has_cycles: bool
) -> tuple[Shape, list[F64]]:
    """Return the best shape that `trend` allows, and its errors."""
    validate = cache(partial(_validate_forward, sample, target, has_cycles=has_cycles))

    def is_supported(shape: Shape) -> bool:
        if not _is_improvement(validate(FLAT), validate(shape)):
            return False
        if not shape.continues:
            return True
        # A slope is steady if continuing it beats holding its last level in all folds but one.
        pairs = zip(validate(shape._replace(continues=False)), validate(shape), strict=True)
        return sum(bool(held.sum() <= continued.sum()) for held, continued in pairs) <= 1

    def compute_cost(shape: Shape) -> float:
        total = float(np.concatenate(validate(shape)).sum())
        return total if shape == LINE else total * _COMPLEXITY_PENALTY

    if trend is None:
        # A curve's last slope rests on few rows, so it may only refine a supported line.
        shapes = [LINE, CURVE, LEVEL] if is_supported(LINE) else [LEVEL]
        candidates = list(filter(is_supported, shapes))
    else:
        candidates = [LINE, CURVE] if trend else []
    shape = min(candidates, key=compute_cost, default=FLAT)
    return shape, validate(shape)


def _shifts_classes(sample: _Sample, indicators: F64, *, has_cycles: bool) -> bool:
    """The rarer of two classes becoming rarer does not count: recent loans have had less time to
    default, and later rows would seem to confirm that fall in risk."""
    rarest = indicators[:, -1]
    if indicators.shape[1] == 2 and rarest[-len(rarest) // 5 :].mean() < rarest.mean():
        return False
    flat, level = (
        _validate_forward(sample, indicators, shape, has_cycles=has_cycles)
        for shape in (FLAT, LEVEL)
    )
    return _is_improvement(flat, level, _MIN_CLASS_GAIN)


def _validate_forward(
    sample: _Sample, targets: F64, shape: Shape, *, has_cycles: bool
) -> list[F64]:
    """Return each fold's squared errors, one for each row."""
    times, errors = sample.times, []
    is_known = ~np.isnan(targets).any(axis=1)
    for origin in _ORIGINS:
        # Rows with equal times stay on one side.
        count = int(np.searchsorted(times, times[int(origin * len(times))]))
        train = np.flatnonzero(is_known[:count])
        test = count + np.flatnonzero(is_known[count : int((origin + _HORIZON) * len(times))])
        if not len(train):
            errors.append(np.zeros(len(test)))
            continue
        design = sample.add_cycles(count) if has_cycles else sample.design
        terms = np.hstack([design, _build_ramps(times, count, shape)])
        predicted = terms[test] @ surrogate.fit_ridge(terms[train], targets[train])
        errors.append(np.sum((predicted - targets[test]) ** 2, axis=1))
    return errors


def _build_ramps(times: F64, train_count: int, shape: Shape) -> F64:
    """Return [rows, segments]: each rises across its part of the first `train_count` times."""
    if shape == FLAT:
        return np.empty((len(times), 0))
    progress = (times - times[0]) / (times[train_count - 1] - times[0] or np.inf)
    widths = np.full(shape.segment_count, 1 / shape.segment_count)
    starts = np.cumsum(widths) - widths
    widths[-1] = np.inf if shape.continues else widths[-1]
    return np.asarray(_RAMP_SCALE * (progress[:, None] - starts).clip(0, widths))


def _is_improvement(before: list[F64], after: list[F64], min_gain: float = _MIN_GAIN) -> bool:
    errors = np.concatenate(before)
    gains = errors - np.concatenate(after)
    if len(gains) < 2:
        return False
    # The folds overlap, so that each row is scored about twice.
    standard_error = gains.std() / np.sqrt(len(gains) / 2)
    return bool(gains.mean() > max(_MIN_Z_SCORE * standard_error, min_gain * errors.mean(), 1e-9))

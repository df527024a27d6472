"""Fitting a `Schema` to a table, and converting tables to the `Batch` that it describes."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from neurode.arrays import F64, Bools, Floats, Ints
from neurode.data.batch import UNSEEN, Batch, compute_offsets
from neurode.data.coercion import coerce_to_schema
from neurode.data.columns import factorize, fit_feature, list_classes, to_category_codes, to_floats
from neurode.data.forward_fill import fill_gaps
from neurode.data.images import downsample_images
from neurode.data.missing_codes import mask_missing_codes
from neurode.data.repeated_times import find_overlapping_rows
from neurode.data.schema import Feature, Schema, Sequences, Task, Window
from neurode.data.table import RUN_COLUMN, SKIP_COLUMN, Table
from neurode.data.weights import read_weights
from neurode.data.windows import build_windows, is_nonstationary
from neurode.errors import MAX_LISTED_CELLS, BadCell, InvalidInput

_CHUNK_VALUES = 2**21


def fit_schema(
    table: Table,
    features: list[str],
    targets: list[str],
    task: Task,
    sequence: Sequences | None = None,
    *,
    window: Window | None = None,
    grid: tuple[int, int] | None = None,
    classes: list[str] | None = None,
    positive: str | None = None,
    weight: str | None = None,
) -> Schema:
    """`table` holds the training rows. Pass `classes` if those rows may lack some classes."""
    frame = table.frame
    if window is not None and window.target_lags:
        features = [*features, *targets]
    if task == "classification" and classes is None:
        classes = list_classes(frame[targets[0]])
    columns = {column.name: column for column in table.columns}
    schema = Schema(
        features=[fit_feature(frame[name], columns[name], grid) for name in features],
        task=task,
        targets=targets,
        classes=classes or [],
        sequence=sequence,
        window=window,
    )
    formatted_names = [schema.order_column] if schema.order_column else []
    formatted_names += [name for name in targets if columns[name].type == "number"]
    baseline = _compute_baseline(schema, frame, weight)
    if positive is None and len(schema.classes) == 2:
        positive = schema.classes[0 if baseline[0] < baseline[1] else 1]
    written = [fit_feature(frame[name], columns[name]) for name in formatted_names]
    fitted: dict[str, Any] = {"written": written, "baseline": baseline, "positive": positive}
    return schema.model_copy(update=fitted | {"features": _mark_nonstationary(schema, frame)})


def _compute_baseline(schema: Schema, frame: pl.DataFrame, weight: str | None) -> list[float]:
    if schema.task not in ("classification", "regression"):
        return []
    if schema.predicts_change:
        return [0.0] * len(schema.targets)
    targets = extract_targets(schema, frame)
    if schema.sequence is not None and schema.sequence.per == "sequence":
        order, offsets = _sort_sequences(schema.sequence, frame)
        targets = _reduce_sequence_targets(schema, targets, order, offsets)
    weights = ~np.isnan(targets) * 1.0
    if weight is not None:
        weights *= _extract_weights(frame[weight])[:, None]
    totals = np.where(weights.any(axis=0), weights.sum(axis=0), 1)
    if schema.task == "classification":
        codes = np.nan_to_num(targets[:, 0]).astype(np.int64)
        return list(map(float, np.bincount(codes, weights[:, 0], len(schema.classes)) / totals))
    return list(map(float, np.nansum(targets * weights / totals, axis=0)))


def _mark_nonstationary(schema: Schema, frame: pl.DataFrame) -> list[Feature]:
    if schema.window is None or not schema.predicts_change:
        return schema.features
    rows = find_longest_series(schema.window, frame)
    return [
        feature.model_copy(update={"drifts": is_nonstationary(to_floats(frame[name])[rows])})
        if feature.type in ("number", "date") and len(schema.get_lags(feature)) > 1
        else feature
        for name, feature in zip(schema.feature_names, schema.features, strict=True)
    ]


def bind_frame(schema: Schema, frame: pl.DataFrame, *, targets: bool) -> Batch:
    """Like `bind_table`, for rows whose types or formats may differ from the training file's."""
    table = coerce_to_schema(frame, schema.get_columns(targets))
    rows = bind_table(schema, table, targets=targets)
    if schema.prepare is None or SKIP_COLUMN not in frame:
        return rows
    reasons = frame[SKIP_COLUMN].to_numpy()
    indices = slice(None) if rows.source_indices is None else rows.source_indices
    return replace(rows, skip_reasons=reasons[indices])


def bind_table(
    schema: Schema,
    table: Table,
    *,
    targets: bool,
    group: str | None = None,
    weight: str | None = None,
) -> Batch:
    """`table` must have `schema.get_columns(targets)`, correctly typed, and the columns `group`
    and `weight`. A row needs only one of its targets. Only a window's rows may have weight 0."""
    frame = _resolve_missing_values(schema, table.frame)
    weights = None if weight is None else _extract_weights(frame[weight])
    inputs = _extract_inputs(schema.features, frame)
    has_numeric_targets = targets and schema.task in ("classification", "regression")
    target_values = extract_targets(schema, frame) if has_numeric_targets else None
    if schema.window is not None:
        order, offsets = sort_series(schema.window, frame)
        target_values = None if target_values is None else target_values[order]
        windows = build_windows(schema, inputs[order], target_values, order, offsets)
        return (
            windows if weights is None else _weight_windows(schema.window, windows, weights, order)
        )

    groups = None if group is None else factorize(frame[group])
    if schema.sequence is not None:
        order, offsets = _sort_sequences(schema.sequence, frame)
        first_rows = order[offsets[:-1]]
        if target_values is not None and schema.sequence.per == "sequence":
            target_values = _reduce_sequence_targets(schema, target_values, order, offsets)
            _require_targets(schema, target_values, first_rows)
        elif target_values is not None:
            target_values = target_values[order]
            _require_targets(schema, target_values, order)
        groups = None if groups is None else groups[first_rows]
        return Batch(inputs[order], target_values, offsets, groups=groups, source_indices=order)

    if target_values is not None:
        _require_targets(schema, target_values, np.arange(frame.height))
    raw_images = [f.name for f in schema.features if f.type == "image" and f.grid is None]
    images = _require_values(frame[raw_images[0]], "an image").to_list() if raw_images else None
    texts = None
    if targets and schema.task == "transcription":
        texts = _require_values(frame[schema.targets[0]], "a text").cast(pl.String).to_list()
    return Batch(inputs, target_values, images=images, texts=texts, groups=groups, weights=weights)


def _weight_windows(window: Window, windows: Batch, weights: F64, order: Ints) -> Batch:
    """A window has the weight of its target's row, and is dropped if that is 0."""
    weights = weights[order[np.argsort(order)[windows.source_indices] + window.horizon]]
    return replace(windows, weights=weights).take(np.flatnonzero(weights))


def _resolve_missing_values(schema: Schema, frame: pl.DataFrame) -> pl.DataFrame:
    """Mask the missing codes. Fill gaps only within a series, as other rows are independent."""
    if codes := schema.missing_codes:
        frame = frame.with_columns(mask_missing_codes(frame[name], codes[name]) for name in codes)
    series = schema.window or schema.sequence
    channels = [feature.name for feature in schema.features if feature.spelling.forward_fill]
    return fill_gaps(frame, channels, *sort_steps(series, frame)) if series and channels else frame


def invert_differencing(schema: Schema, batch: Batch, values: Floats) -> Floats:
    """Convert the outputs or targets of `batch` to target values, if they are differences."""
    if schema.predicts_change and batch.previous_targets is not None:
        return values + batch.previous_targets
    return values


def restore_request_order(
    schema: Schema, batch: Batch, predictions: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Sort per-step and window predictions into the order of the request's rows.

    A window's or a resampled interval's prediction also gets the index of its last `row`, and
    has differencing inverted.
    Other predictions are returned unchanged.
    """
    if batch.source_indices is None or schema.predicts_per == "sequence":
        return predictions
    if schema.sequence is None:
        pairs = zip(batch.source_indices.tolist(), predictions, strict=True)
        predictions = [{"row": row, **prediction} for row, prediction in pairs]
    if schema.predicts_change:
        differences = np.array([[p["values"][n] for n in schema.targets] for p in predictions])
        forecasts = invert_differencing(schema, batch, differences).tolist()
        for prediction, values in zip(predictions, forecasts, strict=False):
            prediction["values"] = dict(zip(schema.targets, values, strict=True))
    return [predictions[i] for i in np.argsort(batch.source_indices, stable=True).tolist()]


def sort_by_time(frame: pl.DataFrame, column: str | None) -> Ints:
    """Return row indices, oldest first. The sort is stable; without `column` it is file order."""
    if column is None:
        return np.arange(frame.height)
    # Physical values: days as floats cannot resolve microseconds.
    times = _require_values(frame[column], "a value to be sorted by").to_physical()
    return np.argsort(times.to_numpy(), kind="stable")


def sort_series(window: Window, frame: pl.DataFrame) -> tuple[Ints, Ints]:
    """Return row indices sorted by series and then by time, and each series' offset in them."""
    series = RUN_COLUMN if RUN_COLUMN in frame else window.series
    if series is None:
        order, offsets = sort_by_time(frame, window.order), np.array([0, frame.height])
    else:
        order, offsets = _sort_sequences(Sequences(id=series, order=window.order), frame)
    if window.order is not None:
        message = (
            "repeats an earlier time in the way that several series would. Train with the column "
            "that identifies them as 'window.series', or omit 'window.order' to keep the row order"
        )
        rows = find_overlapping_rows(frame, window.order, order, offsets)
        _reject_rows("repeated_time", window.order, rows, message)
    return order, offsets


def sort_steps(series: Window | Sequences, frame: pl.DataFrame) -> tuple[Ints, Ints]:
    """Like `sort_series`, for a window or for sequences."""
    if isinstance(series, Window):
        return sort_series(series, frame)
    return _sort_sequences(series, frame)


def find_longest_series(window: Window, frame: pl.DataFrame) -> Ints:
    order, offsets = sort_series(window, frame)
    longest = np.diff(offsets).argmax()
    return order[offsets[longest] : offsets[longest + 1]]


def _sort_sequences(sequence: Sequences, frame: pl.DataFrame) -> tuple[Ints, Ints]:
    ids = factorize(_require_values(frame[sequence.id], "a sequence or series id"))
    order = sort_by_time(frame, sequence.order)
    return order[np.argsort(ids[order], kind="stable")], compute_offsets(np.bincount(ids))


def _reduce_sequence_targets(schema: Schema, targets: F64, order: Ints, offsets: Ints) -> F64:
    """Return one row of targets for each sequence. Some of its rows may omit them."""
    if not len(order):
        return targets
    minimums: F64 = np.fmin.reduceat(targets[order], offsets[:-1])
    is_conflicting = np.fmax.reduceat(targets[order], offsets[:-1]) > minimums
    message = "changes within a sequence. For a prediction at every step, train with 'per': 'step'"
    _reject_targets("conflicting_targets", schema, is_conflicting, order[offsets[:-1]], message)
    return minimums


def _extract_inputs(features: list[Feature], frame: pl.DataFrame) -> F64:
    columns: list[Floats | pl.Series] = []
    for feature in features:
        series = frame[feature.name]
        if feature.type == "category":
            columns.append(to_category_codes(series, feature.categories))
        elif feature.type != "image":
            columns.append(series)  # converted in chunks, as a whole copy would double the memory
        elif feature.grid is not None:
            images = _require_values(series, "an image").to_list()
            columns.extend(downsample_images(images, *feature.grid, feature.drawings).T)
    inputs = np.empty((frame.height, len(columns)))
    chunk_rows = _CHUNK_VALUES // (len(columns) + 1) + 1
    for start in range(0, frame.height if columns else 0, chunk_rows):
        parts = (column[start : start + chunk_rows] for column in columns)
        chunk = [to_floats(part) if isinstance(part, pl.Series) else part for part in parts]
        inputs[start : start + chunk_rows] = np.array(chunk).T
    return inputs


def _extract_weights(series: pl.Series) -> F64:
    """Relative to the largest, so that no sum overflows."""
    weights = read_weights(series, is_required=False)
    return np.asarray(weights / (weights.max(initial=0) or 1))


def extract_targets(schema: Schema, frame: pl.DataFrame) -> F64:
    if schema.task == "regression":
        return np.column_stack([to_floats(frame[name]) for name in schema.targets])
    codes = to_category_codes(frame[schema.targets[0]], schema.classes)
    message = (
        f"is not one of the model's classes ({', '.join(schema.classes[:MAX_LISTED_CELLS])}). "
        "To add a class, train a new version from scratch"
    )
    _reject_rows("unknown_class", schema.targets[0], np.flatnonzero(codes == UNSEEN), message)
    return codes[:, None]


def _require_targets(schema: Schema, targets: F64, rows: Ints) -> None:
    message = "is missing, but a row needs its target for training or scoring"
    is_missing = np.isnan(targets)
    is_missing &= is_missing.all(axis=1, keepdims=True)
    _reject_targets("missing_target", schema, is_missing, rows, message)


def _reject_targets(code: str, schema: Schema, is_invalid: Bools, rows: Ints, message: str) -> None:
    for name, mask in zip(schema.targets, is_invalid.T, strict=True):
        _reject_rows(code, name, rows[mask], message)


def _require_values(series: pl.Series, expected: str) -> pl.Series:
    if series.null_count():
        rows, message = series.is_null().arg_true(), f"is missing, but every row needs {expected}"
        _reject_rows("missing_value", series.name, rows.to_numpy(), message)
    return series


def _reject_rows(code: str, column: str, rows: Ints, message: str) -> None:
    """Raise `InvalidInput` unless `rows` is empty."""
    if len(rows):
        cells = [BadCell(row, column, message) for row in rows[:MAX_LISTED_CELLS].tolist()]
        raise InvalidInput(code, f"In {len(rows):,} of the rows, '{column}' {message}.", cells)

"""Sliding windows: converting time series to examples with lagged inputs."""

import numpy as np

from neurode.arrays import F64, Ints
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.errors import BadCell, InvalidInput

_DICKEY_FULLER_CRITICAL_VALUE = -3.43  # at the 1% level


def is_nonstationary(values: F64) -> bool:
    """Whether a Dickey-Fuller test finds no mean reversion, so the series may leave its range."""
    values = values[~np.isnan(values)]
    if len(values) < 3 or np.ptp(values[:-1]) == 0:
        return False
    values = values / np.abs(values).max()
    levels, differences = values[:-1] - values[:-1].mean(), np.diff(values)
    differences -= differences.mean()
    slope = levels @ differences / (levels @ levels)
    standard_error = np.std(differences - slope * levels) / np.sqrt(levels @ levels)
    return bool(slope >= _DICKEY_FULLER_CRITICAL_VALUE * standard_error - 1e-12)


def build_windows(
    schema: Schema, values: F64, targets: F64 | None, source_indices: Ints, offsets: Ints
) -> Batch:
    """`values` is [rows, schema.features] and `targets` is [rows, targets]. Series i is rows
    `offsets[i]` to `offsets[i + 1]`, oldest first.

    There is one example for each row that ends a full window. With `targets`, the row `horizon`
    steps later must also exist.
    """
    window = schema.window
    assert window is not None
    max_lag, lengths = window.sorted_lags[-1], np.diff(offsets)
    horizon = 0 if targets is None else window.horizon
    # Training skips a short series, but each series in a predict request needs a prediction.
    length = int(lengths.min() if targets is None else lengths.max()) if len(values) else 0
    if length <= max_lag + horizon:
        raise InvalidInput(
            "too_few_rows",
            f"One window needs {max_lag + horizon + 1} consecutive rows of a series, and there are "
            f"{length}. Send more of the recent rows, or train with shorter 'window.lags'.",
        )
    rows = np.arange(len(values))
    series_starts, series_ends = offsets[:-1].repeat(lengths), offsets[1:].repeat(lengths)
    rows = np.flatnonzero((rows - max_lag >= series_starts) & (rows + horizon < series_ends))
    history, previous = targets, None
    if window.target_lags:
        history = values[:, [schema.feature_names.index(name) for name in schema.targets]]
    if history is not None:
        previous = _forward_fill(history, series_starts)[rows - window.min_target_lag]
    if previous is not None and targets is not None:
        targets = targets[rows + horizon]
        targets = targets - previous if schema.predicts_change else targets
        is_labeled = ~np.isnan(targets).all(axis=1)
        rows, targets, previous = rows[is_labeled], targets[is_labeled], previous[is_labeled]
    elif previous is not None and schema.predicts_change:
        _require_history(schema, previous, source_indices[rows])
    inputs = _build_lagged_inputs(schema, values, rows)
    return Batch(inputs, targets, source_indices=source_indices[rows], previous_targets=previous)


def _build_lagged_inputs(schema: Schema, values: F64, rows: Ints) -> F64:
    inputs = np.empty((len(rows), len(schema.inputs)))
    start = 0
    for feature, column in zip(schema.features, values.T, strict=True):
        block = column[rows[:, None] - np.array(schema.get_lags(feature))]
        if feature.drifts:
            block = block[:, :1] - block[:, 1:]
        inputs[:, start : start + block.shape[1]] = block
        start += block.shape[1]
    return inputs


def _forward_fill(values: F64, series_starts: Ints) -> F64:
    rows = np.where(np.isnan(values), series_starts[:, None], np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(rows), axis=0)


def _require_history(schema: Schema, previous: F64, source_indices: Ints) -> None:
    if len(missing := np.argwhere(np.isnan(previous))):
        row, name = int(source_indices[missing[0, 0]]), schema.targets[missing[0, 1]]
        detail = f"This model forecasts from earlier values of '{name}', and none was sent."
        if schema.prepare and (delay := max(schema.prepare.delay.values(), default=0)):
            detail += f" Its 'prepare.delay' reads up to {delay} rows later, so send more rows."
        raise InvalidInput(
            "missing_history",
            detail,
            [BadCell(row, name, "no earlier row has a value")],
        )

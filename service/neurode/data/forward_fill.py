"""Channels that a log samples at a lower rate than its rows: a gap holds the previous value."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from neurode.arrays import Bools, Ints
from neurode.data.columns import factorize, to_floats
from neurode.data.parsing.text import split_words
from neurode.data.table import LOG_COLUMN, Column, Table

_TIME_NAME = re.compile(r"time|elapsed|zeit|\b(?:t|offset|sec|secs|seconds)\b")
_MAX_STEP_DAYS = 60 / 86_400
_MAX_BACKWARD_STEPS = 0.005  # the restarts of concatenated runs
_MAX_ROWS_PER_TICK = 50
_MIN_SAMPLES = 10
_MIN_GAPS = 5
_MAX_HOLD_ERROR = 0.7
"""Relative to the error of the median. Independent rows give about 1.4."""
_MAX_SPACING_VARIANCE = 0.4
"""Relative to that of values that are missing at random."""


def find_clock(table: Table) -> pl.Series | None:
    """Return the column that shows the rows to be consecutive samples, at most a minute apart."""
    for column in filter(is_time_column, table.columns):
        series = table.frame[column.name]
        steps = np.diff(to_floats(series.drop_nulls()))
        ticks = steps[steps > 0]
        if (
            2 * len(steps) >= len(series)
            and len(ticks) * _MAX_ROWS_PER_TICK >= len(steps)
            and _is_ordered(series)
            and (column.type == "number" or np.median(ticks) <= _MAX_STEP_DAYS)
        ):
            return series
    return None


def is_time_column(column: Column) -> bool:
    has_time_name = column.spelling.clock or _TIME_NAME.search(split_words(column.name))
    return column.type == "date" or (column.type == "number" and bool(has_time_name))


def _is_ordered(series: pl.Series) -> bool:
    steps = np.diff(to_floats(series.drop_nulls()))
    return bool(np.sum(steps < 0) <= _MAX_BACKWARD_STEPS * len(steps))


def is_persistent(series: pl.Series) -> bool:
    """Whether the previous value predicts the next one much better than the median or mode does."""
    series = series.drop_nulls()
    if len(series) < _MIN_SAMPLES:
        return False
    if series.dtype == pl.String:
        codes = factorize(series)
        hold_error = np.mean(np.diff(codes) != 0)
        constant_error = 1 - np.bincount(codes).max() / len(codes)
    else:
        values = to_floats(series) / (2 * len(series))  # so that the sums cannot overflow
        hold_error = np.abs(np.diff(values)).sum()
        constant_error = np.abs(values - np.median(values)).sum()
    return bool(hold_error <= _MAX_HOLD_ERROR * constant_error)


def has_recurring_gaps(series: pl.Series) -> bool:
    """Unlike a column that starts late or has one outage."""
    spacing = np.diff(series.is_not_null().arg_true().to_numpy())
    return bool(np.sum(spacing > 1) >= _MIN_GAPS)


def is_periodic(series: pl.Series) -> bool:
    """Whether the values come at regular intervals between the gaps."""
    spacing = np.diff(series.is_not_null().arg_true().to_numpy())
    if len(spacing) < _MIN_SAMPLES or (mean := spacing.mean()) < 1.2:
        return False
    return bool(spacing.var() < _MAX_SPACING_VARIANCE * mean * (mean - 1))


def has_persistent_rows(table: Table) -> bool:
    """Whether most columns change slowly. In a loan tape that is sorted by date, only the few
    that follow the market do: each row is another borrower."""
    columns = [
        table.frame[column.name]
        for column in table.columns
        if column.type in ("number", "category") and not is_time_column(column)
    ]
    varying = [series for series in columns if series.drop_nulls().n_unique() > 1]
    return 2 * sum(map(is_persistent, varying)) > len(varying)


def detect_slow_channels(table: Table, names: list[str]) -> list[str]:
    """Return those of `names` whose gaps are due to their sampling rate, if `table` is a log."""
    frame = table.frame
    names = [name for name in names if has_recurring_gaps(frame[name])]
    persistent = [name for name in names if is_persistent(frame[name])]
    periodic = [name for name in names if is_periodic(frame[name])]
    if not (persistent or periodic) or not has_persistent_rows(table):
        return []
    if find_clock(table) is not None:
        channels = {*persistent, *periodic}
    elif all(_is_ordered(frame[column.name]) for column in table.columns if column.type == "date"):
        channels = {*persistent} & {*periodic}
    else:
        return []
    return [name for name in names if name in channels]


def find_run_offsets(frame: pl.DataFrame, clock: str | None, group: str | None = None) -> Ints:
    """Return [runs + 1] row offsets. A run starts where `clock` goes back, or where `group` or the
    dataset changes."""
    is_start = np.zeros(frame.height - 1, bool)
    if clock is not None:
        is_start |= np.diff(to_floats(frame[clock].forward_fill())) < 0
    for name in (group, LOG_COLUMN):
        if name is not None and name in frame:
            is_start |= np.diff(factorize(frame[name])) != 0
    return np.concatenate([[0], np.flatnonzero(is_start) + 1, [frame.height]])


def fill_gaps(
    frame: pl.DataFrame, names: Iterable[str], order: Ints, offsets: Ints
) -> pl.DataFrame:
    """Fill the columns `names`. Run i is the rows `order[offsets[i]:offsets[i + 1]]`."""
    filled = []
    for series in (frame[name] for name in names):
        if series.null_count():
            sources = np.empty_like(order)
            sources[order] = order[_find_sources(series.is_null().to_numpy()[order], offsets)]
            filled.append(series.gather(sources))
    return frame.with_columns(filled)


def _find_sources(is_missing: Bools, offsets: Ints) -> Ints:
    """Return the index of each row's previous value in its run, or else of the run's first."""
    rows, lengths = np.arange(len(is_missing)), np.diff(offsets)
    previous = np.maximum.accumulate(np.where(is_missing, -1, rows))
    following = np.minimum.accumulate(np.where(is_missing, len(rows), rows)[::-1])[::-1]
    is_in_run = [previous >= offsets[:-1].repeat(lengths), following < offsets[1:].repeat(lengths)]
    return np.select(is_in_run, [previous, following], rows)

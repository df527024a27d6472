"""Resampling a log and shifting its late sensors, within runs of consecutive samples."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from neurode.arrays import Bools, Ints
from neurode.data.binding import sort_by_time
from neurode.data.columns import factorize, to_floats
from neurode.data.parsing import units
from neurode.data.schema import Resample
from neurode.errors import InvalidInput

_PAUSE_STEPS = 20
"""A step of the clock that is this many times its median is a pause in logging."""
_MAX_HELD_INTERVALS = 3


@dataclass(frozen=True)
class Runs:
    """A partition of a frame's rows into stretches of consecutive samples."""

    order: Ints
    """The row indices, run by run and oldest first."""
    is_start: Bools
    """For each of `order`, whether a run starts there."""

    @property
    def offsets(self) -> Ints:
        return np.append(np.flatnonzero(self.is_start), len(self.order))

    def split_at_changes(self, values: Ints) -> Runs:
        """Also start a run wherever `values` [rows] changes."""
        return Runs(self.order, self.is_start | _mark_changes(values[self.order]))

    def number_rows(self) -> Ints:
        """[rows]: each row's run."""
        numbers = np.empty_like(self.order)
        numbers[self.order] = np.cumsum(self.is_start) - 1
        return numbers


def _mark_changes(values: Ints) -> Bools:
    return np.asarray(np.diff(values, prepend=values[:1] - 1) != 0)


def find_runs(
    frame: pl.DataFrame, keys: list[str], order_column: str | None, clock: str | None
) -> Runs:
    """A run shares the values of `keys`, and ends where `clock` restarts or pauses."""
    ids = np.zeros(frame.height, np.int64)
    for key in keys:
        ids = factorize(pl.Series(ids * frame.height + factorize(frame[key])))
    order = sort_by_time(frame, order_column)
    order = order[np.argsort(ids[order], kind="stable")]
    is_start = _mark_changes(ids[order])
    if clock is not None:
        steps = np.diff(to_floats(frame[clock].gather(order).forward_fill()), prepend=np.nan)
        ticks = steps[(steps > 0) & ~is_start]
        is_start |= (steps < 0) | (steps > _PAUSE_STEPS * (np.median(ticks) if len(ticks) else 0))
    return Runs(order, is_start)


def split_at_interruptions(runs: Runs) -> Runs:
    """Also start a run where a group resumes after others, unless the groups are interleaved."""
    is_resumed = _mark_changes(runs.order - np.arange(len(runs.order)))
    return runs if is_resumed.mean() > 0.5 else Runs(runs.order, runs.is_start | is_resumed)


def delay_columns(frame: pl.DataFrame, runs: Runs, delays: Mapping[str, int]) -> pl.DataFrame:
    """Give each row the value that was logged `delays[name]` rows later in its run, or null."""
    shifted, remaining = [], count_later_rows(runs)
    for name, delay in delays.items():
        sources = np.empty_like(runs.order)
        sources[runs.order] = np.roll(runs.order, -delay)
        shifted.append(
            frame[name].gather(pl.Series(sources).set(pl.Series(remaining < delay), None))
        )
    return frame.with_columns(shifted)


def count_later_rows(runs: Runs) -> Ints:
    """[rows]: the number of rows that follow each row in its run."""
    offsets, counts = runs.offsets, np.empty_like(runs.order)
    counts[runs.order] = offsets[1:].repeat(np.diff(offsets)) - 1 - np.arange(len(counts))
    return counts


def resample_rows(
    frame: pl.DataFrame, runs: Runs, resample: Resample, unit: str | None, labels: Collection[str]
) -> tuple[pl.DataFrame, Runs]:
    """Return a row for each interval: the mean of each number, and the last value of `labels` and
    of other types. A short gap repeats the row before it, and a longer one ends the run.

    `unit` is that of the time column, if it holds numbers.
    """
    time = frame[resample.column].gather(runs.order)
    has_time = time.is_not_null().to_numpy()
    ticks, length = _measure_time(time.drop_nulls(), resample, unit)
    intervals = np.floor(ticks / length + 1e-6).astype(np.int64)
    run_numbers = np.cumsum(runs.is_start)[has_time]
    is_first = _mark_changes(run_numbers) | _mark_changes(intervals)
    aggregates = (
        pl.nth(index).mean()
        if series.dtype.is_numeric() and series.name not in labels
        else pl.nth(index).drop_nulls().last()
        for index, series in enumerate(frame)
    )
    key = pl.Series(" interval", np.cumsum(is_first))
    rows = frame[runs.order[has_time]].with_columns(key)
    rows = rows.group_by(key.name, maintain_order=True).agg(aggregates).drop(key.name)

    intervals, is_start = intervals[is_first], _mark_changes(run_numbers[is_first])
    steps = np.diff(intervals, prepend=0)
    is_start |= steps > 1 + _MAX_HELD_INTERVALS
    copies = np.append(np.where(is_start, 1, steps)[1:], 1)
    sources = np.arange(len(copies)).repeat(copies)
    copy_numbers = np.arange(len(sources)) - (np.cumsum(copies) - copies)[sources]
    starts = pl.Series(time.name, (intervals[sources] + copy_numbers) * length)
    is_date = time.dtype.is_temporal()
    starts = starts.cast(pl.Int64).cast(pl.Datetime("us")) if is_date else starts.round(9)
    new_runs = Runs(np.arange(len(sources)), is_start[sources] & (copy_numbers == 0))
    return rows[sources].with_columns(starts), new_runs


def _measure_time(time: pl.Series, resample: Resample, unit: str | None) -> tuple[Ints, float]:
    """Return the values of `time`, and the length of an interval in the same unit."""
    if time.dtype.is_temporal():
        ticks, length = time.dt.epoch("us").to_numpy(), float(round(resample.seconds * 1e6))
    else:
        converted = units.convert_values(pl.Series([resample.seconds]), "s", unit or "s")
        ticks, length = time.to_numpy(), resample.seconds if converted is None else converted.item()
    if not len(ticks) or np.abs(ticks).max() > 2**53 * length:
        problem = "values that are too large" if len(ticks) else "no values"
        detail = f"'prepare.resample' needs times in '{time.name}', which has {problem}."
        raise InvalidInput("invalid_prepare", detail)
    return ticks, length

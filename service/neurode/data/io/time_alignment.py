"""Combining groups of channels, each with its own times, into one time-ordered table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from neurode.arrays import F64
from neurode.data.io.raw_table import Notes, check_decompressed_size
from neurode.data.parsing.text import quote_values

_MAX_ROWS_PER_SAMPLE = 4
"""With more distinct times than this, per sample of the largest group, only its times are used."""
_MAX_STEPS_APART = 1.5


class ChannelGroup(NamedTuple):
    times: F64
    channels: list[pl.Series]


def align_groups(groups: Sequence[ChannelGroup], notes: Notes) -> ChannelGroup:
    """Give each channel its latest value at each time, or null before its first."""
    # Rounding makes 3 * 0.1 equal 30 * 0.01.
    group_times = [np.round(group.times, 9) for group in groups]
    times = max(group_times, key=len)
    if all(np.array_equal(times, other) for other in group_times):
        order = np.argsort(times, kind="stable")
        channels = [channel.gather(order) for group in groups for channel in group.channels]
        return ChannelGroup(np.sort(times), channels)
    all_times = np.unique(np.concatenate(group_times))
    times = all_times if len(all_times) <= _MAX_ROWS_PER_SAMPLE * len(times) else np.unique(times)
    check_decompressed_size(8 * len(times) * sum(len(group.channels) for group in groups))
    notes.add(
        "The channels were sampled at different times. There is a row for each time of "
        f"{'any' if times is all_times else 'the fastest'} channel, with the latest value of each."
    )
    channels = []
    for own_times, group in zip(group_times, groups, strict=True):
        order = np.argsort(own_times, kind="stable")
        sample_counts = np.searchsorted(own_times[order], times, side="right")
        indices = pl.Series(order).gather(pl.Series(sample_counts - 1).replace(-1, None))
        channels += [channel.gather(indices) for channel in group.channels]
    return ChannelGroup(times, channels)


def merge_time_columns(frame: pl.DataFrame, names: list[str], notes: Notes) -> pl.DataFrame:
    """Keep the first of the time columns `names`. Each times the columns up to the next one.

    `frame` is returned unchanged unless each of them increases.
    """
    times = {name: _parse_times(frame[name]) for name in names if frame[name].count()}
    if not times or not all(
        each.count() == frame[name].count() and each.is_finite().all() and _is_increasing(each)
        for name, each in times.items()
    ):
        return frame
    first_name, first = next(iter(times.items()))
    dropped = [name for name in names if name != first_name]
    notes.add(f"Repeated time columns were left out: {quote_values(dropped)}.")
    tolerance = _MAX_STEPS_APART * (first.diff().abs().quantile(0.9, "higher") or 0)
    distances = [(each - first).abs().filter(each.is_not_null()) for each in times.values()]
    if all((distance <= tolerance).fill_null(False).all() for distance in distances):
        return frame.drop(dropped)
    groups = {name: ChannelGroup(each.drop_nulls().to_numpy(), []) for name, each in times.items()}
    group_name = first_name
    for series in frame:
        if series.name in times:
            group_name = series.name
        elif series.name not in names:
            groups[group_name].channels.append(series.filter(times[group_name].is_not_null()))
    aligned = align_groups(list(groups.values()), notes)
    return pl.DataFrame([pl.Series(first_name, aligned.times), *aligned.channels])


def _parse_times(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String).str.strip_chars().str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)


def _is_increasing(times: pl.Series) -> bool:
    """Appended logs restart their times, so a few steps may be negative."""
    steps = times.drop_nulls().diff()
    return bool((steps > 0).sum() >= 4 * (steps < 0).sum())

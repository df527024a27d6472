"""Telling a logger's repeated timestamps from several series that share their times."""

import numpy as np
import polars as pl

from neurode.arrays import Ints

_MAX_SCATTERED_FRACTION = 0.1
_MIN_INTERLEAVED_FRACTION = 0.4
_MIN_ROWS_PER_SERIES = 10


def find_overlapping_rows(frame: pl.DataFrame, column: str, order: Ints, offsets: Ints) -> Ints:
    """Return the rows whose time in `column` repeats, if they show that a series is really several.
    Series i is the rows `order[offsets[i]:offsets[i + 1]]`, in a stable sort by time."""
    times = frame[column].to_physical().to_numpy()[order]
    repeats = np.setdiff1d(np.flatnonzero(times[1:] == times[:-1]) + 1, offsets)
    if not len(repeats):
        return repeats
    # A logger writes the rows of one timestamp consecutively. Concatenated series do not.
    series = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
    ranks = np.argsort(np.lexsort((order, series)))
    scattered_count = np.sum(ranks[repeats] - ranks[repeats - 1] > 1)
    is_concatenated = scattered_count > _MAX_SCATTERED_FRACTION * len(order)
    is_interleaved = len(repeats) > _MIN_INTERLEAVED_FRACTION * len(order) and (
        _has_series_column(frame, order, repeats)
    )
    return order[repeats] if is_concatenated or is_interleaved else repeats[:0]


def _has_series_column(frame: pl.DataFrame, order: Ints, repeats: Ints) -> bool:
    """Whether a column of a few labels, such as tickers, differs among the rows of each time."""
    for series in frame.select(pl.col(pl.String, pl.Int64)):
        values = series.gather(order)
        differs = values.gather(repeats).ne_missing(values.gather(repeats - 1)).all()
        if differs and values.n_unique() * _MIN_ROWS_PER_SERIES <= len(values):
            return True
    return False

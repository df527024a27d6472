"""Training on a list of datasets, which are separate logs and are held out whole."""

from dataclasses import replace

import numpy as np
import polars as pl

from neurode.arrays import Ints
from neurode.data.columns import factorize
from neurode.data.prepare.alignment import find_runs
from neurode.data.table import LOG_COLUMN, RUN_COLUMN, Table
from neurode.training.spec import TrainSpec
from neurode.training.splits import CROSS_FIT_FOLDS, Splitter, renumber_by_time


def separate_logs(table: Table, spec: TrainSpec) -> Table:
    """Keep windows and sequences within one log, even if two logs use the same ids."""
    frame = table.frame
    if LOG_COLUMN not in frame or not (spec.window or spec.sequence):
        return table
    key = spec.sequence.id if spec.sequence else spec.window and spec.window.series
    runs = find_runs(frame, [LOG_COLUMN, key] if key else [LOG_COLUMN], None, None).number_rows()
    if spec.sequence is None:
        return replace(table, frame=frame.with_columns(pl.Series(RUN_COLUMN, runs, pl.UInt32)))
    ids = frame[spec.sequence.id]
    ids = pl.Series(ids.name, runs).cast(pl.String).set(ids.is_null(), None)
    return replace(table, frame=frame.with_columns(ids))


def build_log_splitter(
    frame: pl.DataFrame, spec: TrainSpec, times: pl.Series | None, sequence_ids: Ints | None
) -> Splitter:
    """With a log for each fold, every log is scored out of fold. With fewer, an ensemble member
    that lacked a whole log would be poor, so the last log is scored, and then learned by a refit.

    Logs are in the order of the list, unless `times` holds dates: other clocks restart.
    """
    logs = factorize(frame[LOG_COLUMN])
    order = find_runs(frame, [LOG_COLUMN], None if times is None else times.name, None).order
    blocks = np.argsort(order) if sequence_ids is None else sequence_ids
    if times is not None and times.dtype.is_temporal():
        logs = renumber_by_time(logs, times.arg_sort().to_numpy())
    has_few = frame[LOG_COLUMN].n_unique() < CROSS_FIT_FOLDS
    is_blocked = spec.split.by == "blocks" if spec.split else not has_few
    return Splitter(logs, None, True, spec.seed, is_blocked=is_blocked, blocks=blocks)

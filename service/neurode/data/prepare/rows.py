"""Applying a `prepare` to rows: resample, delay, derive and filter, in that order.

Rows are marked, not dropped, as training drops them while predictions only warn about them.
"""

from collections.abc import Collection
from enum import IntEnum

import numpy as np
import polars as pl

from neurode.arrays import F64, Bools
from neurode.data.coercion import coerce_to_schema, require_columns
from neurode.data.forward_fill import fill_gaps
from neurode.data.prepare import alignment
from neurode.data.prepare.filtering import find_excluded
from neurode.data.prepare.program import ExpressionGraph, Program
from neurode.data.schema import Schema
from neurode.data.table import LOG_COLUMN, ROW_COLUMN, RUN_COLUMN, SKIP_COLUMN


class SkipReason(IntEnum):
    """The values of `SKIP_COLUMN` and of `Batch.skip_reasons`."""

    NONE = 0
    FILTER = 1
    DELAY = 2
    """The row's run ends before its delayed values."""


class RowPreparer:
    """Needs only the `prepare`, `targets`, `window` and `sequence` of `schema`, and its features'
    names. A derived column in `stored` keeps the values that the rows have for it."""

    def __init__(self, schema: Schema, stored: Collection[str] = ()) -> None:
        assert schema.prepare is not None
        self._schema, self._prepare, self._stored = schema, schema.prepare, stored
        self._program = Program(self._prepare, self._prepare.columns)
        self._columns = {column.name: column for column in self._prepare.columns}
        self._series = schema.window or schema.sequence
        self.is_resampling = self._prepare.resample is not None

    def prepare_frame(
        self, frame: pl.DataFrame, optional: Collection[str], labels: Collection[str] = ()
    ) -> pl.DataFrame:
        """Return the typed `frame` with the derived columns, `SKIP_COLUMN`, `ROW_COLUMN`, and
        `RUN_COLUMN` if the model has a window.

        A missing value in an `optional` column does not exclude a row. Resampling never averages
        `labels`.
        """
        prepare, runs = self._prepare, self._find_runs(frame)
        frame = frame.with_columns(pl.int_range(pl.len(), dtype=pl.UInt32).alias(ROW_COLUMN))
        if self._series:
            channels = [each.name for each in prepare.columns if each.spelling.forward_fill]
            frame = fill_gaps(frame, channels, runs.order, runs.offsets)
        if resample := prepare.resample:
            labels = {*labels, *prepare.boundaries, ROW_COLUMN, RUN_COLUMN}
            unit = self._columns[resample.column].unit
            frame, runs = alignment.resample_rows(frame, runs, resample, unit, labels)
        frame, values = self._delay_and_derive(frame, runs)
        reasons = np.zeros(frame.height, np.int8)
        if prepare.filter is not None:
            is_excluded = find_excluded(self._program, values, optional, self._schema.targets)
            reasons[is_excluded] = SkipReason.FILTER
        is_cut_off = alignment.count_later_rows(runs) < max(prepare.delay.values(), default=0)
        reasons[is_cut_off] = SkipReason.DELAY
        if self._schema.window is not None:
            run_numbers = runs.split_at_changes(np.minimum(reasons, 1)).number_rows()
            frame = frame.with_columns(pl.Series(RUN_COLUMN, run_numbers, pl.UInt32))
        return frame.with_columns(pl.Series(SKIP_COLUMN, reasons))

    def coerce_frame(self, frame: pl.DataFrame, *, targets: bool) -> pl.DataFrame:
        """Give new rows the types that `prepare_frame` needs. Absent optional columns are null."""
        schema, prepare = self._schema, self._prepare
        require_columns(
            list_required_columns(schema, frame.columns, targets=targets), frame.columns
        )
        columns = {each.name: each for each in schema.get_columns(targets=True)} | self._columns
        absent = [name for name in self._columns if name not in frame]
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
        # Other columns are left to binding, where an invalid target does not stop a prediction.
        names = [name for name in (columns if prepare.resample else self._columns) if name in frame]
        return frame.with_columns(coerce_to_schema(frame, [columns[name] for name in names]).frame)

    def _find_runs(self, frame: pl.DataFrame) -> alignment.Runs:
        prepare = self._prepare
        keys = [name for name in (LOG_COLUMN, *prepare.boundaries) if name in frame]
        runs = alignment.find_runs(frame, keys, self._schema.order_column, prepare.clock)
        return runs if self._series else alignment.split_at_interruptions(runs)

    def _delay_and_derive(
        self, frame: pl.DataFrame, runs: alignment.Runs
    ) -> tuple[pl.DataFrame, dict[str, F64]]:
        """Derived targets come first, as they may be delayed and then read by the filter."""
        program, derive, delay = self._program, self._prepare.derive, self._prepare.delay
        targets = [name for name in self._schema.targets if name in derive]
        frame = alignment.delay_columns(
            frame, runs, {n: delay[n] for n in delay if n not in derive}
        )
        if targets:
            values = program.evaluate_frame(frame)
            frame = frame.with_columns(self._prefer_given(frame, name, values) for name in targets)
            frame = alignment.delay_columns(
                frame, runs, {n: delay[n] for n in targets if n in delay}
            )
        values = program.evaluate_frame(frame, targets)
        others = (
            self._prefer_given(frame, name, values)
            if name in self._stored
            else program.build_series(name, values[name])
            for name in derive
            if name not in targets
        )
        return frame.with_columns(others), values

    def _prefer_given(self, frame: pl.DataFrame, name: str, values: dict[str, F64]) -> pl.Series:
        """A row's own value, such as a label, takes precedence over the column's expression."""
        series = self._program.build_series(name, values[name])
        if name not in frame:
            return series
        given = coerce_to_schema(frame, [self._program.columns[name]]).frame[name]
        return pl.select(pl.coalesce(given, series)).to_series()


def list_required_columns(
    schema: Schema, available: Collection[str], *, targets: bool
) -> list[str]:
    """Return the columns that rows must have. A derived target that is not `available` itself
    needs the columns that it is made from."""
    names = [column.name for column in schema.get_columns(targets)]
    if (prepare := schema.prepare) is None:
        return names
    derived = [name for name in names if name in prepare.derive and name not in available]
    names = [name for name in names if name not in derived]
    names += ExpressionGraph(prepare).list_sources(derived)
    return list(dict.fromkeys(names + ([prepare.resample.column] if prepare.resample else [])))


def find_kept_rows(frame: pl.DataFrame) -> Bools:
    if SKIP_COLUMN not in frame:
        return np.ones(frame.height, bool)
    return np.asarray(frame[SKIP_COLUMN].to_numpy() == SkipReason.NONE)


def drop_skipped_rows(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(find_kept_rows(frame))

"""Decoding a request's raw rows for a model that has a `prepare`."""

from dataclasses import replace
from typing import Any, override

import numpy as np
import polars as pl

from neurode.data.batch import Batch
from neurode.data.binding import bind_frame, bind_table
from neurode.data.coercion import coerce_to_schema
from neurode.data.json_chunks import check_json_depth
from neurode.data.prepare.filtering import list_filter_only_columns
from neurode.data.prepare.program import ExpressionGraph
from neurode.data.prepare.request_filter import RequestFilter
from neurode.data.prepare.rows import (
    RowPreparer,
    SkipReason,
    drop_skipped_rows,
)
from neurode.data.row_decoder import RowDecoder, build_frame
from neurode.data.row_sources import (
    CsvRows,
    RowSource,
    TensorRows,
    read_json_columns,
    read_raw_columns,
)
from neurode.data.schema import Schema
from neurode.data.table import ROW_COLUMN, RUN_COLUMN, SKIP_COLUMN, Table
from neurode.errors import InvalidInput
from neurode.limits import check_limit

_FILTER_MESSAGE = "Training excluded such rows by its filter ({}), so the answer is less certain."
_DELAY_MESSAGE = (
    "The log ends before this row's delayed values. It is not learned or scored, and any delayed "
    "input is missing."
)


def create_decoder(schema: Schema) -> RowDecoder:
    return RowDecoder(schema) if schema.prepare is None else _PreparedRowDecoder(schema)


class _PreparedRowDecoder(RowDecoder):
    """Rows with targets are a log, and are prepared as in training. So are the inputs of a window
    or a sequence. Other rows to predict are only checked against the filter."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        prepare = schema.prepare
        assert prepare is not None
        self._preparers = {True: RowPreparer(schema), False: RowPreparer(_limit_alignment(schema))}
        self._optional_names = list_filter_only_columns(schema)
        sources = ExpressionGraph(prepare).list_sources(schema.targets)
        self._target_names = list(dict.fromkeys([*schema.targets, *sources]))
        self._derived_count = len(prepare.derive)
        self._filter = RequestFilter(schema)
        messages = {
            SkipReason.FILTER: ("excluded_by_filter", _FILTER_MESSAGE.format(prepare.filter)),
            SkipReason.DELAY: ("no_delayed_value", _DELAY_MESSAGE),
        }
        self._warnings: dict[int, dict[str, Any]] = {
            reason: {"column": None, "code": code, "message": message}
            for reason, (code, message) in messages.items()
        }

    @override
    def decode_rows(self, source: RowSource, *, targets: bool) -> Batch:
        if targets or self.schema.window or self.schema.sequence:
            if isinstance(source, CsvRows):
                return self._decode_csv(source.parse_rows(self.schema), targets=targets)
            return self._decode_frame(self._read_frame(source, targets), targets=targets)
        self._check_size(len(rows := super().decode_rows(source, targets=False)))
        return self._filter.mark_rows(rows, [source], [len(rows)])

    @override
    def decode_all(self, sources: list[RowSource]) -> tuple[Batch, list[int]]:
        rows, counts = super().decode_all(sources)
        return self._filter.mark_rows(rows, sources, counts), counts

    @override
    def find_warnings(self, batch: Batch) -> dict[int, list[dict[str, str]]]:
        warnings = super().find_warnings(batch)
        if batch.skip_reasons is None or not batch.skip_reasons.any():
            return warnings
        rows = np.flatnonzero(batch.skip_reasons)
        indices, reasons = self.locate_predictions(batch, rows), batch.skip_reasons[rows]
        for index, reason in dict(zip(indices.tolist(), reasons.tolist(), strict=True)).items():
            warnings.setdefault(index, []).insert(0, self._warnings[reason])
        return warnings

    @override
    def _bind_frame(self, frame: pl.DataFrame, *, targets: bool) -> Batch:
        self._check_size(frame.height)
        schema, preparer = self.schema, self._preparers[targets]
        frame = preparer.coerce_frame(frame, targets=targets)
        # A row to learn needs its only target, so a missing one is NULL to the filter.
        optional = [n for n in self._optional_names if not (targets and schema.targets == [n])]
        frame = preparer.prepare_frame(frame, optional)
        if not targets:
            rows = bind_frame(schema, frame, targets=False)
        elif (frame[SKIP_COLUMN] == SkipReason.DELAY).all():
            raise InvalidInput(
                "too_few_rows",
                f"This model has a 'delay', so it learns from consecutive rows of a log, and none "
                f"of these {frame.height:,} has enough rows after it. Send more rows at a time.",
            )
        elif schema.window or schema.sequence:
            rows = _bind_series(schema, frame := drop_skipped_rows(frame))
        else:
            rows = bind_frame(schema, _fill_skipped_targets(schema, frame), targets=True)
        if rows.source_indices is None and not preparer.is_resampling:
            return rows
        indices = slice(None) if rows.source_indices is None else rows.source_indices
        return replace(rows, source_indices=frame[ROW_COLUMN].cast(pl.Int64).to_numpy()[indices])

    def _check_size(self, row_count: int) -> None:
        subject = f"{row_count:,} rows times {self._derived_count} derived columns"
        check_limit("output_values", row_count * self._derived_count, subject, "Send fewer rows")

    def _read_frame(self, source: RowSource, targets: bool) -> pl.DataFrame:
        schema, prepare = self.schema, self.schema.prepare
        assert prepare is not None and not isinstance(source, CsvRows)
        by_name = {each.name: each for each in [*schema.get_columns(targets), *prepare.columns]}
        required = [each.name for each in schema.get_columns(targets=False)]
        required = [name for name in required if name not in prepare.derive]
        optional = [name for name in by_name if name not in required]
        if isinstance(source, TensorRows):
            values = source.read_columns([by_name[name] for name in required])
            values += read_raw_columns(source, schema, optional, len(values[0]))
        else:
            check_json_depth(bytes(source), outer_depth=1)
            values = read_json_columns(source, required + optional, optional)
        frame = build_frame([by_name[name] for name in required + optional], values)
        # If no row has any value for a target, `coerce_frame` is to report its columns as absent.
        names = [name for name in self._target_names if name in optional and targets]
        return frame if any(frame[name].count() for name in names) else frame.drop(names)


def _limit_alignment(schema: Schema) -> Schema:
    """Return `schema` with only the `resample` and `delay` that rows to predict get."""
    assert schema.prepare is not None
    if not (schema.window or schema.sequence):
        return schema.omit_steps("delay", "resample")
    names = schema.feature_names
    inputs = {*names, *ExpressionGraph(schema.prepare).list_sources(names)}
    delay = {name: rows for name, rows in schema.prepare.delay.items() if name in inputs}
    return schema.replace_fields(prepare=schema.prepare.model_copy(update={"delay": delay}))


def _bind_series(schema: Schema, frame: pl.DataFrame) -> Batch:
    if frame.is_empty():
        raise InvalidInput("no_rows", "The model's filter excludes every row, so none is learned.")
    coerced = coerce_to_schema(frame, schema.get_columns(targets=True))
    runs = [frame[RUN_COLUMN]] if RUN_COLUMN in frame else []
    return bind_table(
        schema, Table(coerced.frame.with_columns(runs), coerced.columns), targets=True
    )


def _fill_skipped_targets(schema: Schema, frame: pl.DataFrame) -> pl.DataFrame:
    """A skipped row needs no valid target. It gets a placeholder, which is never learned."""
    is_kept, placeholder = frame[SKIP_COLUMN] == SkipReason.NONE, next(iter(schema.classes), "0")
    columns = [each for each in schema.get_columns(targets=True) if each.name in schema.targets]
    return frame.with_columns(
        series.set(~is_kept, placeholder if series.dtype == pl.String else 0)
        for series in coerce_to_schema(frame, columns).frame
    )

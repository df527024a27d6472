"""Conforming a table that was read on its own to the way a model's training file was read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from neurode.data.coercion import coerce_to_schema
from neurode.data.forward_fill import (
    fill_gaps,
    find_clock,
    find_run_offsets,
    has_persistent_rows,
    is_time_column,
)
from neurode.data.missing_codes import mask_missing_codes
from neurode.data.parsing import units
from neurode.data.parsing.centuries import POSIX_FIRST_YEAR, move_to_century
from neurode.data.schema import Feature, Schema
from neurode.data.table import Column, ColumnType, Table
from neurode.errors import InvalidInput


def conform_table(table: Table, schema: Schema) -> Table:
    """The result's `notes` describe the changes. `coerce_to_schema` must still follow."""
    conformer = TableConformer(table.columns, schema)
    return replace(table, frame=conformer.conform_chunk(table.frame), notes=conformer.notes)


def conform_request(
    frame: pl.DataFrame, header_units: dict[str, str], schema: Schema, *, targets: bool
) -> pl.DataFrame:
    """Like `conform_table`, for the strings of a CSV body: convert each column whose header states
    another unit than in training, and fill the gaps of a log."""
    by_name = {each.name: each for each in [*schema.get_columns(targets), *schema.raw_columns]}
    features = [feature for feature in by_name.values() if feature.name in frame]
    columns = [
        Column(name=each.name, type=each.type, unit=header_units.get(each.name), missing=0)
        for each in features
    ]
    pairs = list(zip(columns, features, strict=True))
    has_gaps = any(f.spelling.forward_fill and frame[f.name].null_count() for f in features)
    if not (has_gaps or any(_needs_conversion(*pair) for pair in pairs)):
        return frame
    coerced = coerce_to_schema(frame, [_use_header_unit(*pair) for pair in pairs]).frame
    # The model does not read the clock, which shows that the rows are a log and where it restarts.
    for series in frame.drop(coerced.columns).select(pl.all().cast(pl.Float64, strict=False)):
        column = Column(name=series.name, type="number", missing=0)
        if is_time_column(column) and series.is_finite().all():
            coerced, columns = coerced.with_columns(series), [*columns, column]
    return conform_table(Table(coerced, columns), schema).frame


def _use_header_unit(column: Column, feature: Feature) -> Feature:
    """Otherwise a cell that repeats the header's unit would be converted twice."""
    if not _needs_conversion(column, feature):
        return feature
    spelling = feature.spelling.model_copy(update={"unit": column.unit})
    return feature.model_copy(update={"spelling": spelling})


class TableConformer:
    """Converts units and centuries, and fills a log's gaps, in consecutive chunks of a table."""

    def __init__(self, columns: list[Column], schema: Schema) -> None:
        self._columns, self._pairs = columns, _pair_columns(columns, schema)
        self._channels = [
            column.name
            for column, feature in self._pairs
            # A window or sequence is filled when its rows are sorted.
            if feature.spelling.forward_fill and not (schema.window or schema.sequence)
        ]
        self._clock: str | None = None
        self._previous_row: pl.DataFrame | None = None
        self.notes = [
            f"'{column.name}' was converted from {column.unit} to {feature.unit}."
            for column, feature in self._pairs
            if _needs_conversion(column, feature)
        ]

    def conform_chunk(self, frame: pl.DataFrame) -> pl.DataFrame:
        frame = frame.with_columns(
            _conform_series(frame[column.name], column, feature) for column, feature in self._pairs
        )
        if self._channels and self._previous_row is None:
            self._detect_log(Table(frame, self._columns))
        if not self._channels:
            return frame
        rows = frame if self._previous_row is None else pl.concat([self._previous_row, frame])
        offsets = find_run_offsets(rows, self._clock)
        rows = fill_gaps(rows, self._channels, np.arange(rows.height), offsets)
        self._previous_row = rows.tail(1)
        return rows.tail(frame.height)

    def _detect_log(self, table: Table) -> None:
        if (clock := find_clock(table)) is not None:
            self._clock = clock.name
        elif not has_persistent_rows(table):
            self._channels = []


def find_type_overrides(
    columns: list[Column], training_columns: Sequence[Column | Feature]
) -> dict[str, ColumnType]:
    """Return the training types of the columns whose cells must be read again to get them: as a
    date, Mar-14 no longer matches a category."""
    types = {column.name: column.type for column in training_columns}
    return {
        column.name: types[column.name]
        for column in columns
        if types.get(column.name) in {"number", "category"} - {column.type}
        and (column.type == "date" or not column.spelling.has_plain_numbers)
    }


def _pair_columns(columns: list[Column], schema: Schema) -> list[tuple[Column, Feature]]:
    features = {feature.name: feature for feature in [*schema.written, *schema.raw_columns]}
    return [(column, features[column.name]) for column in columns if column.name in features]


def _get_unit(column: Column | Feature) -> str:
    return column.unit or column.spelling.unit


def _needs_conversion(column: Column, feature: Feature) -> bool:
    old, new = units.find_unit(_get_unit(column)), units.find_unit(_get_unit(feature))
    return old is not None and new is not None and old != new


def _conform_series(series: pl.Series, column: Column, feature: Feature) -> pl.Series:
    if column.type == feature.type == "date" and column.spelling.short_years:
        return move_to_century(series, feature.spelling.first_year or POSIX_FIRST_YEAR)
    if not column.type == feature.type == "number":
        return series
    series = mask_missing_codes(series, feature.spelling.missing_codes)
    currencies = [each.spelling.currency for each in (column, feature) if each.spelling.currency]
    if not units.are_same_currency(currencies):
        raise _build_unit_error(column.name, *currencies)
    is_fraction = not feature.spelling.percent and feature.high is not None and feature.high <= 1
    if column.spelling.percent and is_fraction and (series > 1).any():
        raise _build_unit_error(column.name, "percent", "fractions")
    if not _needs_conversion(column, feature):
        return series
    converted = units.convert_values(series, _get_unit(column), _get_unit(feature))
    if converted is None:
        raise _build_unit_error(column.name, _get_unit(column), _get_unit(feature))
    return converted


def _build_unit_error(name: str, actual: str, expected: str) -> InvalidInput:
    detail = f"Column '{name}' is in {actual}, but the model was trained on {expected}. Convert it."
    return InvalidInput("mixed_units", detail)

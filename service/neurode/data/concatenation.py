"""Joining several logs, whose columns may differ in order, type, unit and presence."""

from collections import defaultdict

import polars as pl

from neurode.data.coercion import coerce_to_schema, describe_column
from neurode.data.conforming import conform_table
from neurode.data.schema import Feature, Schema
from neurode.data.table import LOG_COLUMN, Column, Table
from neurode.errors import InvalidInput


def merge_columns(parts: list[tuple[list[Column], int]]) -> list[Column]:
    """`parts` holds each log's columns and row count. A column takes the unit and format of the
    first log that has values for it, and is a category if the logs disagree on its type."""
    variants: dict[str, list[tuple[Column, int]]] = defaultdict(list)
    for columns, row_count in parts:
        for column in columns:
            variants[column.name].append((column, row_count - column.missing))
    if LOG_COLUMN in variants:
        detail = f"A list of datasets adds the column '{LOG_COLUMN}', which one already has."
        raise InvalidInput("repeated_column", f"{detail} Rename it.")
    total, merged = sum(row_count for _, row_count in parts), []
    for name, pairs in variants.items():
        columns = [column for column, value_count in pairs if value_count] or [pairs[0][0]]
        types = {column.type for column in columns}
        if "image" in types and len(types) > 1:
            raise InvalidInput("wrong_column_type", f"'{name}' holds images in only some datasets.")
        column = columns[0] if len(types) == 1 else Column(name=name, type="category", missing=0)
        totals = {
            "logged": all(each.logged for each in columns),
            "missing": total - sum(value_count for _, value_count in pairs),
            "distinct": max(each.distinct or 0 for each in columns),
        }
        merged.append(column.model_copy(update=totals))
    is_logged = any(columns[0].logged for columns, _ in parts)
    ids = Column(name=LOG_COLUMN, type="category", missing=0, distinct=len(parts), logged=is_logged)
    return [*merged, ids]


def concatenate_logs(tables: dict[str, Table]) -> Table:
    """`tables` are by dataset id. A column that a log lacks is missing in its rows."""
    columns = merge_columns([(table.columns, table.frame.height) for table in tables.values()])
    frames, notes = [], []
    for dataset_id, table in tables.items():
        try:
            frame, unit_notes = _convert_columns(table, columns)
        except InvalidInput as error:
            detail = f"In dataset '{dataset_id}': {error.detail}"
            raise InvalidInput(error.code, detail, error.cells) from None
        frames.append(frame.with_columns(pl.lit(dataset_id).alias(LOG_COLUMN)))
        notes += [f"In dataset '{dataset_id}', {note}" for note in unit_notes]
        if absent := [each.name for each in columns[:-1] if each.name not in frame]:
            names = ", ".join(f"'{name}'" for name in absent[:12]) + " and more" * (
                len(absent) > 12
            )
            notes.append(f"Dataset '{dataset_id}' has no values for {names}.")
    frame = pl.concat(frames, how="diagonal_relaxed", rechunk=True)
    empty = [each for each in columns if each.name not in frame]
    frame = frame.with_columns(pl.lit(None, pl.String).alias(each.name) for each in empty)
    frame = frame.with_columns(coerce_to_schema(frame, list(map(_to_feature, empty))).frame)
    described = [
        describe_column(frame[each.name], each).model_copy(update={"logged": each.logged})
        for each in columns
    ]
    return Table(frame[[each.name for each in columns]], described, notes)


def _convert_columns(table: Table, merged: list[Column]) -> tuple[pl.DataFrame, list[str]]:
    """Return the columns of `table` that have values, in the units and types of `merged`."""
    own = {each.name: each for each in table.columns if table.frame[each.name].count()}
    features = [_to_feature(each) for each in merged if each.name in own]
    numbers = [feature for feature in features if feature.type == "number"]
    table = conform_table(table, Schema(features=numbers, task="unsupervised"))
    retyped = [each for each in features if each.type == "category" != own[each.name].type]
    frame = table.frame.with_columns(coerce_to_schema(table.frame, retyped).frame)
    return frame[list(own)], table.notes


def _to_feature(column: Column) -> Feature:
    return Feature(
        name=column.name,
        type="category" if column.type == "text" else column.type,
        unit=column.unit,
        spelling=column.spelling,
    )

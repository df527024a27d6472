"""The weight and audit columns of a dataset from the log. Retraining inherits those roles."""

from dataclasses import replace
from typing import Any

import polars as pl

from neurode.data.coercion import describe_column
from neurode.data.parsing.cells import read_dates, read_numbers
from neurode.data.prepare.program import ExpressionGraph
from neurode.data.table import Column, Table
from neurode.monitoring.logged_scores import build_audit_series
from neurode.store.versions import Version


def add_weight_column(logged: Table, base: Table | None, served: Version) -> Table:
    """Logged cases are not a sample, so they have equal weights: that of the rows of `base` that
    were sampled at the highest rate, or 1."""
    name, prepare = served.spec.get("weight"), served.input_schema.prepare
    if name is None or name in logged.frame:
        return logged
    weight = 1
    if base is not None and not (prepare and name in prepare.derive):
        if name not in base.frame or base.get_column(name).type != "number":
            return logged
        weights = base.frame[name]
        weight = next(iter(weights.filter(weights > 0).bottom_k(1)), weight)
    series = pl.repeat(weight, logged.frame.height, eager=True).alias(name)
    logged = _set_column(logged, series, Column(name=name, type="number", missing=0))
    note = f"Logged cases are not a sample, so each has a '{name}' of {weight:g}."
    return replace(logged, notes=[*logged.notes, note])


def add_audit_columns(
    logged: Table, base: Table | None, served: Version, audits: list[dict[str, Any]]
) -> Table:
    """`audits` has each row's logged values. Only those that `served` was audited by are added,
    as retraining would take any other for a feature."""
    names, prepare = served.spec["audit"], served.input_schema.prepare
    if prepare is not None:
        sources = ExpressionGraph(prepare).list_sources(names)
        names = [name for name in [*names, *sources] if name not in prepare.derive]
    for name in names:
        series = build_audit_series(name, [audit.get(name) for audit in audits])
        if not series.count() or (name in logged.frame and logged.frame[name].count()):
            continue
        column = Column(name=name, type="category", missing=0)
        if base is not None and name in base.frame:
            column, series = base.get_column(name), series.cast(pl.String)
            if column.type == "number":
                series = read_numbers(series, column.spelling).values
            elif column.type == "date":
                series = read_dates(series, column.spelling)
        elif series.dtype.is_numeric():
            column = column.model_copy(update={"type": "number"})
        logged = _set_column(logged, series.alias(name), column)
    return logged


def _set_column(table: Table, series: pl.Series, column: Column) -> Table:
    columns = {each.name: each for each in table.columns}
    columns[column.name] = describe_column(series, column)
    return replace(table, frame=table.frame.with_columns(series), columns=list(columns.values()))

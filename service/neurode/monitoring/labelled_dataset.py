"""A dataset for retraining, from the labelled entries of the prediction log."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

import msgspec
import polars as pl

from neurode.data.coercion import coerce_to_schema, describe_column
from neurode.data.conforming import conform_table
from neurode.data.parsing.text import quote_values
from neurode.data.row_decoder import build_series
from neurode.data.schema import Feature, Schema
from neurode.data.table import Column, Table
from neurode.errors import InvalidInput
from neurode.monitoring.logged_scores import expand_target
from neurode.monitoring.prepared_rows import align_like_log, list_dataset_columns, mark_as_logged
from neurode.monitoring.role_columns import add_audit_columns, add_weight_column
from neurode.registry.serving import find_served_version
from neurode.store import datasets, models, prediction_log, versions
from neurode.store.database import Database
from neurode.store.datasets import Dataset
from neurode.store.prediction_log import EntryFilter, LogEntry
from neurode.store.versions import Version
from neurode.training.event_dates import find_event_dates


def create_labelled_dataset(
    database: Database, selection: EntryFilter, after: str | None
) -> Dataset:
    """`after` is the id of a dataset to prepend, such as the model's training data."""
    table, features, times, audits = _build_table(database, replace(selection, labelled=True))
    with database.read() as connection:
        served = find_served_version(connection, selection.model)
        record = None if after is None else datasets.get_dataset(connection, after)
    base = None if record is None else datasets.load_table(database, record)
    if base is not None and served is not None:
        base = align_like_log(base, served.input_schema)
    if (name := _find_time_column(served, base)) and name not in table.frame:
        table = _add_time_column(table, name, times, base)
    if served is not None:
        table = add_weight_column(add_audit_columns(table, base, served, audits), base, served)
    if base is not None:
        table = _concatenate_tables(base, table, features)
    if served is not None and served.input_schema.prepare is not None:
        table = mark_as_logged(table)
    staged = datasets.stage_dataset(database, f"{selection.model}-outcomes", table)
    with database.write() as connection:
        return staged.commit(connection)


def _find_time_column(served: Version | None, base: Table | None) -> str | None:
    """Return the column that retraining will order the rows by, if any."""
    split = served.spec["split"] if served else None
    if split is None and base is not None:
        dates = base.frame.select(pl.selectors.temporal())
        return next(iter(find_event_dates(dates)), None)
    name: str | None = split["column"] if split and split["by"] == "time" else None
    return name if base is None or name in base.frame.columns else None


def _add_time_column(logged: Table, name: str, times: pl.Series, base: Table | None) -> Table:
    """The log holds only a model's inputs, so derive values that follow those of `base`."""
    column, values = Column(name=name, type="date", missing=0), times
    origin = "the times at which they were logged"
    if base is not None:
        column, last = base.get_column(name), base.frame[name].drop_nulls().top_k(1)
        if column.type not in ("number", "date") or last.is_empty():
            return logged
        if column.type == "number":
            values = pl.int_range(1, len(times) + 1, eager=True) + last.item()
            origin = "consecutive numbers after the last one, in the order of logging"
        else:
            # Shifting, unlike clipping, keeps the order.
            start = last.cast(times.dtype).item()
            values = times + max(start - times[0] + timedelta(seconds=1), timedelta(0))
    note = f"The log does not hold '{name}', which orders the rows, so its rows have {origin}."
    frame = logged.frame.with_columns(values.alias(name))
    return Table(frame, [*logged.columns, column], [*logged.notes, note])


def _build_table(
    database: Database, selection: EntryFilter
) -> tuple[Table, list[Feature], pl.Series, list[dict[str, Any]]]:
    """Rows are oldest first. The columns of the newest entry's version come first. Also return the
    time at which each row was logged, and its audit values."""
    audits = []
    schemas: dict[int, Schema] = {}
    columns: dict[str, Feature] = {}
    frames, times, row_hashes, duplicates = [], [], set[int](), 0
    min_width = math.inf
    for cases in _iterate_cases(database, selection):
        rows = []
        for entry, shadow in cases:
            for number in [each.version for each in (entry, shadow) if each]:
                if number not in schemas:
                    schemas[number] = _load_schema(database, selection.model, number)
                    for column in list_dataset_columns(schemas[number]):
                        columns.setdefault(column.name, column)
            row = entry.inputs | expand_target(schemas[entry.version], entry.target)
            # Duplicates would leak across the next version's train/test split.
            row_hash = hash((entry.reference or entry.id, msgspec.json.encode(row, order="sorted")))
            duplicates += row_hash in row_hashes
            if row_hash not in row_hashes:
                row_hashes.add(row_hash)
                rows.append(shadow.inputs | row if shadow else row)
                audits.append(entry.audit or {})
                times.append(entry.created_at.replace(tzinfo=None))
        if rows:
            min_width = min(min_width, *map(len, rows))
            series = [
                build_series(
                    name, [row.get(name) for row in rows], is_number=column.type == "number"
                )
                for name, column in columns.items()
            ]
            frames.append(coerce_to_schema(pl.DataFrame(series), list(columns.values())).frame)
    if not frames:
        detail = "None of the selected predictions has a label. POST /labels first."
        raise InvalidInput("no_rows", detail)
    frame = pl.concat(frames, how="diagonal_relaxed", rechunk=True).reverse()
    notes = []
    if duplicates:
        notes.append(f"{duplicates:,} entries with a duplicate reference and row were omitted.")
    if min_width < len(columns):
        notes.append("A column is missing in the rows of versions that did not read it.")
    features = list(columns.values())
    described = [describe_column(frame[feature.name], feature) for feature in features]
    # Entries of one request share a time, and a split by time never separates equal times.
    offsets = pl.int_range(len(times), eager=True).cast(pl.Duration("us"))
    return Table(frame, described, notes), features, pl.Series(times[::-1]) + offsets, audits[::-1]


def _iterate_cases(
    database: Database, selection: EntryFilter
) -> Iterator[list[tuple[LogEntry, LogEntry | None]]]:
    """Yield batches of entries, newest first, each with its shadow entry if it has one. A shadow
    entry stands alone only when `selection` names its version."""
    shadows: dict[str, LogEntry] = {}
    for entries in prediction_log.iterate_batches(database, replace(selection, failed=False)):
        if selection.version is None:
            # A shadow entry is newer than its served entry, so it is read first.
            shadows |= {entry.shadow_of: entry for entry in entries if entry.shadow_of}
            entries = [entry for entry in entries if entry.shadow_of is None]
        yield [(entry, shadows.pop(entry.id, None)) for entry in entries]


def _concatenate_tables(base: Table, logged: Table, features: list[Feature]) -> Table:
    base = conform_table(base, Schema(features=features, task="unsupervised"))
    coerced = base.frame.with_columns(coerce_to_schema(base.frame, features).frame)
    frame = pl.concat([coerced, logged.frame], how="diagonal_relaxed", rechunk=True)
    columns: dict[str, Column | Feature] = {c.name: c for c in [*logged.columns, *base.columns]}
    columns |= {feature.name: feature for feature in features}
    notes = logged.notes + base.notes
    if unlogged := [name for name in frame.columns if name not in logged.frame]:
        notes.append(
            f"The log does not hold {quote_values(unlogged)}, so its rows have no value there."
        )
    return Table(frame, [describe_column(each, columns[each.name]) for each in frame], notes)


def _load_schema(database: Database, name: str, number: int) -> Schema:
    with database.read() as connection:
        model = models.get_model(connection, name)
        return versions.get_version(connection, model, number).input_schema

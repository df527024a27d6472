"""Logged predictions and their labels. Adding or changing entries requires the model's lock.

A *shadow entry* has the time, reference and label of its *served entry*, and is erased with it.
"""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import batched
from typing import Any
from uuid import uuid7

import sqlalchemy as sa
from pydantic import Field

from neurode.errors import NotFound
from neurode.store import blobs
from neurode.store.database import Connection, Database, request_purge
from neurode.store.pagination import Page, Paging, Record, read_page
from neurode.store.tables import get_utc_now, models, predictions

Target = str | float | dict[str, float | None]

_IS_LABELLED = predictions.c.labelled_at.is_not(None)
_IS_SHADOW = predictions.c.shadow_of.is_not(None)
_IS_FAILED = predictions.c.error.is_not(None)
_INSERT = predictions.insert()
_UPDATE = predictions.update().where(predictions.c.serial == sa.bindparam("entry"))
_UPDATE_SHADOW = predictions.update().where(predictions.c.shadow_of == sa.bindparam("entry"))
_BATCH_SIZE = 2000  # keeps each transaction short
_SWEEP_SECONDS = 0.25


class LogEntry(Record):
    id: str
    reference: str | None
    """The caller's own name for the case, from the row's `reference_column`."""
    version: int
    revision: int
    inputs: dict[str, Any]
    """The columns that the model read."""
    answer: dict[str, Any]
    """The prediction as it was returned, and for two classes its `reasons`."""
    audit: dict[str, Any] | None
    """The values of the model's `audit_columns`."""
    shadow_of: str | None
    """In a shadow version's entry, which was never served: the id of the entry that was."""
    error: dict[str, str] | None
    """The `code` and `detail` of a shadow version's failure. `inputs` and `answer` are empty."""
    target: Target | None
    """The outcome, once it is known."""
    labelled_at: datetime | None
    learned: bool
    """Whether the outcome has taught the live copy."""
    created_at: datetime
    serial: int = Field(exclude=True)
    is_bulk: bool = Field(exclude=True)
    snapshot: str | None = Field(exclude=True)


@dataclass(frozen=True)
class EntryFilter:
    """The entries of one model that match every filter that is not None."""

    model: str
    reference: str | None = None
    version: int | None = None
    since: datetime | None = None
    before: datetime | None = None
    labelled: bool | None = None
    shadow: bool | None = None
    failed: bool | None = None

    def build_condition(self) -> sa.ColumnElement[bool]:
        equal = {name: getattr(self, name) for name in ("model", "reference", "version")}
        parts = [predictions.c[name] == value for name, value in equal.items() if value is not None]
        if self.since is not None:
            parts.append(predictions.c.created_at >= self.since)
        if self.before is not None:
            parts.append(predictions.c.created_at < self.before)
        flags = (self.labelled, _IS_LABELLED), (self.shadow, _IS_SHADOW), (self.failed, _IS_FAILED)
        parts += [test if flag else ~test for flag, test in flags if flag is not None]
        return sa.and_(*parts)


def generate_entry_id() -> str:
    """Ids ascend with time, so that a commit writes one page of their index. They end in random
    hexadecimal digits."""
    return uuid7().hex


def add_entries(connection: Connection, entries: list[dict[str, Any]]) -> None:
    if entries:
        connection.execute(_INSERT, entries)


def get_entry(connection: Connection, model: str, entry: str) -> LogEntry:
    result = find_by_ids(connection, model, [entry])
    if not result:
        raise NotFound(
            "prediction_not_found",
            f"Model '{model}' has no such logged prediction. It may have been erased, or have "
            "passed 'retention_days'.",
        )
    return result[0]


def list_entries(connection: Connection, selection: EntryFilter, paging: Paging) -> Page[LogEntry]:
    # Serials first: they can be sorted from an index, without reading every entry that matches.
    serial = predictions.c.serial
    serials = sa.select(serial).where(selection.build_condition())
    if paging.cursor is not None:
        serials = serials.where(serial < paging.cursor)
    is_on_page = serial.in_(serials.order_by(serial.desc()).limit(paging.limit + 1))
    return read_page(connection, predictions.select().where(is_on_page), serial, paging, LogEntry)


def iterate_batches(database: Database, selection: EntryFilter) -> Iterator[list[LogEntry]]:
    """In batches, newest first."""
    cursor = None
    while True:
        with database.read() as connection:
            result = list_entries(connection, selection, Paging(_BATCH_SIZE, cursor))
        yield result.items
        if result.next is None:
            return
        cursor = int(result.next)


def find_by_ids(connection: Connection, model: str, ids: Collection[str]) -> list[LogEntry]:
    # Given the model too, SQLite would choose its index and read all of that model's entries.
    rows = connection.execute(predictions.select().where(predictions.c.id.in_(ids)))
    return [LogEntry.model_validate(row) for row in rows if row.model == model]


def find_newest_by_references(
    connection: Connection, model: str, references: Collection[str]
) -> list[LogEntry]:
    """For each reference, every version's newest served entry. Oldest first."""
    # Not grouped in SQL, for which SQLite would choose the index of versions and read all of it.
    serial, reference = predictions.c.serial, predictions.c.reference
    candidates = sa.select(serial, reference, predictions.c.version).filter_by(model=model)
    result = connection.execute(candidates.where(reference.in_(references), ~_IS_SHADOW)).all()
    newest = {(row.reference, row.version): row.serial for row in sorted(result)}
    entries = []
    for part in batched(sorted(newest.values()), _BATCH_SIZE, strict=False):
        rows = connection.execute(predictions.select().where(serial.in_(part)).order_by(serial))
        entries += [LogEntry.model_validate(row) for row in rows]
    return entries


def find_learned(
    connection: Connection, model: str, references: Collection[str]
) -> dict[str, list[tuple[int, Target]]]:
    """By reference, the serial and target of its learned entries, oldest first."""
    serial, reference = predictions.c.serial, predictions.c.reference
    query = sa.select(serial, reference, predictions.c.target).filter_by(model=model, learned=True)
    learned: dict[str, list[tuple[int, Target]]] = {}
    for row in sorted(connection.execute(query.where(reference.in_(references))).all()):
        learned.setdefault(row.reference, []).append((row.serial, row.target))
    return learned


def find_shadow_inputs(
    connection: Connection, entry_ids: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Return the inputs of these served entries' shadow entries, by served entry's id."""
    query = sa.select(predictions.c.shadow_of, predictions.c.inputs)
    return dict(connection.execute(query.where(predictions.c.shadow_of.in_(entry_ids))).all())


def find_serials(connection: Connection, serials: list[int]) -> list[int]:
    """Those of `serials` that still exist."""
    serial = predictions.c.serial
    parts = batched(serials, _BATCH_SIZE, strict=False)
    queries = (sa.select(serial).where(serial.in_(part)) for part in parts)
    return [each for query in queries for each in connection.scalars(query)]


def set_labels(connection: Connection, labels: list[tuple[LogEntry, Target]]) -> None:
    """Label served entries and their shadow entries."""
    if labels:
        values = {"labelled_at": get_utc_now(), "learned": False}
        for update, key in ((_UPDATE, "serial"), (_UPDATE_SHADOW, "id")):
            rows = [{"entry": getattr(entry, key), "target": target} for entry, target in labels]
            connection.execute(update.values(values), rows)


def set_answers(connection: Connection, answers: dict[int, dict[str, Any]]) -> None:
    """`answers` are by serial."""
    rows = [{"entry": serial, "answer": answer} for serial, answer in answers.items()]
    connection.execute(_UPDATE, rows)


def mark_learned(connection: Connection, serials: list[int]) -> None:
    if serials:
        connection.execute(_UPDATE.values(learned=True), [{"entry": each} for each in serials])


def count_entries(connection: Connection, selection: EntryFilter) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(selection.build_condition())) or 0


def delete_entries(
    connection: Connection, serials: Collection[int], *, rewrite: bool = True
) -> int:
    """Also deletes the other entry of each one's pair, and counts both."""
    request_purge(connection, rewrite=rewrite)
    columns = predictions.c
    is_selected = columns.serial.in_(serials)
    is_owner = models.c.name.in_(sa.select(columns.model).where(is_selected))
    connection.execute(sa.select(models.c.name).where(is_owner).with_for_update(key_share=True))
    served_id = sa.func.coalesce(columns.shadow_of, columns.id)
    served_ids = connection.scalars(sa.select(served_id).where(is_selected)).all()
    deletion = predictions.delete().where(
        columns.id.in_(served_ids) | columns.shadow_of.in_(served_ids)
    )
    returned = columns.model, columns.labelled_at, columns.snapshot
    deleted = connection.execute(deletion.returning(*returned)).all()
    has_labels = models.c.name.in_({row.model for row in deleted if row.labelled_at})
    connection.execute(models.update().where(has_labels).values(has_erased_labels=True))
    for snapshot in {row.snapshot for row in deleted if row.snapshot}:
        if not connection.scalar(sa.select(sa.exists().where(columns.snapshot == snapshot))):
            blobs.discard_blobs(connection, snapshot)
    return len(deleted)


def erase_entries(
    database: Database, selection: EntryFilter, *, rewrite: bool = True
) -> Iterator[int]:
    """Commits one batch at a time, and yields the size of each."""
    part = sa.select(predictions.c.serial).where(selection.build_condition()).limit(_BATCH_SIZE)
    while True:
        with database.read() as connection:
            serials = connection.scalars(part).all()
        if not serials:
            return
        with database.write() as connection:
            deleted = delete_entries(connection, serials, rewrite=rewrite)
        yield deleted


def delete_expired(database: Database) -> None:
    """Erase entries older than `retention_days`. A backlog is left for later calls."""
    query = sa.select(models.c.name, models.c.retention_days)
    with database.read() as connection:
        limited = connection.execute(query.where(models.c.retention_days.is_not(None))).all()
    deadline = time.monotonic() + _SWEEP_SECONDS
    for name, days in limited:
        expired = EntryFilter(name, before=get_utc_now() - timedelta(days))
        # Entries expire continuously, and a rewrite for each would keep blocking writers.
        for _ in erase_entries(database, expired, rewrite=False):
            if time.monotonic() > deadline:
                break

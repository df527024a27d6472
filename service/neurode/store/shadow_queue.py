"""The shadow entries that are due. A served entry's own transaction enqueues its row, and one
transaction replaces that row by the shadow entry, so none is lost or duplicated."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from neurode.store import prediction_log
from neurode.store.database import Connection, Database
from neurode.store.tables import predictions, shadow_queue

_INSERT = shadow_queue.insert()
_BACKLOG = sa.select(shadow_queue.c.model, shadow_queue.c.version, sa.func.count()).group_by(
    shadow_queue.c.model, shadow_queue.c.version
)
_INHERITED = ("model", "reference", "audit", "target", "labelled_at", "created_at")


class QueuedRow(NamedTuple):
    entry: str
    """The served entry's id."""
    served_version: int
    row: bytes
    error: dict[str, str] | None


def enqueue_rows(connection: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(_INSERT, rows)


def read_backlog(database: Database) -> dict[tuple[str, int], int]:
    """Return the number of queued rows by model and shadow version."""
    rows = database.execute_poll_query(_BACKLOG)
    return {(name, version): row_count for name, version, row_count in rows}


def count_rows(connection: Connection, name: str, version: int) -> int:
    query = sa.select(sa.func.count()).select_from(shadow_queue)
    return connection.scalar(query.filter_by(model=name, version=version)) or 0


def read_oldest(connection: Connection, name: str, version: int, limit: int) -> list[QueuedRow]:
    queue = shadow_queue.c
    query = sa.select(queue.entry, predictions.c.version, queue.row, queue.error).join(predictions)
    query = query.where(queue.model == name, queue.version == version)
    return [
        QueuedRow(*row) for row in connection.execute(query.order_by(queue.serial).limit(limit))
    ]


def find_rows(connection: Connection, entry_ids: Collection[str]) -> dict[str, bytes]:
    """Return the queued rows of these served entries, by id."""
    query = sa.select(shadow_queue.c.entry, shadow_queue.c.row)
    return dict(connection.execute(query.where(shadow_queue.c.entry.in_(entry_ids))).all())


def complete_rows(connection: Connection, version: int, results: dict[str, dict[str, Any]]) -> None:
    """Add a shadow entry for each served entry in `results` that is still queued. It requires
    the model's lock, so that no label or erasure falls between the two entries."""
    deletion = shadow_queue.delete().where(shadow_queue.c.entry.in_(results))
    claimed = connection.scalars(deletion.returning(shadow_queue.c.entry)).all()
    served = sa.select(predictions.c.id.label("shadow_of"), *predictions.c[_INHERITED])
    served = served.where(predictions.c.id.in_(claimed)).order_by(predictions.c.serial)
    entries = [
        {"id": prediction_log.generate_entry_id(), "version": version, "revision": 0}
        | {**row, **results[row["shadow_of"]]}
        for row in connection.execute(served).mappings()
    ]
    prediction_log.add_entries(connection, entries)

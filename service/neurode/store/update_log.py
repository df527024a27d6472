"""The ordered log of the online updates since a model's last checkpoint."""

import sqlalchemy as sa

from neurode.store import blobs
from neurode.store.database import Connection
from neurode.store.models import ModelRecord
from neurode.store.tables import models, updates

_INSERT = updates.insert()
_ADVANCE = (
    models.update()
    .where(models.c.name == sa.bindparam("model"))
    .where(models.c.changes == sa.bindparam("expected_changes"))
    .values(changes=models.c.changes + 1, revision=sa.bindparam("new_revision"))
)


def advance_revision(connection: Connection, model: ModelRecord, revision: int) -> bool:
    """Compare-and-swap on the model's row. Returns False if `model` is stale."""
    values = {"model": model.name, "expected_changes": model.changes, "new_revision": revision}
    return bool(connection.execute(_ADVANCE, values).rowcount)


def append_entries(connection: Connection, name: str, entries: list[tuple[int, bytes]]) -> None:
    """Each entry is the revision after an update, and the packed update."""
    rows = [{"model": name, "revision": revision, "data": data} for revision, data in entries]
    connection.execute(_INSERT, rows)


def read_entries(connection: Connection, name: str, after_revision: int) -> list[bytes]:
    query = sa.select(updates.c.data).filter_by(model=name).order_by(updates.c.revision)
    return list(connection.scalars(query.where(updates.c.revision > after_revision)))


def replace_with_checkpoint(
    connection: Connection, model: ModelRecord, revision: int, checkpoint: str
) -> None:
    covered = updates.delete().filter_by(model=model.name).where(updates.c.revision <= revision)
    connection.execute(covered)
    blobs.discard_blobs(connection, model.checkpoint)
    connection.execute(models.update().filter_by(name=model.name).values(checkpoint=checkpoint))

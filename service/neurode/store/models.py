"""Models. Every change to a model or to its versions first locks its row."""

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import lru_cache

import sqlalchemy as sa
from pydantic import Field

from neurode.errors import NotFound
from neurode.learning.tracking import TrackingMode
from neurode.store import blobs, tables
from neurode.store.database import Connection, Database, Select, insert_if_absent, request_purge
from neurode.store.pagination import Page, Paging, Record, read_page
from neurode.store.tables import aliases, get_utc_now, models, predictions, updates, versions

_NOT_DELETED = models.select().where(~models.c.deleted)
_BY_NAME = _NOT_DELETED.where(models.c.name == sa.bindparam("name"))
_LOCK = _BY_NAME.with_only_columns(models.c.changes).with_for_update(key_share=True)


class ModelRecord(Record):
    name: str
    newest: int | None
    """The newest version, whose live copy is `latest`."""
    revision: int
    """The number of rows that the live copy has acknowledged."""
    aliases: dict[str, int] = {}
    log_predictions: bool
    retention_days: float | None
    reference_column: str
    audit_columns: list[str]
    shadow: int | str | None
    """The version or alias that also scores each logged request."""
    tracking: TrackingMode
    created_at: datetime
    last_number: int = Field(exclude=True)
    changes: int = Field(exclude=True)
    generation: int = Field(exclude=True)
    checkpoint: str | None = Field(exclude=True)

    def resolve_shadow(self) -> int | None:
        """Return the shadow version's number."""
        return (
            None if self.shadow is None else self.aliases.get(str(self.shadow)) or int(self.shadow)
        )


def find_model(connection: Connection, name: str, *, lock: bool = False) -> ModelRecord | None:
    query = _BY_NAME.with_for_update(key_share=True) if lock else _BY_NAME
    row = connection.execute(query, {"name": name}).first()
    return None if row is None else _with_aliases(connection, ModelRecord.model_validate(row))


def get_model(connection: Connection, name: str, *, lock: bool = False) -> ModelRecord:
    record = find_model(connection, name, lock=lock)
    if record is None:
        detail = f"There is no model '{name}'. A job creates one; GET /v1/models lists them."
        raise NotFound("model_not_found", detail)
    return record


def lock_model(connection: Connection, name: str) -> int | None:
    """Return `changes`, or None if there is no such model. It costs far less than `get_model`."""
    changes: int | None = connection.scalar(_LOCK, {"name": name})
    return changes


def _with_aliases(connection: Connection, model: ModelRecord) -> ModelRecord:
    query = sa.select(aliases.c.alias, aliases.c.version).filter_by(model=model.name)
    return model.model_copy(update={"aliases": dict(connection.execute(query).all())})


def list_models(
    connection: Connection, paging: Paging, names: Collection[str] | None
) -> Page[ModelRecord]:
    query = _NOT_DELETED if names is None else _NOT_DELETED.where(models.c.name.in_(names))
    page = read_page(connection, query, models.c.serial, paging, ModelRecord)
    return Page(items=[_with_aliases(connection, model) for model in page.items], next=page.next)


def create_if_absent(connection: Connection, name: str) -> None:
    if not insert_if_absent(connection, models, name=name):
        undelete = models.update().filter_by(name=name, deleted=True)
        connection.execute(undelete.values(deleted=False, created_at=get_utc_now()))


def update_model(connection: Connection, name: str, **values: object) -> None:
    """Also increments `changes`, which invalidates other processes' caches."""
    update = models.update().filter_by(name=name)
    connection.execute(update.values(changes=models.c.changes + 1, **values))


def read_change_counts(database: Database, names: Iterable[str]) -> dict[str, int]:
    return dict(database.execute_poll_query(_build_change_count_query(frozenset(names))))


def is_unchanged(connection: Connection, model: ModelRecord) -> bool:
    query = sa.select(models.c.changes).filter_by(name=model.name)
    return bool(connection.scalar(query) == model.changes)


@lru_cache(maxsize=1)
def _build_change_count_query(names: frozenset[str]) -> Select:
    return sa.select(models.c.name, models.c.changes).where(models.c.name.in_(names))


def reset_online_model(connection: Connection, model: ModelRecord, **values: object) -> None:
    connection.execute(updates.delete().filter_by(model=model.name))
    blobs.discard_blobs(connection, model.checkpoint)
    request_purge(connection)
    initial = {"generation": models.c.generation + 1, "revision": 0, "checkpoint": None}
    update_model(connection, model.name, **initial, **values)


def list_with_erased_labels(connection: Connection) -> list[str]:
    query = sa.select(models.c.name).filter_by(has_erased_labels=True, deleted=False)
    return list(connection.scalars(query))


def has_logged_predictions(connection: Connection, name: str, version: int | None) -> bool:
    query = sa.select(predictions.c.serial).filter_by(model=name).limit(1)
    if version is not None:
        query = query.filter_by(version=version)
    return connection.scalar(query) is not None


def delete_model(connection: Connection, model: ModelRecord) -> None:
    stored = connection.scalars(sa.select(versions.c.blob).filter_by(model=model.name))
    blobs.discard_blobs(connection, *stored)
    for table in (tables.alias_moves, tables.version_notes, tables.traffic, versions):
        connection.execute(table.delete().filter_by(model=model.name))
    defaults = {"log_predictions": False, "retention_days": None, "reference_column": "reference"}
    cleared: dict[str, object] = {"newest": None, "shadow": None, "audit_columns": []}
    reset_online_model(connection, model, deleted=True, tracking="auto", **cleared, **defaults)
    request_purge(connection, rewrite=True)

"""API keys. Only a digest of each secret is stored."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import Field

from neurode.errors import NotFound
from neurode.store.database import Connection, Database
from neurode.store.pagination import Page, Paging, Record, read_page
from neurode.store.tables import generate_id, keys

Scope = Literal["predict", "learn", "read", "admin"]

_FINGERPRINT = sa.select(sa.func.count(), sa.func.max(keys.c.serial))


class Key(Record):
    id: str
    name: str
    scopes: list[Scope]
    models: list[str] | None
    """The only models that it may access; null for all."""
    created_at: datetime
    digest: str = Field(default="", exclude=True)


def add_key(connection: Connection, **values: object) -> Key:
    values["id"] = generate_id()
    return Key.model_validate(connection.execute(keys.insert().returning(keys), values).one())


def get_key(connection: Connection, key: str) -> Key:
    row = connection.execute(keys.select().filter_by(id=key)).first()
    if row is None:
        detail = f"There is no key with the id '{key}'. GET /v1/keys lists them."
        raise NotFound("key_not_found", detail)
    return Key.model_validate(row)


def list_keys(connection: Connection, paging: Paging) -> Page[Key]:
    return read_page(connection, keys.select(), keys.c.serial, paging, Key)


def delete_key(connection: Connection, key: Key) -> None:
    connection.execute(keys.delete().filter_by(id=key.id))


def read_all_keys(connection: Connection) -> list[Key]:
    return [Key.model_validate(row) for row in connection.execute(keys.select())]


def read_fingerprint(database: Database) -> object:
    """Changes whenever a key is created or revoked, because serials are never reused."""
    return database.execute_poll_query(_FINGERPRINT)

"""Immutable model versions, and their aliases."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field, field_validator

from neurode.analysis.policy import Policy
from neurode.data.schema import Schema
from neurode.errors import NotFound, suggest_name
from neurode.store import blobs, models
from neurode.store.database import Connection
from neurode.store.models import ModelRecord
from neurode.store.pagination import Page, Paging, Record, read_page
from neurode.store.tables import alias_moves, aliases, traffic, version_notes, versions

LATEST = "latest"
PRODUCTION = "production"
Origin = Literal["train", "search", "prune", "rules", "live", "copy", "import"]


class Parent(Record):
    model: str
    version: int
    revision: int = 0


class VersionDetails(Record):
    """A version's metadata, without its number."""

    algorithm: str
    origin: Origin
    parent: Parent | None = None
    dataset: str | None = None
    job: str | None = None
    spec: dict[str, Any]
    """The training request: target, parameters, seed and safeguards."""
    input_schema: Schema
    metrics: dict[str, Any] | None = None
    online: dict[str, Any] | None = None
    """For a frozen live copy: its prequential metrics."""
    notes: list[str] = []
    policy: Policy | None = None

    @property
    def dataset_ids(self) -> list[str]:
        """The datasets that it was trained on. `dataset` is the first of them."""
        return [] if self.dataset is None else self.spec.get("datasets") or [self.dataset]

    @field_validator("policy", mode="before")
    @classmethod
    def _keep_stored_decisions(cls, policy: Any) -> Any:
        """A policy that release 0.1.0 stored must not take the default of a later field."""
        return {"refer_unreliable": None} | policy if isinstance(policy, dict) else policy


class Version(VersionDetails):
    model: str
    version: int
    created_at: datetime
    blob: str = Field(exclude=True)


class AliasMove(Record):
    alias: str
    previous: int | None
    version: int | None
    """Null when the alias was removed."""
    by: str | None
    """The name of the key that moved it, or null if publishing a version did."""
    comment: str | None
    created_at: datetime


def resolve_selector(model: ModelRecord, selector: str | None) -> int | None:
    """The version number that `?version=` selects, or None for the online model."""
    if selector is None:
        return model.aliases.get(PRODUCTION)
    if selector == LATEST:
        return None
    if selector.isascii() and selector.isdigit() and len(selector) < 10:
        return int(selector)
    if selector not in model.aliases:
        raise NotFound(
            "version_not_found",
            f"Model '{model.name}' has no version or alias '{selector}'."
            + suggest_name(selector, [LATEST, *model.aliases]),
        )
    return model.aliases[selector]


def get_version(connection: Connection, model: ModelRecord, number: int | None) -> Version:
    """The newest version when `number` is None."""
    resolved = model.newest if number is None else number
    query = versions.select().filter_by(model=model.name, version=resolved)
    if row := connection.execute(query).first():
        return Version.model_validate(row)
    if model.newest is None:
        detail = f"Model '{model.name}' has no version yet. Wait for a training job to succeed."
    else:
        detail = f"Model '{model.name}' has no version {number}; its newest is {model.newest}."
    raise NotFound("version_not_found", detail)


def select_version(connection: Connection, model: ModelRecord, selector: str) -> Version:
    return get_version(connection, model, resolve_selector(model, selector))


def find_existing_numbers(connection: Connection, name: str, candidates: list[int]) -> set[int]:
    query = sa.select(versions.c.version).filter_by(model=name)
    return set(connection.scalars(query.where(versions.c.version.in_(candidates))))


def list_versions(connection: Connection, model: ModelRecord, paging: Paging) -> Page[Version]:
    query = versions.select().filter_by(model=model.name)
    return read_page(connection, query, versions.c.version, paging, Version)


def add_version(connection: Connection, name: str, details: VersionDetails, blob: str) -> Version:
    """Add the newest version. This resets the online model, so the caller freezes that first."""
    model = models.get_model(connection, name, lock=True)
    number = model.last_number + 1
    values = details.model_dump(mode="json", include=set(VersionDetails.model_fields))
    connection.execute(versions.insert(), values | {"model": name, "version": number, "blob": blob})
    models.reset_online_model(connection, model, last_number=number, newest=number)
    return get_version(connection, model, number)


def delete_version(connection: Connection, model: ModelRecord, version: Version) -> None:
    for table in (traffic, version_notes, versions):
        connection.execute(table.delete().filter_by(model=model.name, version=version.version))
    blobs.discard_blobs(connection, version.blob)
    if version.version == model.newest:
        highest = sa.select(sa.func.max(versions.c.version)).filter_by(model=model.name)
        models.reset_online_model(connection, model, newest=connection.scalar(highest))
    else:
        models.update_model(connection, model.name)


def move_alias(
    connection: Connection,
    model: ModelRecord,
    alias: str,
    number: int | None,
    *,
    by: str | None,
    comment: str | None,
) -> None:
    """Removes the alias when `number` is None."""
    names = {"model": model.name, "alias": alias}
    connection.execute(aliases.delete().filter_by(**names))
    if number is not None:
        connection.execute(aliases.insert(), {**names, "version": number})
    move = {"previous": model.aliases.get(alias), "version": number, "by": by, "comment": comment}
    connection.execute(alias_moves.insert(), {**names, **move})
    models.update_model(connection, model.name)


def list_alias_moves(
    connection: Connection, model: ModelRecord, alias: str | None, paging: Paging
) -> Page[AliasMove]:
    """The moves of every alias when `alias` is None."""
    query = alias_moves.select().filter_by(model=model.name)
    if alias is not None:
        query = query.filter_by(alias=alias)
    return read_page(connection, query, alias_moves.c.serial, paging, AliasMove)

"""Models, their aliases and their online models."""

from typing import Annotated, Any

from fastapi import Path

from neurode.api.auth import authorize_key
from neurode.api.routing import (
    Caller,
    InjectedDependencies,
    ModelNamePath,
    PagingQuery,
    create_api_router,
    require_scope,
)
from neurode.errors import NotFound
from neurode.learning.report import GuardStatus, Verdict, compute_verdict, describe_guard
from neurode.online import guard_actions
from neurode.registry import publishing
from neurode.registry.online_model import OnlineModel
from neurode.store import models, versions
from neurode.store.models import ModelRecord
from neurode.store.pagination import Page, Record, paginate_items
from neurode.store.versions import LATEST, AliasMove
from neurode.strict import FreeText, Selector, Strict

router = create_api_router("/v1/models", "models")

AliasName = Annotated[
    str,
    Path(pattern=r"^[A-Za-z][A-Za-z0-9._-]*$", max_length=100, description="Starts with a letter."),
]


class AliasRequest(Strict):
    version: Selector
    """A number, or another alias."""
    comment: FreeText | None = None
    """The reason for the move, such as an approval. The alias's history keeps it."""


class Alias(Record):
    alias: str
    version: int


class Live(Record):
    version: int
    revision: int
    served: bool
    """Whether a predict with no `version` uses the online model."""
    metrics: dict[str, Any] | None
    """Prequential metrics, `overall` and `recent`, of the `live` and the `frozen` weights."""
    guard: GuardStatus
    """Whether the update guard is keeping rows out of the served weights, and why."""
    verdict: Verdict | None
    """Whether the online model beats its base version, inside and outside the updated region."""


@router.get("")
@require_scope("any key")
def list_models(
    service: InjectedDependencies, caller: Caller, paging: PagingQuery
) -> Page[ModelRecord]:
    """A key that is limited to some models lists only those."""
    authorize_key(caller, "read", caller.models[0] if caller.models else None)
    with service.database.read() as connection:
        return models.list_models(connection, paging, caller.models)


@router.get("/{name}")
def get_model(service: InjectedDependencies, name: ModelNamePath) -> ModelRecord:
    with service.database.read() as connection:
        return models.get_model(connection, name)


@router.delete("/{name}", status_code=204)
def delete_model(service: InjectedDependencies, name: ModelNamePath) -> None:
    """Also deletes its versions. Rejected while an alias, job or logged prediction uses it."""
    publishing.delete_model(service.database, name)
    service.model_cache.refresh_model(name)


@router.get("/{name}/aliases")
def list_aliases(
    service: InjectedDependencies, name: ModelNamePath, paging: PagingQuery
) -> Page[Alias]:
    aliases = sorted(get_model(service, name).aliases.items())
    return paginate_items([Alias(alias=alias, version=number) for alias, number in aliases], paging)


@router.get("/{name}/aliases/{alias}")
def get_alias(service: InjectedDependencies, name: ModelNamePath, alias: AliasName) -> Alias:
    number = get_model(service, name).aliases.get(alias)
    if number is None:
        raise NotFound("alias_not_found", f"Model '{name}' has no alias '{alias}'.")
    return Alias(alias=alias, version=number)


@router.put("/{name}/aliases/{alias}")
def move_alias(
    service: InjectedDependencies,
    caller: Caller,
    name: ModelNamePath,
    alias: AliasName,
    request: AliasRequest,
) -> Alias:
    """Promote or roll back. `production` is what a predict with no `version` reads."""
    number = publishing.move_alias(
        service.database, name, alias, str(request.version), by=caller.name, comment=request.comment
    )
    service.model_cache.refresh_model(name)
    return Alias.model_validate({"alias": alias, "version": number})


@router.delete("/{name}/aliases/{alias}", status_code=204)
def delete_alias(
    service: InjectedDependencies,
    caller: Caller,
    name: ModelNamePath,
    alias: AliasName,
    comment: FreeText | None = None,
) -> None:
    publishing.move_alias(service.database, name, alias, None, by=caller.name, comment=comment)
    service.model_cache.refresh_model(name)


@router.get("/{name}/aliases/{alias}/history")
def list_alias_moves(
    service: InjectedDependencies, name: ModelNamePath, alias: AliasName, paging: PagingQuery
) -> Page[AliasMove]:
    with service.database.read() as connection:
        record = models.get_model(connection, name)
        return versions.list_alias_moves(connection, record, alias, paging)


@router.get("/{name}/live")
def get_live_copy(service: InjectedDependencies, name: ModelNamePath) -> Live:
    """The online model's revision, prequential metrics and guard status."""
    record, online = service.model_cache.reload_model(name, LATEST)
    assert isinstance(online, OnlineModel)
    return Live(
        version=online.version.record.version,
        revision=online.revision,
        served=versions.resolve_selector(record, None) is None,
        metrics=online.build_report(),
        guard=describe_guard(online.learning),
        verdict=compute_verdict(online.learning),
    )


@router.post("/{name}/live/accept")
def accept_held_rows(service: InjectedDependencies, name: ModelNamePath) -> Live:
    """Learn the rows that the update guard is holding, with no check."""
    guard_actions.accept_held_rows(service.database, name)
    return get_live_copy(service, name)


@router.delete("/{name}/live/held")
def discard_held_rows(service: InjectedDependencies, name: ModelNamePath) -> Live:
    """Drop the rows that the update guard is holding. The served weights stay as they are."""
    guard_actions.discard_held_rows(service.database, name)
    return get_live_copy(service, name)


@router.delete("/{name}/live", status_code=204)
def discard_live_copy(service: InjectedDependencies, name: ModelNamePath) -> None:
    """Discard the online updates made since the newest version."""
    publishing.discard_online_model(service.database, name)
    service.model_cache.refresh_model(name)

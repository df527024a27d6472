"""Versions."""

from typing import Annotated

from fastapi import Path
from pydantic import Field

from neurode.analysis.policy import Policy
from neurode.api.routing import (
    InjectedDependencies,
    ModelNamePath,
    PagingQuery,
    VersionPath,
    create_api_router,
)
from neurode.registry import publishing
from neurode.store import models, versions
from neurode.store.pagination import Page
from neurode.store.versions import LATEST, Version
from neurode.strict import Selector, Strict
from neurode.training.spec import Value

router = create_api_router("/v1/models/{name}", "versions")


class VersionRequest(Strict):
    source: Selector = Field(default=LATEST, alias="from")
    """The version to copy. By default, a snapshot of the online model."""
    policy: Policy | None = None
    """By default the source's. Null gives the new version none."""
    positive: Value | None = None
    """With `policy`: confirms the source's positive class as adverse, if training guessed it."""
    replace: bool = False
    """With `policy`: serve the copy even if that takes learned rows out of service."""


@router.get("/versions")
def list_versions(
    service: InjectedDependencies, name: ModelNamePath, paging: PagingQuery
) -> Page[Version]:
    with service.database.read() as connection:
        return versions.list_versions(connection, models.get_model(connection, name), paging)


@router.post("/versions", status_code=201)
def create_version(
    service: InjectedDependencies, name: ModelNamePath, request: VersionRequest | None = None
) -> Version:
    """Publish a snapshot of the online model, or a copy of a version, as the newest version."""
    body = request or VersionRequest()
    change = None
    if "policy" in body.model_fields_set:
        change = publishing.PolicyChange(body.policy, body.positive, body.replace)
    version = publishing.derive_version(service.database, name, str(body.source), change)
    service.model_cache.refresh_model(name)
    return version


@router.get("/versions/{version}")
def get_version(
    service: InjectedDependencies, name: ModelNamePath, version: VersionPath
) -> Version:
    with service.database.read() as connection:
        return versions.select_version(connection, models.get_model(connection, name), version)


@router.delete("/versions/{version}", status_code=204)
def delete_version(
    service: InjectedDependencies,
    name: ModelNamePath,
    version: Annotated[int, Path(ge=1, lt=10**9)],
) -> None:
    """Its number is never used again."""
    publishing.delete_version(service.database, name, version)
    service.model_cache.refresh_model(name)

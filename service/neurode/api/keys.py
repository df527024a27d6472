"""API keys."""

from pydantic import Field

from neurode.api.routing import (
    Caller,
    InjectedDependencies,
    PagingQuery,
    create_api_router,
    require_scope,
)
from neurode.jobs.requests import ModelName
from neurode.store import keys
from neurode.store.keys import Key, Scope
from neurode.store.pagination import Page
from neurode.strict import Strict

router = create_api_router("/v1/keys", "keys")


class KeyRequest(Strict):
    name: str = Field(default="unnamed", min_length=1, max_length=100)
    """The key's owner, as shown in the log and in alias histories."""
    scopes: list[Scope] = Field(min_length=1, max_length=4)
    """`admin` includes the others."""
    models: list[ModelName] | None = Field(default=None, min_length=1, max_length=1000)
    """Restrict the key to the routes of these models."""


class NewKey(Key):
    key: str
    """The secret. Only this response contains it."""


@router.post("", status_code=201)
def create_key(service: InjectedDependencies, request: KeyRequest) -> NewKey:
    key, secret = service.api_keys.create_key(request.name, request.scopes, request.models)
    return NewKey(**key.model_dump(), key=secret)


@router.get("")
@require_scope("admin")
def list_keys(service: InjectedDependencies, paging: PagingQuery) -> Page[Key]:
    with service.database.read() as connection:
        return keys.list_keys(connection, paging)


@router.get("/current")
@require_scope("any key")
async def get_current_key(caller: Caller) -> Key:
    """The scopes and models of the request's key."""
    return caller


@router.get("/{key}")
@require_scope("admin")
def get_key(service: InjectedDependencies, key: str) -> Key:
    with service.database.read() as connection:
        return keys.get_key(connection, key)


@router.delete("/{key}", status_code=204)
def revoke_key(service: InjectedDependencies, key: str) -> None:
    service.api_keys.revoke_key(key)

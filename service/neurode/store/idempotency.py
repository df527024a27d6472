"""Responses that are stored for 24 hours, so that a request with an Idempotency-Key can repeat."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from neurode.errors import Conflict
from neurode.store.database import Connection, Database, insert_if_absent
from neurode.store.tables import get_utc_now, responses

_RETENTION = timedelta(hours=24)
_SCOPE_SEPARATOR = "\n"  # no header value contains it


@dataclass(frozen=True)
class RequestKey:
    route: str
    key: str
    """From `build_scoped_key`."""
    digest: str
    """The hash of the request's content."""


@dataclass(frozen=True)
class StoredResponse:
    digest: str
    body: bytes

    def replay(self, request: RequestKey) -> bytes:
        if request.digest != self.digest:
            raise Conflict(
                "idempotency_key_reused",
                "This Idempotency-Key was used for a different request. Send a new key.",
            )
        return self.body


def build_scoped_key(api_key_id: str, idempotency_key: str) -> str:
    return f"{api_key_id}{_SCOPE_SEPARATOR}{idempotency_key}"


def get_responses(connection: Connection, requests: list[RequestKey]) -> dict[str, StoredResponse]:
    """The stored responses by key. All `requests` have the same route."""
    if not requests:
        return {}
    # Release 0.1.0 stored keys without a scope. Those match any API key until they expire.
    unscoped = {each.key: each.key.rpartition(_SCOPE_SEPARATOR)[2] for each in requests}
    query = responses.select().filter_by(route=requests[0].route)
    rows = connection.execute(query.where(responses.c.key.in_([*unscoped, *unscoped.values()])))
    stored = {row.key: StoredResponse(row.digest, row.reply) for row in rows}
    matches = {key: stored.get(key) or stored.get(unscoped[key]) for key in unscoped}
    return {key: match for key, match in matches.items() if match}


def execute_once(
    connection: Connection, request: RequestKey | None, create: Callable[[], bytes]
) -> bytes:
    """Returns the stored response, or else that of `create`: a JSON object with an `id`.
    A concurrent request with the same key waits for this transaction."""
    if request is None:
        return create()
    if stored := get_responses(connection, [request]).get(request.key):
        return stored.replay(request)
    if not insert_if_absent(connection, responses, **_build_row(request, b"")):
        return get_responses(connection, [request])[request.key].replay(request)
    body = create()
    update = responses.update().filter_by(route=request.route, key=request.key)
    connection.execute(update.values(reply=body, resource_id=json.loads(body)["id"]))
    return body


def add_responses(connection: Connection, bodies: list[tuple[RequestKey, bytes]]) -> None:
    """The caller must hold a lock that serialises requests with the same key."""
    if bodies:
        connection.execute(responses.insert(), [_build_row(*each) for each in bodies])


def _build_row(request: RequestKey, body: bytes) -> dict[str, object]:
    return {"route": request.route, "key": request.key, "digest": request.digest, "reply": body}


def delete_for_route(connection: Connection, route: str) -> None:
    connection.execute(responses.delete().filter_by(route=route))


def delete_for_resource(connection: Connection, resource_id: str) -> None:
    connection.execute(responses.delete().filter_by(resource_id=resource_id))


def delete_expired(database: Database) -> None:
    is_expired = responses.c.created_at < get_utc_now() - _RETENTION
    with database.read() as connection:
        if connection.scalar(sa.select(responses.c.key).where(is_expired).limit(1)) is None:
            return
    with database.write() as connection:
        connection.execute(responses.delete().where(is_expired))

"""The identifiers of the resources that a request acts on, for its log line."""

from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Scope

from neurode.store.tables import generate_id

_MAX_IDENTIFIER_LENGTH = 100
_ID_LENGTH = len(generate_id())
_BODY_FIELDS = ("id", "model", "dataset", "version")


def record_body_identifiers(scope: Scope, body: Any) -> None:
    """Keep the top-level identifiers of the decoded JSON `body`. Rows are never top-level."""
    if isinstance(body, dict):
        identifiers = {
            name: body[name] for name in _BODY_FIELDS if isinstance(body.get(name), str | int)
        }
        scope["identifiers"] = scope.get("identifiers", {}) | identifiers


def record_created_resource(scope: Scope, response: Response) -> None:
    if response.status_code in (201, 202):
        record_body_identifiers(scope, msgspec.json.decode(response.body))


def get_resource_identifiers(scope: Scope) -> dict[str, str]:
    identifiers = scope.get("identifiers", {}) | scope.get("path_params", {})
    if "name" in identifiers:
        identifiers["model"] = identifiers.pop("name")
    # A caller may send a key's secret in place of its id.
    if len(identifiers.get("key", "")) != _ID_LENGTH:
        identifiers.pop("key", None)
    return {name: str(value)[:_MAX_IDENTIFIER_LENGTH] for name, value in identifiers.items()}

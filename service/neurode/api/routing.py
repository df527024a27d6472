"""What all routes share: authorization, request parsing and dependency injection."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, cast, get_args

import msgspec
from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from neurode.api.auth import Headers, authorize_key
from neurode.api.dependencies import Dependencies
from neurode.api.request_log import record_body_identifiers, record_created_resource
from neurode.data.json_chunks import check_json_size
from neurode.errors import InvalidInput, suggest_name
from neurode.limits import check_limit, get_limits
from neurode.store.idempotency import RequestKey, build_scoped_key
from neurode.store.keys import Key, Scope
from neurode.store.pagination import Paging

RequiredScope = Scope | Literal["nothing", "any key"]

MAX_INLINE_BYTES = 2**20
CSV_RESPONSE: dict[int | str, Any] = {200: {"content": {"text/csv": {}}}}
TEXT_RESPONSE: dict[int | str, Any] = {200: {"content": {"text/plain": {}}}}
_MAX_IDEMPOTENCY_KEY_LENGTH = 255


def require_scope[Endpoint: Callable[..., Any]](
    scope: RequiredScope,
) -> Callable[[Endpoint], Endpoint]:
    """By default, a GET requires the `read` scope and any other method requires `admin`."""

    def decorate(endpoint: Endpoint) -> Endpoint:
        endpoint.required_scope = scope  # type: ignore[attr-defined]
        return endpoint

    return decorate


class AuthorizedRoute(APIRoute):
    @property
    def required_scope(self) -> RequiredScope:
        default: RequiredScope = "read" if self.methods == {"GET"} else "admin"
        return getattr(self.endpoint, "required_scope", default)

    @cached_property
    def query_names(self) -> set[str]:
        dependants, names = [self.dependant], set()
        while dependants:
            dependant = dependants.pop()
            dependants += dependant.dependencies
            for field in dependant.query_params:
                names |= {*_iter_field_names(field.field_info.annotation)} or {field.alias}
        return names

    @cached_property
    def field_names(self) -> list[str]:
        body = self.body_field
        return list(_iter_field_names(body.field_info.annotation)) if body else []

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            request.scope["template"] = self.path
            if self.required_scope != "nothing":
                headers, access = dict(request.scope["headers"]), request.app.state.access
                key = request.scope["key"] = await access.authenticate_request(headers)
                if self.required_scope != "any key":
                    authorize_key(key, self.required_scope, request.path_params.get("name"))
                check_query_names(request.query_params.keys(), self.query_names)
            if self.body_field is not None:
                content = await read_body(request.scope, request.receive)
                document = await process_body(parse_json, content) if content else None
                record_body_identifiers(request.scope, document)
                request = _JsonRequest(request, content, document)
            response = await handler(request)
            record_created_resource(request.scope, response)
            return response

        return handle_request


class _JsonRequest(Request):
    """A request with a decoded JSON body, whatever content type `curl -d` declared."""

    def __init__(self, request: Request, content: bytes, document: Any) -> None:
        headers = [pair for pair in request.scope["headers"] if pair[0] != b"content-type"]
        request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._content, self._document = content, document

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._document


async def process_body[Result](process: Callable[[bytes], Result], body: bytes) -> Result:
    """Call `process` on the event loop if `body` is small, and otherwise in a thread."""
    is_small = len(body) <= MAX_INLINE_BYTES
    return process(body) if is_small else await asyncio.to_thread(process, body)


async def read_body(scope: Any, receive: Any, limit_name: str = "request_bytes") -> bytes:
    message = await receive()
    body: bytes = message.get("body", b"")
    if message.get("more_body"):
        content_length = dict(scope["headers"]).get(b"content-length", b"0")
        check_limit(limit_name, int(content_length), "The request")
        parts, size = [body], len(body)
        while message.get("more_body"):
            message = await receive()
            parts.append(message.get("body", b""))
            size += len(parts[-1])
            check_limit(limit_name, size, "The request")
        is_small = size <= MAX_INLINE_BYTES
        body = b"".join(parts) if is_small else await asyncio.to_thread(b"".join, parts)
    elif len(body) > getattr(get_limits(), limit_name):
        check_limit(limit_name, len(body), "The request")
    if message["type"] == "http.disconnect":
        raise InvalidInput("incomplete_request", "The connection closed before the body ended.")
    return body


def parse_json(body: bytes) -> Any:
    """The size is checked first, since it bounds the cost of decoding and of validation."""
    check_json_size(body)
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise build_invalid_json_error(error) from None


def build_invalid_json_error(error: Exception) -> InvalidInput:
    if isinstance(error, RecursionError):
        check_limit("nesting", get_limits().nesting + 1, "The depth of the request's JSON")
    return InvalidInput(
        "invalid_json",
        f"The body is not valid JSON: {error}. Numbers must be finite; null is a missing value.",
    )


def check_query_names(names: Iterable[str], valid_names: set[str]) -> None:
    for name in names:
        if name not in valid_names:
            detail = f"'{name}' is not a parameter of this route.{suggest_name(name, valid_names)}"
            raise InvalidInput("invalid_request", detail)


def _iter_field_names(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield from (field.alias or name for name, field in annotation.model_fields.items())
    for member in get_args(annotation):
        yield from _iter_field_names(member)


def create_api_router(prefix: str, tag: str) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=AuthorizedRoute,
        generate_unique_id_function=lambda route: route.name,
    )


def build_request_key(
    route: str, caller: Key, headers: Headers, *content: bytes
) -> RequestKey | None:
    key = headers.get(b"idempotency-key")
    if key is None:
        return None
    if not 0 < len(key) <= _MAX_IDEMPOTENCY_KEY_LENGTH:
        constraint = f"must have 1 to {_MAX_IDEMPOTENCY_KEY_LENGTH} characters"
        raise InvalidInput("invalid_request", f"Idempotency-Key {constraint}, got {len(key)}.")
    digest = hashlib.sha256(b"\0".join(content)).hexdigest()
    return RequestKey(route, build_scoped_key(caller.id, key.decode("latin-1")), digest)


def build_json_response(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")


async def _get_service(request: Request) -> Dependencies:
    return cast(Dependencies, request.app.state.service)


async def _get_caller(request: Request) -> Key:
    return cast(Key, request.scope["key"])


async def _get_paging(
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,9}$", description="`next`.")] = None,
) -> Paging:
    return Paging(limit, None if cursor is None else int(cursor))


InjectedDependencies = Annotated[Dependencies, Depends(_get_service)]
Caller = Annotated[Key, Depends(_get_caller)]
PagingQuery = Annotated[Paging, Depends(_get_paging)]
ModelNamePath = Annotated[str, Path(description="The model's name.")]
VersionPath = Annotated[str, Path(description="A number, an alias or `latest`.")]
VersionQuery = Annotated[
    str | None,
    Query(description="A number, an alias or `latest`. By default `production`, else `latest`."),
]
IdempotencyKey = Annotated[
    str | None, Header(description="For 24 hours, a repeated request gets the first response.")
]

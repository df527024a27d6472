"""The middleware of every request: request id, origin check, errors, metrics and logging.

It dispatches predict, learn and infer itself, since the router costs more than a prediction.
"""

import asyncio
import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from functools import lru_cache
from itertools import count
from time import perf_counter

import msgspec
from polars.exceptions import PanicException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from neurode.api import prometheus
from neurode.api.auth import Authenticator, Headers, authorize_key
from neurode.api.dependencies import Dependencies
from neurode.api.errors import build_problem_response
from neurode.api.request_log import get_resource_identifiers
from neurode.api.routing import MAX_INLINE_BYTES, read_body
from neurode.store import keys

log = logging.getLogger(__name__)

_JSON_HEADER = (b"content-type", b"application/json")
_NOSNIFF_HEADER = (b"x-content-type-options", b"nosniff")
_REQUEST_ID_PATTERN = re.compile(rb"[\w.-]{1,64}")


class RequestContext(msgspec.Struct, gc=False):
    service: Dependencies
    key: keys.Key
    path: dict[str, str]
    """The path parameters, such as `name`."""
    query: bytes
    headers: Headers
    body: bytes


Handler = Callable[[RequestContext], Awaitable[bytes | tuple[bytes, Headers]]]
"""Returns a JSON body, or another body with its headers."""


class FastPathRoute:
    """A POST route with a `{name}` path parameter."""

    def __init__(self, template: str, scope: keys.Scope, handler: Handler) -> None:
        self.template, self.scope, self.handler = template, scope, handler
        self.match = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template)).fullmatch


class FastPathMiddleware:
    def __init__(
        self,
        service: Dependencies,
        access: Authenticator,
        routes: list[FastPathRoute],
        router: ASGIApp,
    ) -> None:
        self._service, self._access = service, access
        self._routes, self._router = routes, router
        self._id_prefix, self._request_counter = secrets.token_hex(4).encode(), count(1)
        self._find_route = lru_cache(maxsize=256)(self._match_route)

    def _match_route(self, path: str) -> tuple[FastPathRoute, dict[str, str]] | None:
        for route in self._routes:
            if match := route.match(path):
                return route, match.groupdict()
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, headers = perf_counter(), dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = b"%b-%d" % (self._id_prefix, next(self._request_counter))
        failure, access = None, self._access
        try:
            access.check_host_and_origin(headers)
            if scope["method"] == "POST" and (match := self._find_route(scope["path"])):
                route, path = match
                scope["template"], scope["path_params"] = route.template, path
                key = access.find_cached_key(headers) or await access.authenticate_request(headers)
                scope["key"] = key
                authorize_key(key, route.scope, path["name"])
                body = await read_body(scope, receive)
                context = RequestContext(
                    self._service, key, path, scope["query_string"], headers, body
                )
                response = await route.handler(context)
                fields = [_JSON_HEADER]
                if isinstance(response, tuple):
                    fields, response = [*response[1].items()], response[0]
                fields += (b"content-length", b"%d" % len(response)), (b"x-request-id", request_id)
                await send({"type": "http.response.start", "status": 200, "headers": fields})
                if len(response) > MAX_INLINE_BYTES:
                    await _send_in_chunks(send, response)
                else:
                    await send({"type": "http.response.body", "body": response})
                prometheus.record_duration("POST", route.template, 200, perf_counter() - start_time)
                return
        except (Exception, PanicException) as error:
            failure = error
        await self._call_router(scope, receive, send, request_id, start_time, failure)

    async def _call_router(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        request_id: bytes,
        start_time: float,
        failure: BaseException | None,
    ) -> None:
        scope["request_id"], status = request_id.decode(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                id_header = (b"x-request-id", request_id)
                message["headers"] = [*message["headers"], _NOSNIFF_HEADER, id_header]
            await send(message)

        try:
            if failure is not None:
                raise failure
            await self._router(scope, receive, send_with_id)
        except (Exception, PanicException) as error:
            response = build_problem_response(error, scope)
            if not status:
                await response(scope, receive, send_with_id)
        duration, template = perf_counter() - start_time, scope.get("template", "unmatched")
        method = scope["method"] if "template" in scope else "any"
        prometheus.record_duration(method, template, status, duration)
        fields = {
            "request_id": scope["request_id"],
            "method": method,
            "route": template,
            "resource": get_resource_identifiers(scope),
            "status": status,
            "code": scope.get("problem"),
            "key": scope["key"].name if "key" in scope else None,
            "ms": round(duration * 1000, 1),
        }
        is_routine = method == "GET" and (status < 400 or "/health/" in template)
        log.log(logging.DEBUG if is_routine else logging.INFO, "Request", extra=fields)


async def _send_in_chunks(send: Send, body: bytes) -> None:
    """The server copies each message, which blocks the event loop for a large `body`."""
    for start in range(0, len(body), MAX_INLINE_BYTES):
        end = start + MAX_INLINE_BYTES
        message = {"body": body[start:end], "more_body": end < len(body)}
        await send({"type": "http.response.body", **message})
        await asyncio.sleep(0)

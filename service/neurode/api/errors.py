"""Errors as HTTP responses (RFC 9457). Only this module maps an error to a status code."""

import json
import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import Scope

from neurode import errors
from neurode.errors import BadCell, InvalidInput, NeurodeError, suggest_name
from neurode.strict import MAX_LISTED_ERRORS

log = logging.getLogger(__name__)

PROBLEM_MEDIA_TYPE = "application/problem+json"
_MAX_TEXT_LENGTH = 2_000
_STATUSES: dict[type[NeurodeError], int] = {
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.Busy: 429,
    errors.Unavailable: 503,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "2"},
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    """A stable, machine-readable identifier."""
    detail: str
    """The cause, and how to correct it."""
    errors: list[BadCell] = []
    request_id: str


def build_problem_response(error: BaseException, scope: Scope) -> Response:
    cells: list[BadCell] = []
    headers: dict[str, str] = {}
    if isinstance(error, RequestValidationError):
        field_names = getattr(scope.get("route"), "field_names", ())
        error = build_invalid_request_error(error.errors(), field_names)
    if isinstance(error, NeurodeError):
        status, code, detail, cells = _STATUSES[type(error)], error.code, error.detail, error.cells
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers = {"Allow": _list_allowed_methods(scope)}
        code = HTTPStatus(status).name.lower()
        detail = f"{error.detail}: {scope['method']} {scope['path']}. /docs lists the routes."
    else:
        log.error("A request failed", exc_info=error, extra={"request_id": scope["request_id"]})
        status, code = 500, "internal_error"
        detail = "Internal error. Search the server's log for the request id."
    scope["problem"], detail = code, _truncate_text(detail)
    cells = [BadCell(c.row, _truncate_text(c.column), _truncate_text(c.message)) for c in cells]
    # The frames hold the request's body, in a cycle that only the collector would free.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    headers |= _HEADERS.get(status, {})
    if scope["path"].startswith("/v2"):
        return Response(json.dumps({"error": detail}), status, headers, "application/json")
    title, request_id = HTTPStatus(status).phrase, scope["request_id"]
    problem = Problem(
        title=title, status=status, code=code, detail=detail, errors=cells, request_id=request_id
    )
    # Unlike pydantic's encoder, `json` escapes any lone surrogate that `detail` quotes.
    body = json.dumps(problem.model_dump(exclude=None if cells else {"errors"}))
    return Response(body, status, headers, PROBLEM_MEDIA_TYPE)


def _truncate_text(text: str) -> str:
    """A message may quote input of any length. Its end is kept, since that says what to change."""
    half = _MAX_TEXT_LENGTH // 2
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:half]}...{text[-half:]}"


def _list_allowed_methods(scope: Scope) -> str:
    """The router lists only the methods of the first route that matches the path."""
    return ", ".join(
        method
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
        for route in scope["app"].routes
        if route.matches({**scope, "method": method})[0] == Match.FULL
    )


def build_invalid_request_error(
    validation_errors: Sequence[Any], field_names: Sequence[str]
) -> InvalidInput:
    """Convert pydantic's errors, omitting their input values."""
    sentences = []
    for error in validation_errors[:MAX_LISTED_ERRORS]:
        path = ".".join(_truncate_text(str(part)) for part in error["loc"] if _is_field_name(part))
        if error["type"] == "extra_forbidden":
            hint = suggest_name(str(error["loc"][-1]), field_names)
            sentences.append(f"'{path or error['loc'][-1]}' is not a field of this request.{hint}")
        elif error["type"] == "missing":
            sentences.append(f"'{path}' is required." if path else "A JSON body is required.")
        else:
            message = error["msg"].removeprefix("Value error, ").rstrip(".")
            sentences.append(f"'{path}': {message}." if path else f"{message}.")
    return InvalidInput("invalid_request", " ".join(dict.fromkeys(sentences)))


_NON_FIELD_NAMES = {"body", "query", "path", "header", "str", "int", "float", "bool"}
_NON_FIELD_NAMES |= {"train", "cross_validate", "search", "score", "derivation"}


def _is_field_name(part: str | int) -> bool:
    """Pydantic's error locations also contain the request part and union tags."""
    text = str(part)
    return text not in _NON_FIELD_NAMES and "[" not in text and not text.startswith("constrained-")

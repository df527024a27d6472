"""Adds what FastAPI cannot derive from the routes: security, errors and msgspec schemas."""

import json
import re
from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from neurode.api.errors import PROBLEM_MEDIA_TYPE, Problem
from neurode.api.openapi.rows import SCHEMAS
from neurode.api.routing import AuthorizedRoute, RequiredScope

Json = dict[str, Any]

_DESCRIPTION = """\
Upload a table, train in the background, predict with versioned weights, and learn online.

1. `POST /v1/datasets` with a file.
2. `POST /v1/jobs` with a `model` name, the `dataset` and its `target` column.
3. `GET /v1/jobs/{job}?wait=30` until the job has ended.
4. `POST /v1/models/{name}/predict` with rows.

A key is needed only when the server has `NEURODE_ADMIN_KEY` set."""
_REF_PREFIX = "#/components/schemas/"
_ERROR_DESCRIPTIONS = {
    "401": "No key, or an unknown one.",
    "403": "The key, or the calling site, may not do this.",
    "404": "Something that the request names does not exist.",
    "409": "The request conflicts with the current state.",
    "413": "The request exceeds a limit.",
    "422": "The request is invalid. The response says what to change.",
    "429": "The queue is full. Try again after `Retry-After` seconds.",
    "503": "The service is starting or its database is unavailable. Try again after `Retry-After`.",
}
_INFERENCE_ERROR = {
    "title": "InferenceError",
    "type": "object",
    "properties": {"error": {"type": "string"}},
    "required": ["error"],
}
_PROBLEM_EXAMPLE = {
    "type": "about:blank",
    "title": "Not Found",
    "status": 404,
    "code": "version_not_found",
    "detail": "Model 'loans' has no version 7; its newest is 3.",
    "request_id": "5f3a9c01-42",
}
_PATH_EXAMPLES = {"name": "loans", "version": 1, "alias": "production", "algorithm": "mlp"}


def build_document(app: FastAPI) -> Json:
    document = _rename_page_schemas(app.openapi())
    document["info"]["description"] = _DESCRIPTION
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schemas = components["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    problem = Problem.model_json_schema(ref_template=_REF_PREFIX + "{model}")
    schemas |= problem.pop("$defs") | SCHEMAS | {"InferenceError": _INFERENCE_ERROR}
    schemas["Problem"] = problem | {"examples": [_PROBLEM_EXAMPLE]}
    for context in iter_route_contexts(app.routes):
        route = context.original_route
        if isinstance(route, AuthorizedRoute) and route.include_in_schema:
            for method in route.methods or ():
                operation = document["paths"][route.path_format][method.lower()]
                _add_security(operation, route.required_scope)
                _add_error_responses(operation, method, route)
                _add_examples(operation)
    return document


def _rename_page_schemas(document: Json) -> Json:
    """Return a copy in which Page[Job] is JobPage, a valid class name for generated clients."""
    text = json.dumps(document).replace("Page_dict_str__Any__", "Page_Row_")
    text = text.replace("Page[dict[str, Any]]", "Page[Row]")
    renamed: Json = json.loads(re.sub(r'\bPage[_\[](\w+)[_\]]"', r'\1Page"', text))
    return renamed


def _add_security(operation: Json, need: RequiredScope) -> None:
    if need != "nothing":
        operation["security"] = [{"key": []}]
    if need not in ("nothing", "any key"):
        description = operation.get("description", "")
        operation["description"] = f"{description}\n\nScope: `{need}`.".lstrip()


def _add_error_responses(operation: Json, method: str, route: AuthorizedRoute) -> None:
    statuses = ["403", "503"]
    if route.required_scope != "nothing":
        statuses += ["401", "422"]
    if "{" in route.path or method != "GET":
        statuses += ["404", "409", "413"]
    if method == "POST":
        statuses += ["429"]
    media_type, schema = PROBLEM_MEDIA_TYPE, "Problem"
    if route.path.startswith("/v2"):
        media_type, schema = "application/json", "InferenceError"
    content = {media_type: {"schema": {"$ref": _REF_PREFIX + schema}}}
    operation["responses"].pop("422", None)
    for status in sorted(statuses):
        description = _ERROR_DESCRIPTIONS[status]
        operation["responses"][status] = {"description": description, "content": content}


def _add_examples(operation: Json) -> None:
    for body in operation.get("requestBody", {}).get("content", {}).values():
        if "examples" in body["schema"]:  # most tools ignore the siblings of a $ref
            body["example"] = body["schema"].pop("examples")[0]
    for parameter in operation.get("parameters", ()):
        example = _PATH_EXAMPLES.get(parameter["name"])
        if parameter["in"] == "path" and example is not None:
            is_text = parameter["schema"].get("type") == "string"
            parameter["example"] = str(example) if is_text else example

"""The dataset routes."""

import asyncio
from typing import Annotated, Any

import msgspec
from fastapi import Query, Request, Response
from pydantic import Field

from neurode.api import uploads
from neurode.api.routing import (
    Caller,
    IdempotencyKey,
    InjectedDependencies,
    PagingQuery,
    build_json_response,
    build_request_key,
    create_api_router,
)
from neurode.data.io import ReadOptions
from neurode.data.profile import ColumnProfile, to_json_rows
from neurode.jobs import submission
from neurode.store import datasets
from neurode.store.datasets import Dataset
from neurode.store.pagination import Page, Record

router = create_api_router("/v1/datasets", "datasets")

_FILE_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {"type": "object", "properties": {"file": _FILE_SCHEMA}, "required": ["file"]}
_REQUEST_CONTENT = {
    "application/octet-stream": {"schema": _FILE_SCHEMA},
    "multipart/form-data": {"schema": _FORM_SCHEMA},
}


class UploadOptions(ReadOptions):
    name: str | None = Field(default=None, min_length=1, max_length=255, pattern=r"^[^\x00]*$")
    """Its extension determines the format. The fallbacks are the content type, then CSV."""


class Profile(Record):
    id: str
    rows: int
    columns: list[ColumnProfile]


@router.post(
    "",
    status_code=201,
    response_model=Dataset,
    openapi_extra={"requestBody": {"required": True, "content": _REQUEST_CONTENT}},
)
async def upload_dataset(
    service: InjectedDependencies,
    request: Request,
    query: Annotated[UploadOptions, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """The file is the body, or the part `file` of a form."""
    options = ReadOptions(**query.model_dump(exclude={"name"}))
    dataset = await uploads.receive_dataset(service, request, query.name, options)
    return build_json_response(dataset, 201)


@router.post("/{dataset}/reread", status_code=201, response_model=Dataset)
async def reread_dataset(
    service: InjectedDependencies,
    request: Request,
    caller: Caller,
    dataset: str,
    changes: Annotated[ReadOptions, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Read the dataset's file again as a new dataset, with other options such as `types`. The
    options that are omitted keep their values, and the dataset itself is unchanged."""
    record = await asyncio.to_thread(get_dataset, service, dataset)
    content = record.id.encode(), request.scope["query_string"]
    key = build_request_key("reread", caller, dict(request.scope["headers"]), *content)
    return build_json_response(await uploads.reread_dataset(service, record, changes, key), 201)


@router.get("")
def list_datasets(service: InjectedDependencies, paging: PagingQuery) -> Page[Dataset]:
    with service.database.read() as connection:
        return datasets.list_datasets(connection, paging)


@router.get("/{dataset}")
def get_dataset(service: InjectedDependencies, dataset: str) -> Dataset:
    with service.database.read() as connection:
        return datasets.get_dataset(connection, dataset)


@router.get("/{dataset}/profile")
def get_profile(service: InjectedDependencies, dataset: str) -> Profile:
    """Each column's range and histogram, or its most frequent values."""
    with service.database.read() as connection:
        record = datasets.get_dataset(connection, dataset)
        columns = datasets.get_profile(connection, record)
    return Profile.model_validate({"id": record.id, "rows": record.rows, "columns": columns})


@router.get("/{dataset}/rows", response_model=Page[dict[str, Any]])
def list_rows(service: InjectedDependencies, dataset: str, paging: PagingQuery) -> Response:
    """The parsed rows, in file order."""
    record, start = get_dataset(service, dataset), paging.cursor or 0
    rows = to_json_rows(datasets.read_rows(service.database, record, start, paging.limit))
    end = start + len(rows)
    page = {"items": rows, "next": str(end) if end < record.rows else None}
    return build_json_response(msgspec.json.encode(page))


@router.delete("/{dataset}", status_code=204)
def delete_dataset(service: InjectedDependencies, dataset: str) -> None:
    """Versions that were trained on it keep working."""
    submission.delete_dataset(service.database, dataset)

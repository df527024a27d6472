"""Exporting and importing versions, and downloading weights."""

import asyncio
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import safetensors.numpy
from fastapi import Path, Query, Request, Response

from neurode.analysis.export import to_onnx
from neurode.api.routing import (
    InjectedDependencies,
    ModelNamePath,
    VersionPath,
    build_json_response,
    create_api_router,
    read_body,
)
from neurode.jobs.requests import NAME_PATTERN
from neurode.limits import check_limit
from neurode.registry import transfer
from neurode.registry.model_format import ServableModel
from neurode.store.versions import Version

router = create_api_router("/v1/models/{name}", "versions")

_MEDIA_TYPE = "application/octet-stream"
_CONTENT = {_MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}
_FILE_REQUEST = {"requestBody": {"required": True, "content": _CONTENT}}
_FILE_RESPONSE: dict[int | str, Any] = {200: {"content": _CONTENT}}
_encode_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode
NewName = Annotated[
    str, Path(pattern=NAME_PATTERN, max_length=100, description="The model is created if absent.")
]


@router.get("/versions/{version}/export", response_class=Response, responses=_FILE_RESPONSE)
def export_version(
    service: InjectedDependencies, name: ModelNamePath, version: VersionPath
) -> Response:
    """One file, for `POST /import`. For `latest`, it includes online updates."""
    servable = service.model_cache.reload_model(name, version)[1]
    return _build_attachment(servable, "neurode", transfer.export_version(servable))


@router.post("/import", status_code=201, openapi_extra=_FILE_REQUEST)
async def import_version(
    service: InjectedDependencies,
    name: NewName,
    request: Request,
    replace: Annotated[bool, Query(description="Serve it even if its columns differ.")] = False,
    acknowledge_protected: Annotated[
        tuple[str, ...], Query(description="Protected attributes that the file's policy may use.")
    ] = (),
) -> Version:
    """The body is an exported file. It becomes the model's newest version."""
    check_limit("upload_bytes", int(request.headers.get("content-length", 0)), "The file")
    file = await read_body(request.scope, request.receive, "upload_bytes")
    version = await asyncio.to_thread(
        transfer.import_version, service.database, name, file, replace, acknowledge_protected
    )
    await asyncio.to_thread(service.model_cache.refresh_model, name)
    return version


@router.get("/versions/{version}/weights", response_model=dict[str, Any], responses=_FILE_RESPONSE)
def download_weights(
    service: InjectedDependencies,
    name: ModelNamePath,
    version: VersionPath,
    format: Literal["json", "safetensors", "onnx"] = "json",
) -> Response:
    """The weights under readable names, or as an ONNX graph that includes the preprocessing.
    For `latest`, they include online updates."""
    servable = service.model_cache.reload_model(name, version)[1]
    if format == "onnx":
        policy = servable.version.record.policy
        band = policy.referral_band if policy else None
        content = to_onnx(servable.model, band, servable.version.referral_check)
        return _build_attachment(servable, "onnx", content)
    weights = servable.model.export_weights()
    if servable.model.schema.task == "regression":
        weights["nonnegative"] = servable.model.schema.nonnegative
    if format == "json":
        return build_json_response(_encode_json(weights))
    tensors, metadata = {}, {}
    for key, value in _flatten_tree("", weights):
        if isinstance(value, np.ndarray):
            tensors[key] = np.ascontiguousarray(value)
        else:
            metadata[key] = _encode_json(value).decode()
    return _build_attachment(servable, "safetensors", safetensors.numpy.save(tensors, metadata))


def _build_attachment(servable: ServableModel, extension: str, content: bytes) -> Response:
    record = servable.version.record
    disposition = f'attachment; filename="{record.model}-{record.version}.{extension}"'
    return Response(content, headers={"Content-Disposition": disposition}, media_type=_MEDIA_TYPE)


def _flatten_tree(path: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(child, dict | np.ndarray) for child in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return [(path[1:], value)]
    return [leaf for key, child in value.items() for leaf in _flatten_tree(f"{path}.{key}", child)]

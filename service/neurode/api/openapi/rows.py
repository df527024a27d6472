"""Documents the routes of `FastPathMiddleware`, from the structs that their handlers use.

These endpoints never run. As routes they appear in the document, and other methods get 405.
"""

from typing import Annotated, Any

from fastapi import Header, Query
from msgspec.json import schema_components

from neurode.api.bodies import RowsRequest
from neurode.api.predictions import LearnQuery, PredictQuery
from neurode.api.routing import (
    IdempotencyKey,
    ModelNamePath,
    VersionPath,
    create_api_router,
    require_scope,
)
from neurode.api.simulation import SimulateQuery
from neurode.api.v2.schemas import InferenceReply, InferenceRequest
from neurode.inference.responses import Learned, Predictions
from neurode.inference.simulation import SimulationResponse

v1_router = create_api_router("/v1/models/{name}", "predictions")
v2_router = create_api_router("/v2/models/{name}", "Open Inference Protocol")

_STRUCTS = (RowsRequest, Predictions, Learned, SimulationResponse, InferenceRequest, InferenceReply)
_REFS, SCHEMAS = schema_components(_STRUCTS, ref_template="#/components/schemas/{name}")

_ROW = {"salary": 52000, "commission": 0, "age": 41, "loan": 90000, "region": "zone_2"}
_TRACE_ROW = {"speed": 2000, "load": 40, "NOx": 1.2}
_TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [0.5, 2, 7]}
_FORM_SCHEMA = {
    "type": "object",
    "description": "One CSV file, or one image file for each row, under its column's name. "
    "Text parts are repeated in every row.",
    "properties": {
        "file": {"type": "array", "items": {"type": "string", "format": "binary"}},
        "lexicon": {"type": "string", "description": "Handwriting: one word on each line."},
        "stages": {"type": "boolean"},
    },
    "required": ["file"],
}


def _describe_json(struct: type, **fields: Any) -> dict[str, Any]:
    return {"application/json": {"schema": _REFS[_STRUCTS.index(struct)], **fields}}


def _describe_bodies(request: dict[str, Any], response: dict[str, Any]) -> dict[str, Any]:
    request_body = {"required": True, "content": request}
    return {"requestBody": request_body, "responses": {"200": {"content": response}}}


def _describe_v1(row: dict[str, Any], response: type, *other_types: str) -> dict[str, Any]:
    csv = f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
    request = _describe_json(RowsRequest, example={"rows": [row]}) | {
        "text/csv": {"schema": {"type": "string"}, "example": csv},
        "multipart/form-data": {"schema": _FORM_SCHEMA},
    }
    return _describe_bodies(request, _describe_json(response) | {each: {} for each in other_types})


_V2_BODIES = _describe_bodies(
    _describe_json(InferenceRequest, example={"inputs": [_TENSOR]}),
    _describe_json(InferenceReply) | {"application/octet-stream": {}},
)
JsonLength = Annotated[
    int | None, Header(description="With binary tensors: the length of the JSON before them.")
]


@v1_router.post("/predict", openapi_extra=_describe_v1(_ROW, Predictions))
@require_scope("predict")
def predict(name: ModelNamePath, query: Annotated[PredictQuery, Query()]) -> None:
    """One prediction for each row, or for each sequence."""


@v1_router.post("/learn", openapi_extra=_describe_v1(_ROW | {"repaid": "yes"}, Learned))
@require_scope("learn")
def learn(
    name: ModelNamePath,
    query: Annotated[LearnQuery, Query()],
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Learn rows with their targets, in order and atomically. A 200 means they are durable."""


@v1_router.post("/simulate", openapi_extra=_describe_v1(_TRACE_ROW, SimulationResponse, "text/csv"))
@require_scope("predict")
def simulate(name: ModelNamePath, query: Annotated[SimulateQuery, Query()]) -> None:
    """Run a window model on its own outputs over whole traces. Measured targets are optional."""


@v2_router.post("/infer", openapi_extra=_V2_BODIES)
@require_scope("predict")
def v2_infer(name: ModelNamePath, inference_header_content_length: JsonLength = None) -> None:
    """Uses the default version."""


@v2_router.post("/versions/{version}/infer", openapi_extra=_V2_BODIES)
@require_scope("predict")
def v2_version_infer(
    name: ModelNamePath, version: VersionPath, inference_header_content_length: JsonLength = None
) -> None:
    """Uses the given version."""

"""The protocol's health and metadata routes."""

from pydantic import Field

from neurode import __version__
from neurode.api.auth import authorize_key
from neurode.api.dependencies import Dependencies
from neurode.api.health import check_ready
from neurode.api.routing import (
    Caller,
    InjectedDependencies,
    ModelNamePath,
    VersionPath,
    create_api_router,
    require_scope,
)
from neurode.api.v2.outputs import list_outputs
from neurode.api.v2.schemas import DATATYPES
from neurode.registry.model_format import ServableModel
from neurode.store import versions
from neurode.store.keys import Key
from neurode.store.models import ModelRecord
from neurode.store.pagination import Record

router = create_api_router("/v2", "Open Inference Protocol")

MODEL_PATHS = _MODEL_PATH, _VERSION_PATH = "/models/{name}", "/models/{name}/versions/{version}"
_MAX_LISTED_VERSIONS = 1000


class ServerMetadata(Record):
    name: str
    version: str
    extensions: list[str]


class ServerLive(Record):
    live: bool


class ServerReady(Record):
    ready: bool


class ModelReady(ServerReady):
    name: str


class TensorMetadata(Record):
    name: str
    datatype: str = Field(json_schema_extra={"enum": [*DATATYPES]})
    shape: list[int]


class ModelMetadata(Record):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    classes: list[str]
    """The columns of `probabilities`, in order."""


@router.get("")
@require_scope("any key")
async def v2_server_metadata() -> ServerMetadata:
    return ServerMetadata(name="neurode", version=__version__, extensions=["binary_tensor_data"])


@router.get("/health/live")
@require_scope("nothing")
async def v2_server_live() -> ServerLive:
    return ServerLive(live=True)


@router.get("/health/ready")
@require_scope("nothing")
def v2_server_ready(service: InjectedDependencies) -> ServerReady:
    check_ready(service)
    return ServerReady(ready=True)


@router.get(_MODEL_PATH)
@require_scope("any key")
def v2_model_metadata(
    service: InjectedDependencies, caller: Caller, name: ModelNamePath
) -> ModelMetadata:
    """Describes the default version. Scope: `predict` or `read`."""
    return _build_metadata(service, *_load_model(service, caller, name, None))


@router.get(_VERSION_PATH)
@require_scope("any key")
def v2_version_metadata(
    service: InjectedDependencies, caller: Caller, name: ModelNamePath, version: VersionPath
) -> ModelMetadata:
    """Scope: `predict` or `read`."""
    return _build_metadata(service, *_load_model(service, caller, name, version))


@router.get(f"{_MODEL_PATH}/ready")
@require_scope("any key")
def v2_model_ready(
    service: InjectedDependencies, caller: Caller, name: ModelNamePath
) -> ModelReady:
    """Loads the model. Scope: `predict` or `read`."""
    _load_model(service, caller, name, None)
    return ModelReady(name=name, ready=True)


@router.get(f"{_VERSION_PATH}/ready")
@require_scope("any key")
def v2_version_ready(
    service: InjectedDependencies, caller: Caller, name: ModelNamePath, version: VersionPath
) -> ModelReady:
    """Loads the version. Scope: `predict` or `read`."""
    _load_model(service, caller, name, version)
    return ModelReady(name=name, ready=True)


def _load_model(
    service: Dependencies, caller: Key, name: str, selector: str | None
) -> tuple[ModelRecord, ServableModel]:
    authorize_key(caller, "read" if "read" in caller.scopes else "predict", name)
    return service.model_cache.get_model(name, selector)


def _build_metadata(
    service: Dependencies, model: ModelRecord, servable: ServableModel
) -> ModelMetadata:
    schema, last = servable.model.schema, model.last_number
    recent = list(range(max(last - _MAX_LISTED_VERSIONS, 0) + 1, last + 1))
    with service.database.read() as connection:
        numbers = sorted(versions.find_existing_numbers(connection, model.name, recent))
    return ModelMetadata(
        name=model.name,
        versions=[str(number) for number in numbers],
        platform="neurode",
        inputs=[
            TensorMetadata(
                name=column.name,
                datatype="FP32" if column.type == "number" else "BYTES",
                shape=[-1, 1],
            )
            for column in schema.get_columns(targets=False)
        ],
        outputs=[
            TensorMetadata(name=tensor.name, datatype=tensor.datatype, shape=[-1, tensor.width])
            for tensor in list_outputs(servable, is_logged=model.log_predictions)
        ],
        classes=schema.classes,
    )

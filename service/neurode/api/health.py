"""Health checks, metrics, and the list of algorithms."""

from typing import Any

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from neurode.algorithms import registry
from neurode.api import prometheus
from neurode.api.dependencies import Dependencies
from neurode.api.routing import InjectedDependencies, PagingQuery, create_api_router, require_scope
from neurode.errors import NotFound, Unavailable
from neurode.store.pagination import Page, Record, paginate_items

router = create_api_router("", "service")


class Health(BaseModel):
    status: str


class AlgorithmInfo(Record):
    name: str
    summary: str
    tasks: list[str]
    reads: str
    capabilities: list[str]
    params: dict[str, Any]
    """The JSON Schema of a job's `params`."""


@router.get("/health/live")
@require_scope("nothing")
async def live() -> Health:
    return Health(status="live")


@router.get("/health/ready")
@require_scope("nothing")
def ready(service: InjectedDependencies) -> Health:
    """200 once the prediction kernels are compiled, while the database is reachable."""
    check_ready(service)
    return Health(status="ready")


def check_ready(service: Dependencies) -> None:
    if error := service.warm_up_error:
        raise Unavailable(
            "compilation_failed",
            f"Compiling the prediction kernels raised {type(error).__name__}. The server's log "
            "has the message. Fix the cause, then restart the server.",
        )
    if not service.is_warm:
        raise Unavailable("starting", "The prediction kernels are being compiled.")
    service.database.ping()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: InjectedDependencies) -> Response:
    return Response(prometheus.render_metrics(service), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/algorithms")
def list_algorithms(paging: PagingQuery) -> Page[AlgorithmInfo]:
    return paginate_items([get_algorithm(name) for name in registry.list_names()], paging)


@router.get("/v1/algorithms/{algorithm}")
def get_algorithm(algorithm: str) -> AlgorithmInfo:
    if algorithm not in registry.list_names():
        detail = f"There is no algorithm '{algorithm}'. GET /v1/algorithms lists them."
        raise NotFound("unknown_algorithm", detail)
    entry = registry.get_algorithm(algorithm)
    capabilities, params = sorted(entry.capabilities), entry.params.model_json_schema()
    return AlgorithmInfo(**vars(entry) | {"capabilities": capabilities, "params": params})

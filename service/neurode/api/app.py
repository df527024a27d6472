"""The ASGI application: the routers, behind the fast-path and CORS middleware."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from neurode import __version__
from neurode.api import (
    analysis,
    calibration,
    comparison,
    console,
    datasets,
    health,
    jobs,
    keys,
    models,
    monitor,
    openapi,
    prediction_log,
    predictions,
    review,
    simulation,
    transfer,
    v2,
    versions,
)
from neurode.api.auth import Authenticator
from neurode.api.dependencies import Dependencies
from neurode.api.errors import build_problem_response
from neurode.api.fast_path import FastPathMiddleware
from neurode.errors import NeurodeError

_V1_MODULES = (
    datasets,
    jobs,
    models,
    transfer,
    versions,
    comparison,
    review,
    analysis,
    calibration,
    monitor,
    prediction_log,
    keys,
)


def create_router() -> FastAPI:
    app = FastAPI(title="Neurode", version=__version__, openapi_url=None, redirect_slashes=False)
    for module in (*_V1_MODULES, v2, health, openapi, console):
        app.include_router(module.router)
    for error_type in (Exception, NeurodeError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _handle_error)
    return app


def create_app(service: Dependencies) -> ASGIApp:
    origins = service.settings.cors_origins
    router = create_router()
    router.state.service, router.state.access = service, Authenticator(service.api_keys, origins)
    routes = [*predictions.FAST_PATH_ROUTES, *v2.FAST_PATH_ROUTES, *simulation.FAST_PATH_ROUTES]

    app = FastPathMiddleware(service, router.state.access, routes, router)
    if not origins:
        return app
    return CORSMiddleware(
        app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["x-request-id"]
    )


async def _handle_error(request: Request, error: Exception) -> Response:
    return build_problem_response(error, request.scope)

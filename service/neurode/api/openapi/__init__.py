"""The OpenAPI document, and a self-hosted Swagger UI for it."""

from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html

from neurode.api.openapi import rows
from neurode.api.openapi.document import build_document
from neurode.api.routing import AuthorizedRoute, build_json_response, require_scope

router = APIRouter(route_class=AuthorizedRoute)
router.include_router(rows.v1_router)
router.include_router(rows.v2_router)

SwaggerFile = Literal["swagger-ui-bundle.js", "swagger-ui.css", "favicon-32x32.png"]
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "png": "image/png"}
_CONTENT_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'"


@cache
def _encode_document(app: FastAPI) -> bytes:
    return msgspec.json.encode(build_document(app))


@router.get("/openapi.json", include_in_schema=False)
@require_scope("nothing")
def get_openapi_document(request: Request) -> Response:
    return build_json_response(_encode_document(request.app))


@router.get("/docs", include_in_schema=False)
@require_scope("nothing")
async def get_documentation_page() -> Response:
    # Relative URLs work behind a proxy that adds a path prefix.
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Neurode API",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="docs/favicon-32x32.png",
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )
    page.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
    return page


@router.get("/docs/{file}", include_in_schema=False)
@require_scope("nothing")
def get_documentation_file(file: SwaggerFile) -> Response:
    content = files("fastapi_swagger.resources").joinpath(file).read_bytes()
    media_type = _MEDIA_TYPES[file.rpartition(".")[2]]
    return Response(content, headers={"Cache-Control": "max-age=86400"}, media_type=media_type)

"""The web console's static files. The console is an ordinary client of the HTTP API."""

from pathlib import Path

from fastapi import HTTPException, Request, Response
from starlette.staticfiles import StaticFiles

from neurode.api.routing import create_api_router, require_scope
from neurode.data.agrawal import generate_example_loans

router = create_api_router("", "console")

_STATIC_FILES = StaticFiles(directory=Path(__file__).parents[1] / "console")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        # With these two directives, the browser refuses to parse any string as markup.
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@router.get("/", include_in_schema=False)
@require_scope("nothing")
async def get_console(request: Request) -> Response:
    return await get_console_file(request, "index.html")


@router.get("/console/example-loans.csv", include_in_schema=False)
@require_scope("nothing")
def get_example() -> Response:
    return Response(generate_example_loans().write_csv(), headers=_HEADERS, media_type="text/csv")


@router.get("/console/{file:path}", include_in_schema=False)
@require_scope("nothing")
async def get_console_file(request: Request, file: str) -> Response:
    if ".." in file:  # StaticFiles would resolve it, giving a file more than one URL
        raise HTTPException(404)
    response = await _STATIC_FILES.get_response(file, request.scope)
    response.headers.update(_HEADERS)
    return response

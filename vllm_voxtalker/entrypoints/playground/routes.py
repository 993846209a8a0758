"""GET /playground: a page, and its scripts and styles, which need no key to load."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

router = APIRouter()

# Not mounted: under --root-path, a mount finds no files if the proxy strips the prefix.
_FILES = StaticFiles(directory=Path(__file__).with_name("static"))
# The page runs only its own server's scripts, and reaches no other server.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "media-src blob:; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@router.get("/playground", include_in_schema=False)
@router.get("/playground/{name}", include_in_schema=False)
async def show_playground(request: Request) -> Response:
    name = request.path_params.get("name", "page.html")
    response = await _FILES.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response

"""Static files, and the API's own documentation, all from this server."""

from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from tilescore.problems import NotFound
from tilescore.web import rendering
from tilescore.web.pages.responses import HEADERS

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SWAGGER = ("swagger-ui-bundle.js", "swagger-ui.css")
_KEPT = {"Cache-Control": "public, max-age=31536000, immutable"}

router = APIRouter(include_in_schema=False)


@router.get("/static/{edition}/{name}")
def get_asset(edition: str, name: str) -> Response:
    """`edition` only makes a new address for each change."""
    if name in _SWAGGER:
        content, current = _swagger(name), version("fastapi-offline")
    elif name in rendering.assets():
        content, current = rendering.assets()[name].encode(), rendering.assets_version()
    else:
        raise NotFound(f"There is no file {name}.")
    # During an upgrade, an old server must not have its files kept under the new address.
    headers = HEADERS | (_KEPT if edition == current else {})
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[PurePath(name).suffix])


@cache
def _swagger(name: str) -> bytes:
    return (files("fastapi_offline") / "static" / name).read_bytes()


@router.get("/docs")
def get_docs() -> Response:
    """Swagger UI."""
    assets, swagger = (
        f"/static/{n}" for n in (rendering.assets_version(), version("fastapi-offline"))
    )
    return HTMLResponse(rendering.render("docs", assets=assets, swagger=swagger), headers=HEADERS)

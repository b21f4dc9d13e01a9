"""`/v1/runs/{run}/export` and `/v1/benchmarks/{benchmark}/leaderboard/export`."""

from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from tilescore.service.exports import files
from tilescore.service.http.dependencies import BenchmarkName, Calling, Served, Slice
from tilescore.service.leaderboards.routes import Metrics, PerModelQuery, Sort
from tilescore.service.runs.routes import OwnRun
from tilescore.views import Format

router = APIRouter(tags=["Results"], default_response_class=StreamingResponse)

_CHUNK_BYTES = 1 << 20
_TYPES = {"csv": "text/csv", "json": "application/json"}
_FILE: dict[int | str, dict[str, Any]] = {
    200: {"description": "The whole file.", "content": {kind: {} for kind in _TYPES.values()}}
}


@router.get("/runs/{run}/export", responses=_FILE)
def export_tiles(
    service: Served, caller: Calling, own: OwnRun, format: Format = "csv"
) -> StreamingResponse:
    """Every scored or failed tile, with its scene and tags."""
    return _download(files.tiles(service, caller, own, format), f"{own.id}-tiles", format)


@router.get("/benchmarks/{benchmark}/leaderboard/export", responses=_FILE)
def export_leaderboard(
    service: Served,
    caller: Calling,
    benchmark: BenchmarkName,
    tags: Slice,
    sort: Sort = None,
    per_model: PerModelQuery = None,
    metric: Metrics = None,
    format: Format = "csv",
) -> StreamingResponse:
    """Every row of the leaderboard. A public one needs no token."""
    label, text = files.leaderboard(
        service, caller, benchmark, format, sort, tags, per_model, metric
    )
    return _download(text, f"{label}-leaderboard", format)


def _download(text: Iterator[str], name: str, format: Format) -> StreamingResponse:
    """The file is finished before the answer begins, so a failure has a status of its own.

    Its length is sent too, by which any client, behind any proxy, notices a cut.
    """
    with ExitStack() as stack:
        file = stack.enter_context(SpooledTemporaryFile(_CHUNK_BYTES))
        for part in text:
            file.write(part.encode())
        headers = {
            "Content-Disposition": f'attachment; filename="{name}.{format}"',
            "Content-Length": str(file.tell()),
            "X-Content-Type-Options": "nosniff",
        }
        file.seek(0)
        closing = stack.pop_all()

    def chunks() -> Iterator[bytes]:
        with closing:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    return StreamingResponse(chunks(), media_type=_TYPES[format], headers=headers)

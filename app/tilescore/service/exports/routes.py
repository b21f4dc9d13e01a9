"""`/v1/runs/{run}/export` and `/v1/benchmarks/{benchmark}/leaderboard/export`."""

import sys
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from tilescore.service.exports import files
from tilescore.service.http.dependencies import BenchmarkName, Calling, Served, Slice
from tilescore.service.leaderboards import ranking
from tilescore.service.leaderboards.routes import Metrics, PerModelQuery, Sort
from tilescore.service.paging import Paging
from tilescore.service.runs.routes import OwnRun
from tilescore.views import Format

router = APIRouter(tags=["Results"], default_response_class=StreamingResponse)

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
    everything = Paging(0, sys.maxsize)
    board = ranking.leaderboard(
        service, caller, benchmark, sort, everything, tags, per_model, metric
    )
    return _download(files.leaderboard(board, format), f"{board.benchmark}-leaderboard", format)


def _download(text: Iterator[str], name: str, format: Format) -> StreamingResponse:
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.{format}"',
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(text, media_type=_TYPES[format], headers=headers)

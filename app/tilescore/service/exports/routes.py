"""`/v1/runs/{run}/export` and `/v1/benchmarks/{benchmark}/leaderboard/export`."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from tilescore.schemas.views import Format
from tilescore.service.exports import service as export_service
from tilescore.service.http.bulkheads import Bulkhead
from tilescore.service.http.dependencies import BenchmarkName, CallerDep, ServiceDep, Slice
from tilescore.service.http.downloads import spooled
from tilescore.service.leaderboards.routes import Metrics, PerModelQuery, Sort
from tilescore.service.runs.routes import RunDep

router = APIRouter(tags=["Results"], default_response_class=StreamingResponse)

_EXPORTS = Bulkhead("exports", 2)
_TYPES = {"csv": "text/csv", "json": "application/json"}
_FILE: dict[int | str, dict[str, Any]] = {
    200: {"description": "The whole file.", "content": {kind: {} for kind in _TYPES.values()}}
}


@router.get("/runs/{run}/export", responses=_FILE)
async def export_tiles(
    service: ServiceDep, caller: CallerDep, run: RunDep, format: Format = "csv"
) -> StreamingResponse:
    """Every scored or failed tile, with its scene and tags."""
    text = export_service.tiles(service, caller, run, format)
    return await _EXPORTS.run(_download, text, f"{run.id}-tiles", format)


@router.get("/benchmarks/{benchmark}/leaderboard/export", responses=_FILE)
async def export_leaderboard(
    service: ServiceDep,
    caller: CallerDep,
    benchmark: BenchmarkName,
    tags: Slice,
    sort: Sort = None,
    per_model: PerModelQuery = None,
    metric: Metrics = None,
    format: Format = "csv",
) -> StreamingResponse:
    """Every row of the leaderboard. A public one needs no token."""

    def export() -> StreamingResponse:
        label, text = export_service.leaderboard(
            service, caller, benchmark, format, sort, tags, per_model, metric
        )
        return _download(text, f"{label}-leaderboard", format)

    return await _EXPORTS.run(export)


def _download(text: Iterator[str], name: str, format: Format) -> StreamingResponse:
    return spooled(map(str.encode, text), _TYPES[format], f"{name}.{format}")

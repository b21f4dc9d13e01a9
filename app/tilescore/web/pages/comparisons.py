"""`/runs/{run}/compare/{baseline}`."""

from collections.abc import Iterator, Sequence

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from tilescore.schemas.verdicts import TileChange
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.comparisons.queries import compare
from tilescore.service.comparisons.scores import frame_of
from tilescore.service.context import Service
from tilescore.service.gates import service as gate_service
from tilescore.service.http.dependencies import CallerDep, ServiceDep
from tilescore.service.paging import Paging
from tilescore.service.runs import queries
from tilescore.service.runs.routes import RunDep
from tilescore.service.tables import Run
from tilescore.service.tokens.service import Caller
from tilescore.web import drawing_threads, stored
from tilescore.web.pages.links import PICTURE_SIZE, Links
from tilescore.web.pages.responses import HEADERS, Start, Tags, page, page_router, url
from tilescore.web.views import comparison as views
from tilescore.web.views import strata
from tilescore.web.views.tile import Viewer

DRAWN_TILES = 3
DRAWN_PIXELS = 2**20
"""No further tile is read for a page once those on it have this many."""

router = page_router()


@router.get("/runs/{run}/compare")
def choose_baseline(run: str, baseline: str, metric: str | None = None) -> Response:
    """Takes the form on a run's page."""
    return RedirectResponse(url("runs", run, "compare", baseline, metric=metric), 303, HEADERS)


@router.get("/runs/{run}/compare/{baseline}")
@drawing_threads.draws
def comparison_page(
    request: Request,
    service: ServiceDep,
    caller: CallerDep,
    run: RunDep,
    baseline: str,
    tags: Tags,
    metric: str | None = None,
    start: Start = 0,
) -> Response:
    """What changed from a baseline, which is a run's id or an alias, and where."""
    comparison = compare(service, caller, run, baseline, tags)
    with service.database.read() as session:
        other = queries.find(session, comparison.baseline)
    suite, view = benchmarks.suite_of(run.benchmark), queries.view(service, caller, run.id)
    gates = [
        (verdict, checks)
        for verdict in gate_service.listing(service, caller, run, Paging(0, 1)).items
        if (checks := [c for c in verdict.checks if c.baseline == other.id and c.status != "pass"])
    ]
    # Somebody who comes from a failed gate wants the metric that failed it.
    usual = gates[0][1][0].metric if gates else suite.protocol.rank_by
    info = benchmarks.metric(run.benchmark, metric or usual)
    rows = {
        name: views.Change.of(suite.metrics[name], change)
        for name, change in comparison.metrics.items()
    }
    scatter, slices, viewers, sees_maps = None, [], [], stored.sees_maps(caller)
    if not view.withheld:
        scores = stored.scores(service, caller, run, info.name, tags)
        slices = [*strata.slices(view.strata), *scores.tiles.slices()]
    if not view.withheld and sees_maps:
        theirs = stored.scores(service, caller, other, info.name, tags)
        chosen = frame_of(service, run.benchmark).select(tags).chosen
        scatter = views.scatter(scores, theirs, info.name, chosen)
        regressed = comparison.metrics[info.name].regressed[start:][:DRAWN_TILES]
        viewers = list(_viewers(service, caller, run, other, regressed))
    query = {"metric": metric, "slice": ["=".join(tag) for tag in tags.items()]}
    return page(
        request,
        "comparison",
        run=view,
        baseline=other,
        comparison=comparison,
        info=info,
        chosen=rows[info.name],
        rows=rows.values(),
        axis=views.axis_of(list(rows.values())),
        gates=gates,
        slices=slices,
        tiling=view.depends_on_tiling,
        scatter=scatter,
        viewers=viewers,
        start=start,
        links=Links(run.id, info.name, sees_maps),
        swapped=sees_maps and url("runs", other.id, "compare", run.id, **query),
    )


def _viewers(
    service: Service, caller: Caller, run: Run, baseline: Run, tiles: Sequence[TileChange]
) -> Iterator[tuple[TileChange, Viewer]]:
    pixels = 0
    for tile in tiles:
        if pixels >= DRAWN_PIXELS:
            return
        ours, theirs = (
            stored.scored_tile(service, caller, each, tile.id) for each in (run, baseline)
        )
        sources = [Links(each.id, None, has_maps=True).source(tile.id) for each in (run, baseline)]
        with drawing_threads.memory_for(ours.reference):
            viewer = views.both_errors(
                (ours.maps(), sources[0]), (theirs.maps(), sources[1]), PICTURE_SIZE
            )
        pixels += ours.reference.shape[1] * ours.reference.shape[2]
        yield tile, viewer

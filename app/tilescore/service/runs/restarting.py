"""Starting an unfinished run's scoring over, so that one version scores all of it."""

import logging
from math import prod

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from tilescore.metrics.version import versions_of
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.database import chunks
from tilescore.service.jobs import claims
from tilescore.service.runs import queries, scenes, stored_results
from tilescore.service.tables import Job, Prediction, Run, Tile

log = logging.getLogger(__name__)


def restart_if_outdated(session: Session, run: Run) -> None:
    """Queue every tile of a locked run again, unless it has ended or has today's versions."""
    versions = versions_of(benchmarks.suite_of(run.benchmark))
    if run.ended_at or run.metric_versions == versions:
        return
    run.metric_versions = versions
    # Deleting the jobs also takes them from any worker that holds them.
    session.execute(delete(Job).where(Job.run_id == run.id))
    supplied = Prediction.run_id == run.id, Prediction.state != "incomplete"
    unscored = {"state": "queued", "record": None, "badness": None, "alignment": None}
    session.execute(update(Prediction).where(*supplied).values(unscored))
    stored_results.drop_batches(session, run)
    one_of_each_scene = {}
    for ids in chunks(session.scalars(select(Prediction.tile_id).where(*supplied)).all()):
        uploaded = queries.uploaded_layers(session, run, ids)
        pixels: dict[int | None, int] = {}
        for tile in benchmarks.load_tiles(session, Tile.id.in_(ids)):
            if scenes.waits(run, tile):
                one_of_each_scene[tile.metadata.scene] = tile
            else:
                pixels[tile.id] = prod(uploaded[tile.id]["prediction"].header.shape)
        claims.add(session, run.id, "score", pixels)
    scenes.fit_complete(session, run, one_of_each_scene.values())
    if run.status == "scoring":
        scenes.fit_rest(session, run)
        claims.add(session, run.id, "summarize", {None: 0})
    log.info("Started a run's scoring over, with newer versions", extra={"run": run.id})

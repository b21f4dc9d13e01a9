"""Writing results. The caller holds the run's lock, and the jobs that these results end."""

import logging
from collections.abc import Mapping

from sqlalchemy import bindparam, update
from sqlalchemy.orm import Session

from tilescore.results import Summary, TileRecord
from tilescore.service.benchmarks.queries import suite_of
from tilescore.service.jobs import claims
from tilescore.service.tables import Prediction, Run, now
from tilescore.service.webhooks import events

log = logging.getLogger(__name__)

_RECORD = update(Prediction).where(
    Prediction.run_id == bindparam("run"), Prediction.tile_id == bindparam("tile")
)


def record_tiles(session: Session, run: Run, records: Mapping[int, TileRecord]) -> None:
    """Store each tile's record, by the tile's row id."""
    # The sweeper fails the jobs of a benchmark whose metrics are gone, and must not need them.
    metrics = suite_of(run.benchmark).metrics if any(r.scores for r in records.values()) else {}
    rows = [
        {
            "run": run.id,
            "tile": tile_id,
            "state": "scored" if record.error is None else "failed",
            "badness": {
                name: metrics[name].badness(score)
                for name, score in record.scores.items()
                if score is not None
            },
            "record": record.model_dump_json(),
        }
        for tile_id, record in records.items()
    ]
    if rows:
        session.connection().execute(_RECORD, rows)


def record_summary(session: Session, run: Run, summary: Summary) -> None:
    """End the run as done."""
    metrics = suite_of(run.benchmark).metrics if summary.metrics else {}
    keys = {name: metrics[name].rank_key(pooled) for name, pooled in summary.metrics.items()}
    run.badness = {name: key for name, key in keys.items() if key is not None}
    run.summary = summary.model_dump_json()
    run.unranked = summary.unranked
    run.status = "done"
    run.ended_at = now()
    claims.leave(session, run.id)
    events.run_finished(session, run, summary)
    log.info("A run ended", extra={"run": run.id, "status": "done", "ranked": not run.unranked})

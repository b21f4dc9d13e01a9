"""Which of many awaited runs and tiles are still to come, a query to a thousand of them."""

from collections.abc import Collection

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tilescore.service.context import Service
from tilescore.service.database import chunks
from tilescore.service.tables import Prediction, Promotion, Run, Tile

RunTile = tuple[str, int]
"""A run's id and a tile's row id."""
GatedRun = tuple[str, int | None]
"""The id of a run that a gate waits for, and the `latest_promotion` when it began to."""


def unended_runs(service: Service, run_ids: Collection[str]) -> set[str]:
    """Those of the runs that exist and have not ended."""
    query = select(Run.id).where(Run.ended_at.is_(None))
    with service.database.read() as session:
        return {
            run_id
            for some in chunks(run_ids)
            for run_id in session.scalars(query.where(Run.id.in_(some)))
        }


def queued_tile(service: Service, run: Run, name: str) -> RunTile | None:
    """The run's tile of that name, if it is waiting to be scored."""
    query = select(Tile.id).join(Prediction, Prediction.tile_id == Tile.id)
    query = query.where(Tile.benchmark_id == run.benchmark_id, Tile.name == name)
    with service.database.read() as session:
        tile_id = session.scalar(
            query.where(Prediction.run_id == run.id, Prediction.state == "queued")
        )
    return None if tile_id is None else (run.id, tile_id)


def queued_tiles(service: Service, tiles: Collection[RunTile]) -> set[RunTile]:
    """Those of the tiles that are waiting to be scored."""
    query = select(Prediction.run_id, Prediction.tile_id, Prediction.state)
    queued = set()
    with service.database.read() as session:
        for some in chunks(sorted(tiles)):
            # Two lists use the primary key on both databases, which a list of pairs does not.
            run_ids, tile_ids = map(set, zip(*some, strict=True))
            rows = session.execute(
                query.where(Prediction.run_id.in_(run_ids), Prediction.tile_id.in_(tile_ids))
            )
            queued |= {(run_id, tile_id) for run_id, tile_id, state in rows if state == "queued"}
    return queued.intersection(tiles)


def latest_promotion(session: Session) -> int | None:
    """Changes whenever an alias moves."""
    return session.scalar(select(func.max(Promotion.id)))


def gated_runs(service: Service, runs: Collection[GatedRun]) -> set[GatedRun]:
    """Those of the runs that have not ended, unless an alias may have changed the baseline."""
    unended = unended_runs(service, {run_id for run_id, _ in runs})
    with service.database.read() as session:
        latest = latest_promotion(session)
    return {(run_id, since) for run_id, since in runs if run_id in unended and since == latest}

"""Tiles that wait for their whole scene's fit and percentiles. The caller holds the run's lock.

A scene is fitted once it has every tile, or when the run finishes without some. The fit's job adds
the jobs that score those tiles.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod

from pydantic import BaseModel
from sqlalchemy import Engine, bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from tilescore.datasets.files import SceneAlignment, TileFiles
from tilescore.datasets.metadata import TileMetadata
from tilescore.evaluation.tiles import waits_for_scene
from tilescore.service.benchmarks.queries import StoredTile, suite_of
from tilescore.service.database import chunks
from tilescore.service.jobs import claims
from tilescore.service.runs import queries
from tilescore.service.tables import Job, Prediction, Run, Tile

_SUPPLIED = Prediction.state != "incomplete"
_ALIGN = update(Prediction).where(
    Prediction.run_id == bindparam("run"), Prediction.tile_id == bindparam("tile")
)


class TileAlignment(BaseModel):
    """What a tile needs of its scene."""

    scene: SceneAlignment
    neighbours: list[int]
    """The row ids of the tiles from which its halo, and a horizontal shift, take pixels."""


def waits(run: Run, tile: StoredTile | TileFiles) -> bool:
    """Whether the tile is scored only after its scene's fit."""
    return waits_for_scene(suite_of(run.benchmark).protocol, tile.metadata)


def fit_complete(session: Session, run: Run, changed: Iterable[StoredTile]) -> None:
    """Fit each scene of these tiles that now has all of its own, afresh if it was before."""
    for scene in {tile.metadata.scene for tile in changed if waits(run, tile)}:
        ids = _scenes(session, run)[scene]
        # Tiles tend to come in order, so a scene's last ones show soonest that it is not whole.
        if all(_count(session, run, part) == len(part) for part in chunks(reversed(ids))):
            _fit(session, run, ids)


def fit_rest(session: Session, run: Run) -> None:
    """Fit the scenes that a finished run has only part of."""
    for ids in _scenes(session, run).values():
        if 0 < sum(_count(session, run, part) for part in chunks(ids)) < len(ids):
            _fit(session, run, ids)


def supplied(session: Session, run: Run, first: int) -> list[int]:
    """The row ids of the tiles that the run has, in the scene of a fit's job."""
    [ids] = (ids for ids in _scenes(session, run).values() if ids[0] == first)
    query = select(Prediction.tile_id).where(Prediction.run_id == run.id, _SUPPLIED)
    return [
        tile_id
        for part in chunks(ids)
        for tile_id in session.scalars(query.where(Prediction.tile_id.in_(part)))
    ]


def record(session: Session, run: Run, fits: Mapping[int, TileAlignment]) -> None:
    """Store a scene's fit with each of its tiles, and queue them."""
    for ids in chunks(fits):
        rows = [{"run": run.id, "tile": t, "alignment": fits[t].model_dump_json()} for t in ids]
        session.connection().execute(_ALIGN, rows)
        uploaded = queries.uploaded_layers(session, run, ids)
        claims.add(
            session, run.id, "score", {t: prod(uploaded[t]["prediction"].header.shape) for t in ids}
        )


def alignments(session: Session, run: Run, tile_ids: list[int]) -> dict[int, TileAlignment]:
    """What those of the tiles whose scene has been fitted were given."""
    wanted = Prediction.run_id == run.id, Prediction.tile_id.in_(tile_ids)
    rows = session.execute(select(Prediction.tile_id, Prediction.alignment).where(*wanted))
    return {tile_id: TileAlignment.model_validate_json(text) for tile_id, text in rows if text}


def _fit(session: Session, run: Run, ids: list[int]) -> None:
    for part in chunks(ids):
        # Deleting their jobs also takes them from any worker that is using the old fit.
        session.execute(delete(Job).where(Job.run_id == run.id, Job.tile_id.in_(part)))
        session.execute(
            update(Prediction)
            .where(Prediction.run_id == run.id, Prediction.tile_id.in_(part), _SUPPLIED)
            .values(state="queued", record=None, badness=None, alignment=None)
        )
    # The scene's first tile stands for it. Its size keeps the job out of any batch.
    claims.add(session, run.id, "fit", {ids[0]: len(ids) * claims.BATCH_PIXELS})


def _count(session: Session, run: Run, ids: list[int]) -> int:
    wanted = Prediction.run_id == run.id, Prediction.tile_id.in_(ids), _SUPPLIED
    return session.scalar(select(func.count()).where(*wanted)) or 0


def _scenes(session: Session, run: Run) -> dict[str | None, list[int]]:
    """The row ids of each scene's tiles that wait for it, in order."""
    if not (cache := _cache(session.connection().engine, run.benchmark_id)):
        protocol, scenes = suite_of(run.benchmark).protocol, defaultdict(list)
        tiles = select(Tile.id, Tile.facts).where(
            Tile.benchmark_id == run.benchmark_id, Tile.facts.contains('"scene"')
        )
        for tile_id, facts in session.execute(tiles.order_by(Tile.position)):
            metadata = TileMetadata.model_validate_json(facts or "{}")
            if waits_for_scene(protocol, metadata):
                scenes[metadata.scene].append(tile_id)
        cache.append(dict(scenes))
    return cache[0]


@lru_cache(maxsize=16)
def _cache(engine: Engine, benchmark_id: int) -> list[dict[str | None, list[int]]]:
    """Holds a revision's scenes once they have been read. They never change."""
    return []

"""Deleting benchmarks, revisions and abandoned drafts."""

import logging
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from tilescore.problems import Conflict
from tilescore.service.aliases import queries as aliases
from tilescore.service.benchmarks import queries
from tilescore.service.context import Service
from tilescore.service.runs import cancellation
from tilescore.service.storage import garbage
from tilescore.service.tables import Benchmark, Promotion, Run, Tile, TileLayer, now

log = logging.getLogger(__name__)


def delete_benchmark(service: Service, label: str, *, with_runs: bool = False) -> None:
    """Delete the revision or draft that `label` names, or for a bare name all of them."""
    with service.database.write() as session:
        named = queries.find(session, label, drafts=True)
        queries.revisions(session, named.name)
        whole = "@" not in label
        chosen = Benchmark.name == named.name if whole else Benchmark.id == named.id
        # This lock, unlike those of other changes, also keeps new runs out.
        locked = select(Benchmark).where(chosen).order_by(Benchmark.id).with_for_update()
        benchmarks = session.scalars(locked.execution_options(populate_existing=True)).all()
        theirs = select(Run.id).where(Run.benchmark_id.in_([b.id for b in benchmarks]))
        run_ids = session.scalars(theirs.order_by(Run.id).with_for_update()).all()
        if run_ids and not with_runs:
            raise Conflict(
                f"{label} has {len(run_ids):,} run{'s' * (len(run_ids) > 1)}, which would go with "
                "it. If that is meant, pass --with-runs (`with_runs=true`)."
            )
        for run_id in run_ids:
            cancellation.erase(session, run_id)
        if whole:
            session.execute(delete(Promotion).where(Promotion.benchmark == named.name))
        aliases.require_runs(session, named.name)
        for benchmark in benchmarks:
            _erase(session, benchmark, keep_number=not whole and benchmark.revision is not None)


def delete_abandoned_drafts(service: Service) -> None:
    """Delete the drafts that nobody has added to for long."""
    limit = now() - timedelta(seconds=service.settings.abandon_seconds)
    abandoned = select(Benchmark).where(Benchmark.revision.is_(None), Benchmark.touched_at < limit)
    with service.database.read() as session:
        if session.scalar(abandoned.limit(1)) is None:
            return
    with service.database.write() as session:
        for draft in session.scalars(abandoned.with_for_update(skip_locked=True)).all():
            _erase(session, draft, keep_number=False)


def _erase(session: Session, benchmark: Benchmark, *, keep_number: bool) -> None:
    of_benchmark = Tile.benchmark_id == benchmark.id
    garbage.release(session, TileLayer, TileLayer.tile_id.in_(select(Tile.id).where(of_benchmark)))
    session.connection().execute(delete(Tile).where(of_benchmark))
    log.info("Deleted a benchmark", extra={"benchmark": benchmark.label})
    if keep_number:
        benchmark.deleted = True
    else:
        session.delete(benchmark)

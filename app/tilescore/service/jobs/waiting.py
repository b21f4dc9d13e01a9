"""Why a run with pending work is not being scored."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilescore.schemas.views import Waiting
from tilescore.service import heartbeats
from tilescore.service.context import Service
from tilescore.service.jobs import claims
from tilescore.service.tables import Job, QueuePosition

NO_STORAGE = "its rasters could not be read from storage"

_NO_WORKER = Waiting(
    reason="no_worker",
    detail="No worker is alive. Start `tilescore worker`, or `tilescore serve` with workers.",
)
_NO_BROKER = Waiting(
    reason="no_broker", detail="The server cannot reach Redis to wake its workers. Start Redis."
)
_NO_STORAGE = Waiting(
    reason="no_storage", detail="Workers cannot read the rasters. Their logs have the details."
)


def explain(service: Service, session: Session, run_ids: Collection[str]) -> dict[str, Waiting]:
    """The reason for each of those runs, all with jobs, unless a worker is busy with it."""
    if not run_ids:
        return {}
    if not heartbeats.count(session, "worker"):
        return dict.fromkeys(run_ids, _NO_WORKER)
    claimed = select(Job.run_id, Job.failure).where(Job.claim.is_not(None)).distinct()
    held = session.execute(claimed).all()
    busy = {run_id for run_id, failure in held if failure is None}
    if not (idle := set(run_ids) - busy):
        return {}
    if not service.queue.reachable:
        return dict.fromkeys(idle, _NO_BROKER)
    queue = session.scalars(claims.READY.order_by(QueuePosition.since))
    reasons = {run_id: _at(place) for place, run_id in enumerate(queue, 1) if run_id in idle}
    return reasons | {run: _NO_STORAGE for run, why in held if why == NO_STORAGE and run in idle}


def _at(place: int) -> Waiting:
    detail = f"It is number {place:,} in the queue, where runs take turns a batch at a time."
    return Waiting(reason="queued", place=place, detail=detail)

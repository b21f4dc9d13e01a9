"""Driving a deployment through its functions, with no server and no worker."""

from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from hashlib import sha256

from sqlalchemy import update

from tests.service.terrain import PROTOCOL, heights, npy
from tilescore.service.benchmarks import drafts
from tilescore.service.context import Service
from tilescore.service.jobs import work
from tilescore.service.jobs.sweeper import sweep
from tilescore.service.leaderboards.service import leaderboard
from tilescore.service.paging import Paging
from tilescore.service.requests import NewBenchmark, NewRun
from tilescore.service.runs import queries
from tilescore.service.runs import service as run_service
from tilescore.service.settings import Settings
from tilescore.service.tables import Job
from tilescore.service.tokens.service import ensure_admin, identify
from tilescore.service.uploads import Upload, stored_raster

ADMIN_TOKEN = "for-tests-only"


@contextmanager
def deployment(data, *, migrate=True, **settings):
    service = Service.open(Settings.model_construct(data=data, admin_token=ADMIN_TOKEN, **settings))
    try:
        if migrate:
            service.database.migrate()
            service.store.attach()
        yield service
    finally:
        service.database.engine.dispose()


def tuned(service, **settings):
    return replace(service, settings=service.settings.model_copy(update=settings))


def meddled(service, meddle, method="get"):
    """The service with a store that calls `meddle` with each digest before it does `method`."""

    def meddling(digests):
        for each in digests:
            meddle(each)
        return getattr(service.store, method)(digests)

    setattr(store := copy(service.store), method, meddling)
    return replace(service, store=store)


def admin(service):
    return identify(service, ensure_admin(service))


def digest(tile, offset):
    return sha256(npy(heights(tile, offset))).hexdigest()


def stored(service, tiles, layer, offset):
    found = {}
    for tile in tiles:
        with stored_raster(service, tile, layer, npy(heights(tile, offset))) as upload:
            found |= upload.tiles
    return found


def draft(service, tiles="abc", name="b", offset=0):
    label = drafts.create(service, NewBenchmark(name=name, protocol=PROTOCOL)).label
    drafts.add(service, label, Upload(stored(service, tiles, "reference", offset)))
    return label


def publish(service, tiles="abc", name="b", offset=0):
    return drafts.publish(service, draft(service, tiles, name, offset)).label


def new_run(benchmark="b", version="1"):
    return NewRun(benchmark=benchmark, model="m", version=version)


def submit(service, tiles="abc", name="b", offset=2, version="1"):
    """A finished run that nobody has scored, each of whose tiles is `offset` metres too high."""
    new = new_run(publish(service, tiles, name), version)
    return run_service.submit(
        service, admin(service), new, stored(service, tiles, "prediction", offset)
    )


def view(service, run):
    return queries.view(service, admin(service), run)


def board(service, benchmark="b"):
    return leaderboard(service, admin(service), benchmark, None, Paging()).items


def expire_leases(service):
    with service.database.write() as session:
        session.execute(update(Job).where(Job.claim.is_not(None)).values(lease_until=0))
    sweep(service)


def drain(service):
    while work.work_once(service):
        expire_leases(service)

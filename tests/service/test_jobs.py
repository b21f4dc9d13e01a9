"""The job table, driven by hand on both databases."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from tests.service.direct import (
    admin,
    board,
    digest,
    drain,
    expire_leases,
    meddled,
    submit,
    tuned,
    view,
)
from tests.service.servers import until
from tilescore.errors import InvalidInput
from tilescore.service import heartbeats
from tilescore.service.jobs import claims, work
from tilescore.service.jobs.sweeper import sweep
from tilescore.service.runs import cancellation, rescoring
from tilescore.service.tables import Base, Job, Run, Token
from tilescore.service.tokens.service import ensure_admin


def test_the_migrations_make_the_models_tables(service):
    service.database.migrate()

    with service.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_release_is_refused(service):
    with service.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(InvalidInput, match="newer release"):
        service.database.migrate()


def test_concurrent_reads_then_writes_lose_no_update(service):
    ensure_admin(service)

    def append(_):
        with service.database.write() as session:
            session.scalar(select(Token).with_for_update()).name += "."

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(40)))

    with service.database.read() as session:
        assert session.scalar(select(Token.name)).count(".") == 40


def test_concurrent_claims_never_share_a_job(service, monkeypatch):
    monkeypatch.setattr(claims, "BATCH_TILES", 3)
    submit(service, [f"t{index}" for index in range(40)])

    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(lambda _: list(iter(lambda: claims.claim(service), None)), range(4))
    taken = [tile for batch in batches for claim in batch for tile in claim.tile_ids]

    assert len(taken) == len(set(taken)) == 40


def test_the_summary_waits_for_every_tile(service):
    submit(service)

    assert claims.claim(service).kind == "score"
    sweep(service)
    assert claims.claim(service) is None


def test_after_a_crash_tiles_are_retried_singly(service):
    run = submit(service)
    assert len(claims.claim(service).tile_ids) == 3
    expire_leases(service)

    assert [len(claims.claim(service).tile_ids) for _ in range(3)] == [1, 1, 1]
    expire_leases(service)
    drain(service)
    assert view(service, run).metrics["rmse"].value == pytest.approx(2)


def test_a_tile_that_always_crashes_fails_alone(service):
    run = submit(service)
    poison = digest("b", 2)
    crashes = []

    def crash(wanted):
        if wanted == poison:
            crashes.append(wanted)
            raise MemoryError

    drain(meddled(service, crash))

    seen = view(service, run)
    assert len(crashes) == service.settings.max_attempts
    assert (seen.status, seen.progress.scored, seen.progress.failed) == ("done", 2, 1)
    assert "tile b was given up after 3 attempts" in seen.unranked
    assert "MemoryError" in seen.unranked


def test_a_summary_that_always_crashes_still_ends_the_run(service):
    run = submit(service)
    work.work_once(service)

    while claims.claim(service):
        expire_leases(service)

    assert view(service, run).status == "done"
    [entry] = board(service)
    assert "worker died" in entry.reason


def test_a_worker_that_lost_its_claim_writes_nothing(service):
    run = submit(service)

    work.work_once(meddled(service, lambda _: expire_leases(service)))

    assert view(service, run).progress.queued == 3


def test_a_cancelled_run_gets_no_late_result(service):
    run = submit(service)

    work.work_once(meddled(service, lambda _: cancellation.cancel(service, run)))

    seen = view(service, run)
    assert (seen.status, seen.progress.scored, seen.progress.queued) == ("cancelled", 0, 0)
    assert not claims.any_ready(service)


def test_the_lease_is_renewed_during_slow_work(service):
    run = submit(service, "a")
    brief = tuned(service, lease_seconds=0.2)
    leases = set()

    def renewed_twice():
        with service.database.read() as session:
            leases.add(session.scalar(select(Job.lease_until).where(Job.kind == "score")))
        return len(leases) >= 3

    work.work_once(meddled(brief, lambda _: until(renewed_twice, 30)))

    assert max(leases) > min(leases) > time.time() - 600
    assert view(service, run).progress.scored == 1


def test_metric_versions_are_never_mixed(service):
    def age(run):
        with service.database.write() as session:
            row = session.get(Run, run)
            row.metric_versions = row.metric_versions | {"bias": 0}

    scored = submit(service)
    drain(service)
    age(scored)
    [entry] = board(service)
    assert entry.rank is None
    assert "another version of bias" in entry.reason

    [again] = rescoring.rescore_leaderboard(service, admin(service), "b")
    drain(service)
    assert [(entry.rank, entry.run) for entry in board(service)] == [(1, again)]

    age(pending := submit(service))
    drain(service)
    assert view(service, pending).progress.failed == 3


def test_a_small_run_is_not_starved_by_a_huge_one(service, monkeypatch):
    monkeypatch.setattr(claims, "BATCH_TILES", 3)
    huge = submit(service, [f"t{index}" for index in range(60)], name="huge")
    work.work_once(service)
    small = submit(service)

    served = [work.work_once(service).run_id for _ in range(4)]

    assert served.count(huge) == 2
    assert (view(service, small).status, view(service, huge).status) == ("done", "scoring")


def test_a_waiting_run_says_why(service):
    first, second = submit(service), submit(service)
    assert view(service, first).waiting.reason == "no_worker"

    with heartbeats.announced(tuned(service, lease_seconds=60), "worker"):
        assert [view(service, run).waiting.place for run in (first, second)] == [1, 2]
        claims.claim(service)
        assert (view(service, first).waiting, view(service, second).waiting.place) == (None, 1)
    assert view(service, first).waiting.reason == "no_worker"


def test_an_outage_of_the_storage_costs_no_attempt(service):
    run, volume = submit(service), service.store.backend.root
    away = volume.rename(volume.with_name("away"))

    with heartbeats.announced(tuned(service, lease_seconds=60), "worker"):
        for _ in range(service.settings.max_attempts + 1):
            work.work_once(service)
            assert view(service, run).waiting.reason == "no_storage"
            expire_leases(service)
    away.rename(volume)
    drain(service)

    assert view(service, run).progress.scored == 3


def test_a_lost_raster_fails_its_tile_alone(service):
    run = submit(service)
    service.store.delete([digest("b", 2)])

    drain(service)

    assert view(service, run).progress.failed == 1
    assert "could not be read from storage" in view(service, run).unranked


def test_a_run_can_be_deleted_under_its_worker(service):
    run = submit(service, "a")
    deleted = []

    def delete_once(_):
        deleted.append(deleted or cancellation.delete_run(service, run))

    work.work_once(meddled(service, delete_once))

    with service.database.read() as session:
        assert session.scalars(select(Job)).all() == session.scalars(select(Run)).all() == []

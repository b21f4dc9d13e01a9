"""Rasters go when their last user does, and never from under an upload."""

import io
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import pytest
from sqlalchemy import update
from sqlalchemy.exc import OperationalError

from tests.service import direct
from tests.service.direct import admin, digest, drain, meddled, stored, submit, tuned, view
from tests.service.terrain import predictions as files
from tilescore.errors import InvalidLayout
from tilescore.problems import Conflict, NotFound, Unavailable
from tilescore.service import heartbeats
from tilescore.service.benchmarks.removal import delete_benchmark
from tilescore.service.housekeeping import keep_house
from tilescore.service.runs import cancellation, predictions, rescoring
from tilescore.service.runs import service as run_service
from tilescore.service.storage import garbage
from tilescore.service.tables import Discard
from tilescore.service.uploads import stored_files, stored_layers


def kept(service):
    keep_house(service)
    return {path.name for path in service.store.backend.root.glob("*/*")}


def digests(*offsets, tiles="abc"):
    return {digest(tile, offset) for tile in tiles for offset in offsets}


def much_later(service):
    with service.database.write() as session:
        session.execute(update(Discard).values(due=0))


def open_run(service):
    return run_service.open_run(service, admin(service), direct.new_run())


def test_deleting_frees_just_the_unshared_rasters(service):
    first, other, perfect = (submit(service, offset=offset) for offset in (1, 2, 0))
    direct.publish(service, "ab", "second")
    rescored = rescoring.rescore(service, admin(service), first)

    for run in (first, other, perfect):
        cancellation.delete_run(service, run)
    assert kept(service) == digests(0, 1)
    drain(service)
    assert view(service, rescored).metrics["rmse"].value == pytest.approx(1)

    with pytest.raises(Conflict, match="has 1 run,"):
        delete_benchmark(service, "b")
    delete_benchmark(service, "b", with_runs=True)
    assert kept(service) == digests(0, tiles="ab")


def test_a_deleted_revisions_number_is_not_used_again(service):
    assert [direct.publish(service, tiles) for tiles in ("a", "ab")] == ["b@1", "b@2"]

    delete_benchmark(service, "b@2")

    assert view(service, open_run(service)).benchmark == "b@1"
    assert direct.publish(service, "abc") == "b@3"
    with pytest.raises(NotFound):
        direct.board(service, "b@2")


def test_a_refused_upload_is_freed_in_time(service):
    direct.publish(service)
    sent = [(name, io.BytesIO(data)) for name, data in files({"a": 1, "z": 1}).items()]

    with pytest.raises(InvalidLayout), stored_files(service, sent, "prediction") as upload:
        raise InvalidLayout
    predictions.upload(service, admin(service), open_run(service), {"a": upload.tiles["a"]})

    assert digest("z", 1) in kept(service)
    much_later(service)
    assert kept(service) == digests(0) | {digest("a", 1)}


def test_what_a_failing_disk_took_of_a_batch_is_freed_in_time(service):
    (folder := service.store.backend.root / digest("c", 5)[:2]).rmdir()
    layers = [(name[0], "prediction", data) for name, data in files({"a": 5, "c": 5}).items()]

    with pytest.raises(FileNotFoundError), stored_layers(service, layers):
        pass
    folder.mkdir()

    assert kept(service) == {digest("a", 5)}
    much_later(service)
    assert not kept(service)


def test_what_is_abandoned_expires(service):
    direct.publish(service)
    direct.draft(service, "z")
    idle, busy = open_run(service), open_run(service)
    predictions.upload(service, admin(service), busy, stored(service, "a", "prediction", 1))
    (partial := service.store.backend.incoming / "left").touch()
    assert {digest("z", 0), "left"} <= kept(service)

    os.utime(partial, (0, 0))
    assert kept(tuned(service, abandon_seconds=1e-6)) == digests(0) | {digest("a", 1)}

    assert (view(service, idle).status, view(service, busy).status) == ("expired", "open")
    with pytest.raises(Conflict, match="expired"):
        run_service.finish(service, idle, partial=True)


def test_an_upload_whose_raster_was_freed_under_it_is_not_acknowledged(service):
    old, run = submit(service, "a"), open_run(service)
    halfway = stored(service, "a", "prediction", 2)
    cancellation.delete_run(service, old)

    def acknowledge(_=None):
        with pytest.raises(Unavailable, match="Send it again"):
            predictions.upload(service, admin(service), run, halfway)

    garbage.collect(meddled(service, acknowledge, "delete"))
    acknowledge()

    predictions.upload(service, admin(service), run, stored(service, "a", "prediction", 2))
    much_later(service)
    assert digest("a", 2) in kept(service)


def test_freeing_waits_for_a_backup_and_outlives_a_failure(service):
    cancellation.delete_run(service, submit(service))

    def fail(_):
        raise OSError("down")

    with heartbeats.announced(service, "backup"):
        assert kept(service) == digests(0, 2)
    with pytest.raises(OSError, match="down"):
        garbage.collect(meddled(service, fail, "delete"))
    much_later(service)
    assert kept(service) == digests(0)


def test_uploads_racing_with_deletions_keep_their_rasters(service):
    direct.publish(service, "a")
    caller, ended = admin(service), Event()

    def collect():
        while not ended.wait(0.001):
            with suppress(OperationalError):  # It gives way to uploads.
                garbage.collect(service)

    def churn(seed):
        rng, acknowledged = random.Random(seed), 0
        while acknowledged < 20:
            tiles = stored(service, "a", "prediction", offset := rng.randint(1, 3))
            with suppress(Unavailable):
                run = run_service.submit(service, caller, direct.new_run(), tiles)
                ended.wait(0.01)
                assert service.store.has(digest("a", offset))
                cancellation.delete_run(service, run)
                acknowledged += 1

    with ThreadPoolExecutor(4) as pool:
        collecting = pool.submit(collect)
        try:
            list(pool.map(churn, range(3)))
        finally:
            ended.set()
        collecting.result()

    assert kept(service) == {digest("a", 0)}

"""Faults that strike while one tile is half uploaded and others are being scored.

Afterwards each tile has had one result written, soon, and the summary equals offline scoring.
"""

import os
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from threading import Barrier, Event

import httpx2
import pytest
import redis

import tilescore
from tests.service import trouble
from tests.service.rig import rig as new_rig
from tests.service.servers import PATIENCE, is_gone, until
from tests.service.terrain import PROTOCOL, heights, npy, predictions, references, unique, write
from tilescore.service.jobs.broker import TASK, celery_app
from tilescore.service.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds children through /proc")

TILES = "abcdefgh"
RECOVERY_SECONDS = 30
_offsets = count(1)


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("truth"), references(TILES))
    tilescore.score(folder, folder, PROTOCOL)  # Workers then find the kernels compiled.
    return folder


@pytest.fixture(scope="module", params=["embedded", "production"])
def rig(request, tmp_path_factory, truth):
    folder = tmp_path_factory.mktemp(request.param)
    settings = {"lease_seconds": 1, "variables": trouble.install(folder)}
    with new_rig(folder, request.param, **settings) as rig, rig.client() as client:
        metrics = {"metrics": [*PROTOCOL["metrics"], "trouble"]}
        client.create_benchmark("faults", truth, PROTOCOL, metrics)
        rig.note_writes()
        yield rig


class Trial:
    def __init__(self, rig, client, truth, folder):
        self.rig, self.truth, self.folder = rig, truth, folder
        self.run = client.run("faults", model="m", version=unique())
        self.offsets = {tile: next(_offsets) / 8 for tile in TILES}

    def put(self, tiles):
        for tile in tiles:
            self.run.put(tile, heights(tile, self.offsets[tile]))
        self.run.flush()

    @contextmanager
    def midway(self):
        """Yields a scoring process that is in the middle of a batch, during an upload."""
        sending, resume = Event(), Event()

        def halting():
            yield (data := npy(heights("e", self.offsets["e"])))[:200]
            sending.set()
            resume.wait()
            yield data[200:]

        def upload():
            with self.rig.http() as http, suppress(httpx2.TransportError):
                http.put(f"/v1/runs/{self.run.id}/tiles/e", content=halting())

        (hold := self.rig.folder / "hold").touch()
        for stale in self.rig.folder.glob("held-*"):
            stale.unlink()
        with ThreadPoolExecutor() as pool:
            try:
                self.put("abcd")
                [held] = until(lambda: list(self.rig.folder.glob("held-*")))
                uploading = pool.submit(upload)
                assert sending.wait(PATIENCE)
                yield int(held.name.partition("-")[2])
            finally:
                hold.unlink()
                resume.set()
            uploading.result()

    def has_paused(self):
        """Whether the held batch is scored, and no other is in hand. Later tiles need a hint."""
        view = self.run.view()
        return view.progress.scored and (view.waiting or not view.progress.queued)

    def check(self, failed=""):
        """Upload what the server does not say that it has, and compare the outcome."""
        deadline = time.monotonic() + RECOVERY_SECONDS
        self.put(self.run.missing())
        self.run.finish()
        view = self.run.wait(deadline - time.monotonic())

        good = {tile: offset for tile, offset in self.offsets.items() if tile not in failed}
        offline = tilescore.score(write(self.folder, predictions(good)), self.truth, PROTOCOL)
        assert {name: view.metrics[name] for name in offline.metrics} == offline.metrics
        assert (view.coverage, view.progress.failed) == (offline.coverage, len(failed))
        assert self.rig.writes(self.run.id) == [1] * len(TILES)
        return view


@pytest.fixture
def trial(rig, truth, tmp_path):
    with rig.client() as client:
        yield Trial(rig, client, truth, tmp_path)


production_only = pytest.mark.parametrize("rig", ["production"], indirect=True)


def test_a_scoring_process_is_killed(rig, trial):
    with trial.midway() as scorer:
        rig.kill_scorer(scorer)
    trial.check()


def test_a_scoring_process_freezes_past_its_lease_and_then_writes_nothing(rig, trial):
    with trial.midway() as scorer:
        os.kill(scorer, signal.SIGSTOP)
        try:
            until(lambda: (waiting := trial.run.view().waiting) and waiting.reason == "no_worker")
            time.sleep(0.5)
        finally:
            os.kill(scorer, signal.SIGCONT)
    trial.check()


def test_the_api_is_killed_and_the_client_rides_it_out(rig, trial):
    with ThreadPoolExecutor() as pool, trial.midway():
        rig.kill("api")
        retrying = pool.submit(trial.put, "fg")
        rig.start("api")
        retrying.result()
    assert trial.run.missing() == ["e", "h"]
    trial.check()


@production_only
def test_a_worker_is_killed_and_takes_its_children_along(rig, trial):
    with trial.midway() as scorer:
        rig.kill("worker")
        until(lambda: is_gone(scorer), 30)
    rig.start("worker")
    trial.check()


def test_a_worker_that_is_told_to_stop_finishes_its_batch(rig, trial):
    part = "worker" if rig.postgres else "api"
    with trial.midway():
        rig.processes[part].terminate()
        time.sleep(0.5)
    assert rig.processes[part].wait(30) == 0
    assert rig.writes(trial.run.id)
    rig.start(part)
    trial.check()


@production_only
def test_redis_is_stopped(rig, trial):
    with trial.midway(), redis.Redis("127.0.0.1", rig.redis_port) as client:
        # A worker that held a message by now would be unable to acknowledge it.
        trial.put("f")
        until(lambda: client.llen("tilescore"), 30)
        rig.kill("redis")
    until(trial.has_paused, 30)
    time.sleep(0.5)
    trial.put("g")
    rig.start("redis")
    trial.check()


@production_only
def test_redis_is_frozen(rig, trial):
    with trial.midway():
        rig.processes["redis"].send_signal(signal.SIGSTOP)
    try:
        until(trial.has_paused, 30)
        time.sleep(0.2)
        trial.put("fg")
        until(lambda: (waiting := trial.run.view().waiting) and waiting.reason == "no_broker", 30)
    finally:
        rig.processes["redis"].send_signal(signal.SIGCONT)
    trial.check()


@production_only
def test_redis_is_flushed(rig, trial):
    with trial.midway(), redis.Redis("127.0.0.1", rig.redis_port) as client:
        trial.put("fg")
        until(lambda: client.llen("tilescore"), 30)
        client.flushall()
    trial.check()


@production_only
def test_a_message_is_delivered_many_times(rig, trial):
    settings = Settings.model_construct(broker_url=rig.env["TILESCORE_BROKER_URL"])
    with trial.midway(), celery_app(settings) as app:
        for _ in range(5):
            app.send_task(TASK, task_id="the-same")
    trial.check()


@production_only
def test_postgresql_is_restarted(rig, trial):
    with trial.midway(), rig.http() as http:
        rig.processes["postgres"].send_signal(signal.SIGQUIT)  # As in a crash: with no checkpoint.
        rig.processes["postgres"].wait()
        assert http.get("/readyz").status_code == 503
    rig.start("postgres")
    trial.check()


def test_the_storage_is_away_for_longer_than_all_attempts(rig, trial):
    volume = rig.folder / "data" / "rasters"
    with trial.midway():
        trial.put("fg")
        away = volume.rename(volume.with_name("away"))
    try:
        until(lambda: (waiting := trial.run.view().waiting) and waiting.reason == "no_storage", 30)
        time.sleep(4)
    finally:
        away.rename(volume)
    trial.check()


def test_the_disk_is_full(rig, trial):
    api, unlimited = rig.processes["api"].pid, resource.getrlimit(resource.RLIMIT_FSIZE)
    with trial.midway(), rig.http() as http:
        resource.prlimit(api, resource.RLIMIT_FSIZE, (100, unlimited[1]))
        try:
            data = npy(heights("f", trial.offsets["f"]))
            refusal = http.put(f"/v1/runs/{trial.run.id}/tiles/f", content=data)
        finally:
            resource.prlimit(api, resource.RLIMIT_FSIZE, unlimited)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert not any((rig.folder / "data" / "rasters" / "incoming").iterdir())
    trial.check()


def test_two_uploads_of_each_tile_and_two_finishes_at_once(rig, trial):
    together = Barrier(2)

    def race(_):
        with rig.http() as http:
            for tile, offset in trial.offsets.items():
                together.wait(PATIENCE)
                path = f"/v1/runs/{trial.run.id}/tiles/{tile}"
                http.put(path, content=npy(heights(tile, offset))).raise_for_status()
            together.wait(PATIENCE)
            http.post(f"/v1/runs/{trial.run.id}/finish").raise_for_status()

    with ThreadPoolExecutor() as pool:
        list(pool.map(race, range(2)))
    trial.check()


def test_a_tile_crashes_its_worker_every_time(trial):
    trial.offsets["c"] = trouble.CRASH

    assert "tile c was given up after 3 attempts: its worker died" in trial.check("c").unranked


def test_a_tile_is_over_the_time_limit(tmp_path, truth):
    settings = {"lease_seconds": 1, "tile_seconds": 2, "max_attempts": 1}
    with (
        new_rig(tmp_path, "embedded", variables=trouble.install(tmp_path), **settings) as rig,
        rig.client() as client,
    ):
        client.create_benchmark("faults", truth, PROTOCOL, {"metrics": ["rmse", "trouble"]})
        run = client.run("faults", model="m", version="1")

        run.put("a", heights("a", trouble.HANG))
        assert "longer than the limit of 2 s" in run.tile("a").error
        run.put("a", heights("a", 1))
        assert run.tile("a").scores["rmse"] == pytest.approx(1)

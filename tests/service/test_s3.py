"""Against a real S3 server."""

import os
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import trustme
from sqlalchemy import select

from tests.service import direct, servers
from tests.service.direct import digest, drain, submit, view
from tests.service.proxy import proxy
from tests.service.terrain import unique
from tilescore.errors import InvalidInput
from tilescore.problems import Unavailable
from tilescore.service.housekeeping import keep_house
from tilescore.service.jobs import work
from tilescore.service.jobs.waiting import NO_STORAGE
from tilescore.service.runs import cancellation
from tilescore.service.storage.backup import back_up, restore
from tilescore.service.storage.opening import open_store
from tilescore.service.tables import Job


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def variables(s3, monkeypatch):
    for name in filter(servers.FOREIGN.match, list(os.environ)):
        monkeypatch.delenv(name)
    for name, value in s3[0].items():
        monkeypatch.setenv(name, value)


def in_bucket(folder):
    return direct.deployment(folder, storage_url=f"s3://rasters/{unique()}/")


def test_rasters_are_scored_from_a_bucket_and_freed_there(tmp_path):
    with in_bucket(tmp_path) as service:
        run = submit(service)
        drain(service)
        assert view(service, run).metrics["rmse"].value == pytest.approx(2)
        assert service.store.has(digest("a", 2))

        cancellation.delete_run(service, run)
        keep_house(service)

        assert [service.store.has(digest("a", offset)) for offset in (0, 2)] == [True, False]
        service.store.delete([digest("a", 2)])
        with pytest.raises(FileNotFoundError):
            list(service.store.get([digest("a", 2)]))
    assert not (tmp_path / "rasters").exists()


def test_a_backup_moves_from_one_bucket_to_another(tmp_path):
    with in_bucket(tmp_path / "old") as old, in_bucket(tmp_path / "new") as new:
        run = submit(old)
        back_up(old, tmp_path / "backup")
        restore(new, tmp_path / "backup")
        drain(new)

        assert view(new, run).progress.scored == 3


def test_blobs_of_any_size_come_back_in_order():
    store, blobs = open_store("s3://rasters"), [os.urandom(4**size) for size in range(13)]

    assert list(store.get(store.put(blobs))) == blobs


def test_a_wrong_bucket_or_key_is_a_failure_of_the_storage(monkeypatch):
    open_store("s3://rasters").check()
    with pytest.raises(OSError, match="NoSuchBucket"):
        open_store("s3://absent").check()

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(OSError, match="403"):
        open_store("s3://rasters").put([b"."])


def test_scoring_outlasts_a_frozen_bucket(s3, tmp_path):
    with in_bucket(tmp_path) as service, ThreadPoolExecutor() as pool:
        run = submit(service)
        s3[1].send_signal(signal.SIGSTOP)
        try:
            scoring = pool.submit(drain, service)
            with pytest.raises(TimeoutError):
                scoring.result(1)
        finally:
            s3[1].send_signal(signal.SIGCONT)
        scoring.result()

        assert view(service, run).progress.scored == 3


def test_a_bucket_that_is_not_the_databases_is_left_alone(tmp_path):
    with in_bucket(tmp_path / "ours") as ours, in_bucket(tmp_path / "theirs") as theirs:
        run = submit(ours)
        submit(theirs)
        empty = f"s3://rasters/{unique()}"

        for url in (empty, theirs.settings.storage_url):
            with direct.deployment(tmp_path / "ours", storage_url=url, migrate=False) as astray:
                for refusing in (astray.store.attach, lambda: astray.store.put([b"."])):
                    with pytest.raises(Unavailable, match="not this database's"):
                        refusing()
                fail_repeatedly(astray)
        drain(ours)

        assert view(ours, run).progress.scored == 3
        assert open_store(empty).read_marker(patient=True) is None
        assert [store.is_empty() for store in (open_store(empty), ours.store.backend)] == [1, 0]


def fail_repeatedly(service):
    for _ in range(service.settings.max_attempts + 1):
        assert work.work_once(service) is None
        direct.expire_leases(service)


def test_a_profile_gives_the_keys_and_the_endpoint(s3, tmp_path, monkeypatch):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    keys = "".join(f"{name.lower()} = {s3[0][name]}\n" for name in names)
    endpoint = f"endpoint_url = {s3[0]['AWS_ENDPOINT_URL']}\n"
    (config := tmp_path / "config").write_text(f"[profile scores]\n{keys}{endpoint}")
    for name in (*names, "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))

    monkeypatch.setenv("AWS_PROFILE", "scores")
    store = open_store("s3://rasters")
    assert list(store.get(store.put([b"."]))) == [b"."]

    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(InvalidInput, match="absent"):
        open_store("s3://rasters")


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_authority_is_trusted_once_aws_or_the_system_has_it(
    s3, tmp_path, monkeypatch, variable
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with proxy(s3[0]["AWS_ENDPOINT_URL"], certificate=authority.issue_cert("127.0.0.1")) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(OSError, match="certificate verify failed"):
            open_store("s3://rasters").check()

        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        store = open_store("s3://rasters")
        assert list(store.get(store.put([b"."]))) == [b"."]


@contextmanager
def behind_proxy(s3, folder, monkeypatch, refuse):
    with proxy(s3[0]["AWS_ENDPOINT_URL"], refuse) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with in_bucket(folder) as service:
            yield service


def test_slow_down_is_waited_out_and_costs_no_attempt(s3, tmp_path, monkeypatch):
    refusals, pauses = Counter(), []
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=pauses.append))

    def refuse(method, path):
        if refusals[key := (method, path.rpartition("/")[2])] > 0:
            refusals[key] -= 1
            return 503, "SlowDown"
        return None

    with behind_proxy(s3, tmp_path, monkeypatch, refuse) as service:
        refusals["PUT", digest("a", 2)] = 7
        run = submit(service)
        assert len(pauses) == 7
        assert sum(pauses) > 2  # Seven draws from up to 1, 2, 4, 8, 16, 20 and 20 s.

        # Only this key is throttled, so the store looks sound to any probe.
        refusals["GET", digest("a", 2)] = 1000
        fail_repeatedly(service)
        refusals.clear()
        drain(service)

        assert view(service, run).progress.scored == 3


def test_a_store_without_bulk_delete_frees_rasters(s3, tmp_path, monkeypatch):
    def refuse(method, _path):
        return (501, "NotImplemented") if method == "POST" else None

    with behind_proxy(s3, tmp_path, monkeypatch, refuse) as service:
        cancellation.delete_run(service, submit(service))
        keep_house(service)

        assert [service.store.has(digest("a", offset)) for offset in (0, 2)] == [True, False]


def test_a_read_that_outlasts_the_time_limit_costs_no_attempt(s3, tmp_path):
    def refuse(method, path):
        return (503, "SlowDown") if method == "GET" and path.endswith(digest("a", 2)) else None

    with in_bucket(tmp_path) as service, proxy(s3[0]["AWS_ENDPOINT_URL"], refuse) as url:
        submit(service)
        limits = {"tile_seconds": 2, "lease_seconds": 2}
        settings = service.settings.model_copy(update=limits).model_dump_json()
        child = [sys.executable, "-m", "tilescore.service.jobs.child"]
        env = os.environ | {"AWS_ENDPOINT_URL": url, "AWS_MAX_ATTEMPTS": "100"}
        with subprocess.Popen(child, stdin=subprocess.PIPE, env=env, bufsize=0) as worker:
            worker.stdin.write(f"{settings}\n".encode())
            assert worker.wait(servers.PATIENCE) == 1

        with service.database.read() as session:
            jobs = session.execute(select(Job.attempts, Job.failure).where(Job.kind == "score"))
            assert jobs.all() == [(0, NO_STORAGE)] * 3

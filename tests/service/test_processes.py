"""Servers and workers as processes: stopped, killed, restarted and configured."""

import os
import signal
import sys
import time

import pytest

from tests.service import servers
from tests.service.servers import descendants, is_gone, until
from tests.service.terrain import (
    TILES,
    heights,
    npy,
    ok,
    open_run,
    predictions,
    publish,
    refused,
    submit,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="finds children through /proc")
ONE_HIGH = predictions(dict.fromkeys(TILES, 1))


def test_acknowledged_uploads_survive_a_killed_server(tmp_path):
    with servers.serve(tmp_path, workers=0) as first, first.http() as http:
        run = ok(submit(http, publish(http)["id"], ONE_HIGH, wait=0.3))
        assert (run["status"], run["progress"]["queued"]) == ("scoring", 3)
        assert run["waiting"]["reason"] == "no_worker"
        first.process.kill()

    with servers.serve(tmp_path, workers=1) as second, second.http(first.token) as http:
        view = ok(http.get(f"/v1/runs/{run['id']}?wait=170"))

    assert view["metrics"]["rmse"]["value"] == pytest.approx(1)
    assert second.process.returncode == 0
    assert "Traceback" not in (tmp_path / "serve.log").read_text()


def test_a_stopping_server_finishes_the_upload_in_progress(tmp_path):
    with servers.serve(tmp_path, workers=0) as server, server.http() as http:
        run, data = open_run(http, publish(http)["id"]), npy(heights("a"))

        def body():
            yield data[:100]
            server.process.terminate()
            until(lambda: "Stopping" in (tmp_path / "serve.log").read_text())
            time.sleep(1)
            yield data[100:]

        ok(http.put(f"{run}/tiles/a", content=body()))
        assert server.process.wait(30) == 0


@linux_only
def test_workers_log_to_a_terminal_that_stops_background_writers(tmp_path):
    port, (screen, terminal) = servers.free_port(), os.openpty()
    serve = [*servers.TILESCORE, "serve", f"--data={tmp_path}", f"--port={port}", "--workers=1"]
    in_terminal = f'exec <>{os.ttyname(terminal)} >&0 2>&0; stty tostop && exec "$@"'
    env = servers.environment(tmp_path, admin_token="secret", log_level="info")
    command, log = ["sh", "-c", in_terminal, "sh", *serve], tmp_path / "log"

    with (
        os.fdopen(screen, "rb"),
        os.fdopen(terminal, "rb"),
        servers.process(command, log, env=env, start_new_session=True) as child,
        servers.Server(f"http://127.0.0.1:{port}", "secret", tmp_path, child).http() as http,
    ):
        until(lambda: servers.answers(child, log, lambda: http.get("/healthz")))

        assert ok(submit(http, publish(http)["id"], ONE_HIGH))["status"] == "done"


@linux_only
def test_a_killed_worker_is_replaced_and_none_outlives_the_server(tmp_path):
    with servers.serve(tmp_path, workers=1) as server, server.http() as http:
        [worker] = descendants(server.process.pid)
        os.kill(worker, signal.SIGKILL)

        assert ok(submit(http, publish(http)["id"], ONE_HIGH))["status"] == "done"

        [successor] = descendants(server.process.pid)
        server.process.kill()
        until(lambda: is_gone(successor), 30)


def test_the_operators_token_limits_and_storage_are_honoured(tmp_path):
    with servers.serve(tmp_path, workers=0, admin_token="first-secret"):
        assert not (tmp_path / "data" / "admin-token").exists()

    settings = {
        "admin_token": "second-secret",
        "max_raster_size": "2KiB",
        "max_upload_size": "8KiB",
    }
    with servers.serve(tmp_path, workers=0, **settings) as server, server.http() as http:
        with server.http("first-secret") as earlier:
            refused(earlier.get("/v1/runs"), 401, "unauthorized")
        bench = publish(http)["id"]
        tile = f"{open_run(http, bench)}/tiles/a"
        refused(http.put(tile, content=bytes(3000)), 413, "too_large", "2,048")
        refused(submit(http, bench, {"a.npy": bytes(3000)}), 413, "too_large", "a.npy")
        refused(submit(http, bench, {"a.npy": bytes(9000)}), 413, "too_large", "8,192")

        (incoming := tmp_path / "data" / "rasters" / "incoming").rmdir()
        refused(http.put(tile, content=npy(heights("a", 1))), 503, "unavailable", "storage")
        refused(http.get("/readyz"), 503, "unavailable")
        incoming.mkdir()
        ok(http.put(tile, content=npy(heights("a", 1))))

"""A body is read only if it is wanted, in bounded memory, and for a bounded time."""

import asyncio
import socket
import tracemalloc
from itertools import count
from threading import Event
from types import SimpleNamespace
from urllib.parse import urlsplit
from zipfile import ZIP_DEFLATED

import numpy as np
import pytest

from tests.service import direct, servers
from tests.service.asgi import FILE_PART, FORM, JSON, Call, application, asynchronous, until
from tests.service.terrain import heights, npy, open_run, publish, zipped
from tilescore.problems import Problem, Unavailable
from tilescore.service import uploads
from tilescore.service.http import bodies, guard, receiving
from tilescore.service.http.receiving import PACE_BYTES, MemoryBudget
from tilescore.service.requests import NewToken
from tilescore.service.runs import service as run_service
from tilescore.service.tokens import service as token_service

MIB = 1 << 20
UPLOADS = {
    "PUT /v1/runs/{run}/tiles/a": {},
    "PUT /v1/runs/{run}/tiles": {},
    "POST /v1/runs/{run}/tiles": FORM,
    "POST /v1/benchmarks/{benchmark}/submissions?model=m&version=1": FORM,
    "PUT /v1/benchmarks/{draft}/tiles/a/reference": {},
    "POST /v1/benchmarks/{draft}/tiles": FORM,
}
OTHER_BODIES = {"POST /v1/runs/{run}/gates": JSON, "PATCH /v1/benchmarks/{draft}/tiles": JSON}
SCENE = {"PUT /v1/runs/{run}/scenes/s": {}}


@pytest.fixture
def service(tmp_path):
    with direct.deployment(tmp_path) as service:
        yield service


@pytest.fixture
def names(service):
    benchmark = direct.publish(service)
    run = run_service.open_run(service, direct.admin(service), direct.new_run(benchmark))
    return {"run": run, "benchmark": benchmark, "draft": direct.draft(service)}


@pytest.fixture
def traced():
    """Gives the MiB that have been allocated since its first call, and not freed."""

    def held():
        tracemalloc.start()
        return tracemalloc.get_traced_memory()[0] / MIB

    yield held
    tracemalloc.stop()


@asynchronous
async def test_no_byte_is_read_for_what_is_missing_or_anothers(service, names):
    app, missing = application(service), dict.fromkeys(names, "nothing")
    stranger = token_service.create(service, NewToken(name="stranger", scope="submit")).token
    owners = await Call(app, "PUT /v1/runs/{run}/tiles/a".format(**names), npy(heights("a")))
    assert owners.status == 202
    for line, headers in (UPLOADS | OTHER_BODIES | SCENE).items():
        call = await Call(app, line.format(**missing), b"{}", headers=headers)
        assert (call.status, call.bytes_read) == (404, 0), line
        if "{benchmark}" not in line:
            call = await Call(app, line.format(**names), b"{}", headers=headers, token=stranger)
            assert (call.status, call.bytes_read) == (403, 0), line


async def stall(app, line, headers, size, sent):
    call, chunk = Call(app, line, FILE_PART, size, headers), bytes(PACE_BYTES)
    for _ in range(sent // len(chunk)):
        call.send(chunk)
    await until(call.has_read_all)
    return call


@asynchronous
async def test_large_bodies_wait_on_disk(service, names, traced):
    app = application(service)
    await Call(app, "GET /v1/runs/nothing/gates")  # Routes are built when first asked for.
    traced()
    for line, headers in UPLOADS.items():
        call = await stall(app, line.format(**names), headers, 256 * MIB, 20 * MIB)
        assert traced() < 10, line
        assert not call.task.done()


@asynchronous
async def test_small_bodies_share_a_budget_and_the_rest_are_taken_from_disk(
    service, names, traced, monkeypatch
):
    monkeypatch.setattr(bodies, "_MEMORY", budget := MemoryBudget(8 * MIB))
    app, tile = application(service), "PUT /v1/runs/{run}/tiles/a".format(**names)
    await Call(app, "GET /v1/runs/nothing/gates")
    traced()
    calls = [
        await stall(app, line.format(**names), headers, 4 * MIB, 3 * MIB)
        for line, headers in 2 * [*UPLOADS.items()]
    ]

    assert traced() < 8 + 10  # Of the 36 MiB that were sent.
    assert (budget.free, (await Call(app, tile, npy(heights("a")))).status) == (0, 202)
    for call in calls:
        call.leave()
        await call
    assert budget.free == 8 * MIB


@asynchronous
async def test_large_json_bodies_share_a_budget_and_hold_up_no_small_one(
    service, names, monkeypatch
):
    monkeypatch.setattr(guard, "JSON_MEMORY_BYTES", 3 * MIB)
    app, new = application(service), {"benchmark": "b", "model": "m", "version": "1"}
    large = b" " * MIB + b"{}"
    stalled = await stall(app, "POST /v1/runs", JSON, 4 * MIB, 3 * MIB)

    assert (await Call(app, "POST /v1/runs", large, headers=JSON)).json()["code"] == "unavailable"
    assert (await Call(app, "POST /v1/runs", new)).status == 201
    stalled.leave()
    await stalled
    assert (await Call(app, "POST /v1/runs", large, headers=JSON)).status == 422


@asynchronous
async def test_two_large_uploads_are_unpacked_at_once_and_small_ones_pass_them(
    service, names, monkeypatch
):
    unpacking, go_on, members = [], Event(), uploads.members

    def held(file):
        unpacking.append(file)
        go_on.wait(60)
        return members(file)

    monkeypatch.setattr(uploads, "members", held)
    app, tiles = application(service), "PUT /v1/runs/{run}/tiles".format(**names)
    archive = zipped({"prediction/a": npy(np.zeros((12, 16)))}, compression=ZIP_DEFLATED)
    calls = [Call(app, tiles, archive) for _ in range(50)]
    await until(lambda: len(unpacking) >= 2 and all(call.has_read_all() for call in calls))

    assert (await Call(app, f"{tiles}/b", npy(heights("b")))).status == 202
    assert len(unpacking) == 2
    go_on.set()
    assert {(await call).status for call in calls} == {202}


@pytest.mark.parametrize("trickle", [b"", b" "], ids=["stalled", "trickling"])
@asynchronous
async def test_a_slow_body_is_timed_out(service, names, trickle):
    app = application(direct.tuned(service, body_timeout_seconds=0.05))
    calls = [
        Call(app, line.format(**names), FILE_PART, MIB, headers)
        for line, headers in (UPLOADS | OTHER_BODIES).items()
    ]
    while not all(call.task.done() for call in calls):
        for call in calls if trickle else ():
            call.send(trickle)
        await asyncio.sleep(0.005)

    assert {(call.status, call.json()["code"]) for call in calls} == {(408, "request_timeout")}
    assert isinstance(Problem(**calls[0].json()).error(), Unavailable)  # The client tries again.


@asynchronous
async def test_a_body_that_keeps_coming_may_take_any_time(service, names, monkeypatch):
    # By this clock each part takes 40 seconds, of the 60 that are allowed.
    monkeypatch.setattr(receiving, "time", SimpleNamespace(monotonic=count(0, 40).__next__))
    app = application(service)
    line = "POST /v1/benchmarks/b/submissions?model=m&version=1&partial=true"
    start = FILE_PART + npy(heights("a")) + b"\r\n--cut--\r\n"
    call = Call(app, line, start + b" " * PACE_BYTES, len(start) + 11 * PACE_BYTES, FORM)
    for _ in range(10):
        await until(lambda: call.has_read_all() or call.task.done())
        call.send(b" " * PACE_BYTES)

    assert (await call).json()["status"] == "scoring"


def test_the_connection_of_a_stalled_body_is_closed(tmp_path):
    with (
        servers.serve(tmp_path, workers=0, body_timeout_seconds=1) as server,
        server.http() as http,
    ):
        address, run = urlsplit(server.url), open_run(http, publish(http)["name"])
        head = f"PUT {run}/tiles/a HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {server.token}"
        with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
            connection.sendall(f"{head}\r\nContent-Length: 1000\r\n\r\nsome".encode())

            assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408 ")

"""Uploads that go wrong, and programs that end, fork or are interrupted in the middle of them."""

import signal
import subprocess
import sys
from contextlib import suppress
from textwrap import dedent

import numpy as np
import pytest

from tests.service.servers import PATIENCE, free_port, until
from tests.service.terrain import PROTOCOL, heights, references, unique, write
from tilescore import Client
from tilescore.client.outbox import THREADS
from tilescore.errors import ShapeMismatch
from tilescore.problems import Unavailable

TILES = [f"t{number:03}" for number in range(300)]
START = f"""
import sys
import numpy as np
from tilescore import Client

client = Client(*sys.argv[1:3], patience=3600)
run, good = client.get_run(sys.argv[3]), np.ones({heights("a").shape})
"""


@pytest.fixture(scope="module")
def bench(embedded, tmp_path_factory):
    with embedded.client() as client:
        folder = write(tmp_path_factory.mktemp("truth"), references(TILES))
        return client.create_benchmark(unique(), folder, PROTOCOL).name


@pytest.fixture
def run(embedded, bench):
    with embedded.client() as client:
        yield (made := client.run(bench, model="m", version="1", resume=False))
        made.cancel()


@pytest.fixture
def program(embedded, run):
    """Runs code that has `client`, `run` and a `good` array."""

    def finished(code, url=embedded.url):
        command = [sys.executable, "-c", START + dedent(code), url, embedded.token, run.id]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    return finished


def requests_of(run):
    seen = []
    run._connection._http().event_hooks["request"].append(seen.append)
    return seen


@pytest.mark.parametrize("ending", ["", "client.close()"])
def test_a_program_that_never_flushes_loses_no_tile(program, run, ending):
    done = program(f"for tile in run.missing(): run.put(tile, good)\n{ending}")

    assert (done.returncode, done.stderr, run.missing()) == (0, "", [])


def test_a_refusal_that_nothing_raised_is_told_at_the_end(program):
    assert "tile t007 is 3×3" in program("run.put('t007', np.ones((3, 3)))").stderr


def test_forked_processes_share_a_handle(program, run):
    done = program("""
        from multiprocessing import get_context

        def share(tiles):
            for tile in tiles:
                run.put(tile, good)
            run.flush()

        tiles = run.missing()
        for tile in tiles[::3]:
            run.put(tile, good)
        children = [get_context("fork").Process(target=share, args=[tiles[n::3]]) for n in (1, 2)]
        for child in children:
            child.start()
        for child in children:
            child.join()
            assert child.exitcode == 0
    """)

    assert (done.returncode, run.missing()) == (0, []), done.stderr


@pytest.mark.parametrize(
    "code",
    [
        "with run:\n    run.put('t000', good)\n    time.sleep(3600)",
        "with client:\n    run.put('t000', good)\n    time.sleep(3600)",
        "while True:\n    run.put('t000', bytes(1 << 20))",
        "run.put('t000', good)\nrun.flush()",
    ],
)
def test_ctrl_c_ends_a_program_whose_server_is_gone(program, code):
    interrupt = """
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client._connection._answered = True
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    """

    done = program(dedent(interrupt) + code, f"http://127.0.0.1:{free_port()}")

    assert done.returncode == -signal.SIGINT, done.stderr


def test_batches_that_waited_behind_a_dead_server_are_tried_once():
    with Client(f"http://127.0.0.1:{free_port()}", "token", patience=1) as client:
        seen = requests_of(run := client.get_run("r"))
        for number, tile in enumerate(TILES[: THREADS + 5], 1):
            run.put(tile, heights(tile))
            until(lambda n=number: len({request.url for request in seen}) >= min(n, THREADS))
        with pytest.raises(Unavailable):
            run.flush()

    assert sum(request.url.path.endswith("/tiles") for request in seen) == 1


def test_a_run_of_nothing_but_refusals_fails_after_a_few_requests(run):
    def upload():
        with run:
            for tile in TILES:
                run.put(tile, np.ones((3, 3)))

    seen = requests_of(run)
    with pytest.raises(ShapeMismatch):
        upload()

    assert len(seen) < len(TILES) / 5


def test_a_caller_that_catches_refusals_loses_no_other_tile(run):
    bad = TILES[20:40]

    for tile in TILES[:60]:
        with suppress(ShapeMismatch):
            run.put(tile, np.ones((3, 3)) if tile in bad else heights(tile))
    with suppress(ShapeMismatch):
        run.flush()

    assert run.missing() == bad + TILES[60:]

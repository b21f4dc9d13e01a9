"""The embedded deployment's workers: child processes, each woken through its standard input."""

import logging
import os
import subprocess
import sys
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import IO, cast

from tilescore.service.settings import Settings

log = logging.getLogger(__name__)

STOP_SECONDS = 5.0


class LocalPool:
    """Keeps `size` workers alive, from `start` until `stop`.

    They share no lock or queue with each other, so a killed one takes nothing else with it.
    """

    reachable = True

    def __init__(self, settings: Settings, size: int) -> None:
        self._settings = settings.model_dump_json(exclude={"admin_token"})
        self._size = size
        self._workers: list[subprocess.Popen[bytes]] = []
        self._lock = Lock()
        self._ended = Event()
        self._supervisor = Thread(target=self._supervise, name="pool", daemon=True)

    def start(self) -> None:
        """Start the workers."""
        with self._lock:
            self._workers = [self._spawn() for _ in range(self._size)]
        self._supervisor.start()

    def hint(self) -> None:
        """Wake every worker."""
        with self._lock:
            for worker in self._workers:
                # A full pipe holds hints enough, and a dead worker's successor looks for itself.
                with suppress(BlockingIOError, BrokenPipeError):
                    os.write(_input(worker).fileno(), b".")

    def stop(self) -> None:
        """Let the workers finish their batches, if they can do so soon."""
        self._ended.set()
        self._supervisor.join()
        with self._lock:
            workers, self._workers = self._workers, []
        for worker in workers:
            worker.terminate()
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(STOP_SECONDS / len(workers))
            worker.kill()
            worker.wait()
            _input(worker).close()

    def _spawn(self) -> subprocess.Popen[bytes]:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "tilescore.service.jobs.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            process_group=0,  # Ctrl-C is for the server, which then stops its workers.
        )
        _input(worker).write(self._settings.encode() + b"\n")
        os.set_blocking(_input(worker).fileno(), False)
        return worker

    def _supervise(self) -> None:
        while not self._ended.wait(0.5):
            with self._lock:
                for index, worker in enumerate(self._workers):
                    if worker.poll() is not None:
                        log.warning("Worker %d ended with status %d", worker.pid, worker.returncode)
                        self._workers[index] = self._spawn()
                        _input(worker).close()


def _input(worker: subprocess.Popen[bytes]) -> IO[bytes]:
    return cast(IO[bytes], worker.stdin)

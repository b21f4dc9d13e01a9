"""Sending in the background, in batches that form by themselves."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Condition
from typing import Generic, TypeVar

T = TypeVar("T")

THREADS = 3
BATCH_BYTES = 8 << 20
BATCH_TILES = 250


class Outbox(Generic[T]):
    """Sends items in the background: each at once if a thread is free, or else with the next batch.

    So a slow producer's items never wait, and a quick one's share the cost of a request. One that
    gets a whole batch ahead waits, which bounds memory.
    """

    def __init__(self, send: Callable[[list[T]], object]) -> None:
        self._send = send
        self._pool = ThreadPoolExecutor(THREADS, thread_name_prefix="tilescore-upload")
        self._changed = Condition()
        self._waiting: list[T] = []
        self._bytes = self._senders = 0
        self._errors: deque[BaseException] = deque()

    def add(self, item: T, size: int) -> None:
        """Have `item` sent, and raise the error of an earlier batch if one has failed."""
        with self._changed:
            while self._bytes >= BATCH_BYTES or len(self._waiting) >= BATCH_TILES:
                self._changed.wait()
            self._waiting.append(item)
            self._bytes += size
            if self._senders < THREADS:
                self._pool.submit(self._drain)
                self._senders += 1
            if self._errors:
                raise self._errors.popleft()

    def flush(self) -> None:
        """Wait until everything has been sent, and then raise the first error."""
        with self._changed:
            self._changed.wait_for(lambda: not self._senders)
            errors, self._errors = self._errors, deque()
        if errors:
            raise errors[0]

    def _drain(self) -> None:
        while batch := self._take():
            try:
                self._send(batch)
            except BaseException as error:
                self._errors.append(error)

    def _take(self) -> list[T]:
        with self._changed:
            batch, self._waiting, self._bytes = self._waiting, [], 0
            self._senders -= not batch
            self._changed.notify_all()
        return batch

"""Sending in the background, in batches that form by themselves."""

import logging
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from threading import Condition, Event, Thread
from typing import Generic, Self, TypeVar

from tilescore.errors import TilescoreError
from tilescore.problems import TooManyRequests, Unavailable

T = TypeVar("T")

log = logging.getLogger(__name__)

THREADS = 3
BATCH_BYTES = 8 << 20
BATCH_TILES = 250

OUT_OF_PATIENCE = (Unavailable, TooManyRequests)
"""What a call raises once it has been tried for long enough. It says nothing about the tiles."""


class Outbox(Generic[T]):
    """Sends items in the background: each at once if a thread is free, or else with the next batch.

    So a slow producer's items never wait, and a quick one's share the cost of a request. One that
    gets a whole batch ahead waits, which bounds memory. The end of a `with` block flushes.

    `send` takes a batch, and gives its refusals as they come. It also takes an event that tells it
    to hurry, because the block is failing, a wait was interrupted, or another batch has waited for
    the server in vain. What is left is then tried once at most.
    """

    def __init__(self, send: Callable[[list[T], Event], Iterable[Exception]]) -> None:
        self._send = send
        self._changed, self._hurry = Condition(), Event()
        self._waiting: list[T] = []
        self._bytes = self._taken = 0
        self._sending: set[int] = set()
        self._errors: deque[Exception] = deque()
        weakref.finalize(self, _log_unraised, self._errors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            return self.abandon()
        with self._changed:
            self._wait(lambda: bool(self._errors) or not (self._waiting or self._sending))
            if self._errors:
                self._hurry.set()
        return self.flush()

    def add(self, item: T, size: int) -> None:
        """Have `item` sent, and raise the error of an earlier one if there is any."""
        with self._changed:
            # An error is due at once, but a producer that ignores them must not run away.
            self._wait(lambda: self._batches_waiting() < 1 + bool(self._errors))
            if not self._errors:
                self._hurry.clear()
            if not self._waiting and len(self._sending) < THREADS:
                # No daemon, so that a program that ends without flushing still sends everything.
                Thread(target=self._drain, name="tilescore-upload", daemon=False).start()
            self._waiting.append(item)
            self._bytes += size
            if self._errors:
                raise self._errors.popleft()

    def flush(self) -> None:
        """Wait for all that was added before this call, and then raise the first error."""
        with self._changed:
            last = self._taken + bool(self._waiting)
            self._wait(lambda: self._taken >= last and min(self._sending, default=inf) > last)
            errors = list(self._errors)
            self._errors.clear()
        if len(errors) > 1:
            errors[0].add_note(f"{len(errors) - 1:,} more failed, the last with: {errors[-1]}")
        if errors:
            raise errors[0]

    def abandon(self) -> None:
        """Send what can be sent without waiting for the server, and ignore what cannot."""
        self._hurry.set()
        with suppress(TilescoreError):
            self.flush()

    def _batches_waiting(self) -> float:
        return max(self._bytes / BATCH_BYTES, len(self._waiting) / BATCH_TILES)

    def _wait(self, condition: Callable[[], bool]) -> None:
        try:
            self._changed.wait_for(condition)
        except BaseException:
            self._hurry.set()
            raise

    def _drain(self) -> None:
        number = 0
        while True:
            with self._changed:
                self._sending.discard(number)
                self._changed.notify_all()
                if not self._waiting or len(self._sending) == THREADS:
                    return
                batch, self._waiting, self._bytes = self._waiting, [], 0
                self._taken = number = self._taken + 1
                self._sending.add(number)
            try:
                for refusal in self._send(batch, self._hurry):
                    self._fail(refusal)
            except Exception as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        with self._changed:
            self._errors.append(error)
            if isinstance(error, OUT_OF_PATIENCE):
                self._hurry.set()
            self._changed.notify_all()


def _log_unraised(errors: deque[Exception]) -> None:
    if errors:
        log.error("Not every tile was uploaded, and nothing called `flush`: %s", errors[0])

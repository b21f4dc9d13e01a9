"""`?wait=`: one poller in each process asks the database on behalf of every waiting call.

Asking the database works whichever host did the work. A round costs a query for each kind of thing
that is awaited, and none for each call.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from fastapi import Query, Request
from starlette.concurrency import run_in_threadpool

from tilescore.problems import Unavailable
from tilescore.service.context import Service
from tilescore.service.http.bulkheads import Bulkhead, await_while_connected

log = logging.getLogger(__name__)

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)
Pending: TypeAlias = Callable[[Service, Collection[Key]], Collection[Key]]
"""Gives those of many keys that are still to be waited for."""

MAX_WAIT_SECONDS = 600
SHORTEST_PAUSE, LONGEST_PAUSE = 2.0**-8, 2.0**-2

Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the result, at most.")
]

_POLLING = Bulkhead("polling", 1)
_ANSWERING = Bulkhead("answering", 4)


async def wait_while(
    request: Request, pending: Pending[Key], key: Key, seconds: float | None
) -> bool:
    """Wait while `key` is pending, holding no thread or connection. True once it no longer is.

    False if the time is up, the client has gone or the server is stopping.
    """
    if seconds is not None and seconds <= 0:
        return False
    poller: Poller = request.app.state.poller
    await await_while_connected(request, outcome := poller.watch(pending, key), seconds)
    return not outcome.cancelled() and outcome.result()


async def after_wait(seconds: float | None, call: Callable[..., T], *arguments: object) -> T:
    """Run `call` for a request that had a wait. Thousands may end together, so they queue apart."""
    return await (run_in_threadpool if seconds == 0 else _ANSWERING.run)(call, *arguments)


@dataclass(slots=True)
class _Waiter:
    pending: Pending[Any]
    key: Hashable
    since: float
    outcome: asyncio.Future[bool]


class Poller:
    """Polls while any call is waiting. Pauses grow with the time waited, up to a tenth of it."""

    def __init__(self, service: Service, stopping: Callable[[], bool]) -> None:
        self._service, self._stopping = service, stopping
        self._rounds: defaultdict[float, list[_Waiter]] = defaultdict(list)
        """The waiters, by the time at which they are next asked about."""
        self._arrival = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def watch(self, pending: Pending[Key], key: Key) -> asyncio.Future[bool]:
        """True once `key` is not pending, or False if the server stops. Cancel it to give up."""
        now, outcome = time.monotonic(), asyncio.get_running_loop().create_future()
        self._rounds[now].append(_Waiter(pending, key, now, outcome))
        self._arrival.set()
        if self._task is None or self._task.done():
            # Its log lines belong to no one request.
            self._task = asyncio.create_task(self._poll(), context=Context())
        return outcome

    async def _poll(self) -> None:
        while self._rounds:
            self._arrival.clear()
            now = time.monotonic()
            due = [w for at in list(self._rounds) if at <= now for w in self._rounds.pop(at)]
            if due:
                await self._ask([waiter for waiter in due if not waiter.outcome.done()])
                continue
            with suppress(TimeoutError):
                # The loop's timers count whole milliseconds, and one that fires early would spin.
                async with asyncio.timeout(min(self._rounds) - now + 0.001):
                    await self._arrival.wait()

    async def _ask(self, waiters: list[_Waiter]) -> None:
        keys: defaultdict[Pending[Any], set[Hashable]] = defaultdict(set)
        for waiter in waiters:
            keys[waiter.pending].add(waiter.key)
        remaining = await _POLLING.run(self._remaining, keys)
        now, stopping = time.monotonic(), self._stopping()
        for waiter in waiters:
            if waiter.outcome.done():
                continue
            if remaining is None:
                waiter.outcome.set_exception(
                    Unavailable("The server's database cannot be used just now. Try again shortly.")
                )
            elif (is_over := waiter.key not in remaining[waiter.pending]) or stopping:
                waiter.outcome.set_result(is_over)
            else:
                self._rounds[_next_round(now, now - waiter.since)].append(waiter)

    def _remaining(
        self, keys: Mapping[Pending[Any], set[Hashable]]
    ) -> dict[Pending[Any], Collection[Hashable]] | None:
        try:
            return {pending: pending(self._service, asked) for pending, asked in keys.items()}
        except Exception:
            log.exception("The calls that are waiting cannot be checked")
            return None


def _next_round(now: float, waited: float) -> float:
    """Pauses are powers of two and end on their multiples, so that calls share their rounds."""
    pause = 2.0 ** math.floor(math.log2(min(max(waited / 10, SHORTEST_PAUSE), LONGEST_PAUSE)))
    return (now // pause + 1) * pause

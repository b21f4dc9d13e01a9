"""Limits on a request's body while it arrives: its size, its pace, and the memory that it takes."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive

MAX_JSON_BYTES = 4 << 20
PACE_BYTES = 256 << 10
"""So much of a body, or the rest of it, must come in each `body_timeout_seconds`."""
UNCOUNTED_BYTES = 64 << 10
"""A JSON body of this size takes no more memory than its connection does."""


class MemoryBudget:
    """Bytes that one process's requests share. Use it only from the event loop."""

    def __init__(self, size: int) -> None:
        self.free = size

    @contextmanager
    def reserve(self, size: int) -> Iterator[bool]:
        """Whether there was room. It never waits, so a stalled request holds up no other."""
        granted = size <= self.free
        self.free -= size * granted
        try:
            yield granted
        finally:
            self.free += size * granted


class LimitedBody(ExitStack):
    """A request's `receive`, within the limits. Leave its block when the request is over.

    A route that spools its body sets `request.state.upload_limit` before it reads. Any other body
    is read whole into memory, and counts against `budget`. Refusals are `HTTPException`s, as
    FastAPI would turn any other exception into a 400.
    """

    def __init__(
        self, request: Request, receive: Receive, budget: MemoryBudget, timeout_seconds: float
    ) -> None:
        super().__init__()
        self._state, self._receive, self._budget = request.state, receive, budget
        self._state.upload_limit = None
        self._declared, self._received = int(request.headers.get("content-length", 0)), 0
        self._timeout_seconds = self._seconds_left = timeout_seconds
        self._is_complete = False

    async def receive(self) -> Message:
        """The next part of the body or, after the last, the client's leaving."""
        if self._is_complete:
            return await self._receive()
        self._check_size(self._declared)
        message = await self._receive_in_time()
        before, size = self._received, len(message.get("body", b""))
        self._received += size
        self._check_size(self._received)
        self._is_complete = not message.get("more_body")
        if self._received // PACE_BYTES > before // PACE_BYTES:
            self._seconds_left = self._timeout_seconds
        is_counted = self._state.upload_limit is None and self._received > UNCOUNTED_BYTES
        if is_counted and not self.enter_context(self._budget.reserve(size)):
            raise HTTPException(
                503,
                "The server holds too many large bodies just now. Try again shortly.",
                {"Retry-After": "1"},
            )
        return message

    def _check_size(self, size: int) -> None:
        if size > (limit := self._state.upload_limit or MAX_JSON_BYTES):
            raise HTTPException(
                413, f"The body is over this call's limit of {limit:,} bytes. Send less at once."
            )

    async def _receive_in_time(self) -> Message:
        """Only the time spent waiting for the client counts, and not the server's own."""
        start = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                return await self._receive()
        except TimeoutError:
            raise HTTPException(
                408,
                f"The body stalled: under {PACE_BYTES >> 10} KiB of it came in "
                f"{self._timeout_seconds:g} seconds. Send it again.",
                {"Connection": "close"},
            ) from None
        finally:
            self._seconds_left -= time.monotonic() - start

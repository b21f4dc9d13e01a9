"""Threads set apart for one kind of work, so that a flood of it holds up no other request."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from traceback import clear_frames
from typing import Any, TypeVar

from fastapi import Request

T = TypeVar("T")


class Bulkhead:
    """Runs so many calls at once. The others queue, holding no thread and no connection."""

    def __init__(self, name: str, threads: int) -> None:
        # Always the same few threads, since the allocator keeps freed memory for each thread.
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=name)

    def run(self, call: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """The result of the call. Cancelling it drops a call that has not begun."""
        work = self._executor.submit(copy_context().run, _leaving_no_locals, call, *arguments)
        return asyncio.wrap_future(work)


async def await_while_connected(
    request: Request, future: asyncio.Future[Any], seconds: float | None = None
) -> None:
    """Wait for `future`, and cancel it if the client goes or the time is up first."""
    disconnect = asyncio.ensure_future(_disconnect(request))
    try:
        await asyncio.wait(
            [future, disconnect], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
        )
        if disconnect.done():
            disconnect.result()
    finally:
        disconnect.cancel()
        future.cancel()


async def _disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _leaving_no_locals(call: Callable[..., T], *arguments: object) -> T:
    """An exception tends to end up in a reference cycle, where its frames would keep rasters."""
    try:
        return call(*arguments)
    except Exception as error:
        link: BaseException | None = error
        while link:
            clear_frames(link.__traceback__)
            link = link.__context__
        raise

"""Large bodies. Routes read them last, once the caller is known to be allowed.

A body waits in a temporary file unless it is small and the process has room for it. It is then
stored by one of a few threads, which bounds the rasters that are in memory at once.
"""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Any, BinaryIO, TypeVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from tilescore.datasets.archives import is_archive
from tilescore.errors import InvalidInput
from tilescore.service.context import Service
from tilescore.service.http.bulkheads import Bulkhead
from tilescore.service.http.receiving import MemoryBudget
from tilescore.service.uploads import NamedFile

T = TypeVar("T")

MAX_FILES = 1000
SMALL_BYTES = 16 << 20
"""The most of one body that is held in memory."""

_MEMORY = MemoryBudget(128 << 20)
_SMALL_UPLOADS = Bulkhead("small-uploads", 16)
_LARGE_UPLOADS = Bulkhead("large-uploads", 2)
_SCENES = Bulkhead("scenes", 2)
"""Apart from other large uploads, as cutting one can take minutes."""

_TAR_MARK = 257
"""Where a plain tar file says what it is. Every other archive says so sooner."""
_FORM = "multipart/form-data"
_SEND_A_FORM = "Send a multipart form with each file under `files`: `curl -F files=@FILE URL`."
_BINARY = {"type": "string", "format": "binary"}


def _documented(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


RASTER_BODY = _documented("application/octet-stream", _BINARY)
FILES_BODY = _documented(
    _FORM,
    {
        "type": "object",
        "required": ["files"],
        "properties": {
            "files": {
                "type": "array",
                "items": _BINARY,
                "description": "Rasters named after their tiles, or zip or tar archives of them.",
            }
        },
    },
)


async def take_file(request: Request, service: Service, take: Callable[[BinaryIO], T]) -> T:
    """What `take` makes, in a thread, of a body that is one raster file or one archive."""
    _expect_file(request, service.settings.max_raster_size)
    size = _small_size(request)
    with _MEMORY.reserve(size) as fits_in_memory:
        new = (
            BytesIO if size and fits_in_memory else partial(TemporaryFile, prefix="tilescore-body-")
        )
        async with _received(request, new) as file:
            return await _bulkhead([("", file)]).run(take, file)


async def take_scene(request: Request, service: Service, take: Callable[[Path], T]) -> T:
    """What `take` makes, in a thread, of a body that is one raster file too large for memory."""
    _expect_file(request, service.settings.max_upload_size)
    async with _received(request, partial(NamedTemporaryFile, prefix="tilescore-scene-")) as file:
        return await _SCENES.run(take, Path(file.name))


async def take_form(request: Request, service: Service, take: Callable[[list[NamedFile]], T]) -> T:
    """What `take` makes, in a thread, of the `files` of a multipart body."""
    if not _is_form(request):
        raise InvalidInput(_SEND_A_FORM)
    request.state.upload_limit = service.settings.max_upload_size
    size = _small_size(request)
    with _MEMORY.reserve(size or SMALL_BYTES) as fits_in_memory:
        # The parser's limit is for each file, so its default lets one request hold a gigabyte.
        file_bytes = (size or SMALL_BYTES // MAX_FILES) if fits_in_memory else 1
        async with _parsed(request, file_bytes) as files:
            return await _bulkhead(files).run(take, files)


def checked_first(check: Callable[[Request], object]) -> type[APIRoute]:
    """A class of routes that call `check`, in a thread, before they read a JSON body.

    FastAPI would read the body before it ran any dependency.
    """

    class CheckedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def check_and_handle(request: Request) -> Response:
                await run_in_threadpool(check, request)
                return await handle(request)

            return check_and_handle if self.body_field else handle

    return CheckedRoute


def _expect_file(request: Request, limit: int) -> None:
    if _is_form(request):
        raise InvalidInput("Send the file itself as the body, not a form: `curl -T FILE URL`.")
    request.state.upload_limit = limit


def _small_size(request: Request) -> int:
    """The body's size, or 0 if that is unknown or too much for memory."""
    size = int(request.headers.get("content-length", 0))
    return size if size <= SMALL_BYTES else 0


@asynccontextmanager
async def _received(request: Request, new_file: Callable[[], Any]) -> AsyncIterator[BinaryIO]:
    """The body in a new file. Only a thread waits for the disk, as deleting gigabytes is slow."""

    async def call(method: Callable[..., object], *arguments: object) -> None:
        if isinstance(file, BytesIO):
            method(*arguments)
        else:
            await run_in_threadpool(method, *arguments)

    file = new_file()
    try:
        async for chunk in request.stream():
            await call(file.write, chunk)
        await call(file.flush)
        file.seek(0)
        yield file
    finally:
        await call(file.close)


@asynccontextmanager
async def _parsed(request: Request, file_bytes: int) -> AsyncIterator[list[NamedFile]]:
    """A form's files. Each that has more than `file_bytes` is on disk."""
    parser = MultiPartParser(
        request.headers, request.stream(), max_files=MAX_FILES, max_fields=10, max_part_size=1024
    )
    parser.spool_max_size = file_bytes
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InvalidInput(
            f"{error.message} {_SEND_A_FORM} Many files fit in one archive."
        ) from None
    try:
        parts = form.multi_items()
        files = [part for key, part in parts if key == "files" and isinstance(part, UploadFile)]
        if not files or len(files) < len(parts):
            raise InvalidInput(_SEND_A_FORM)
        yield [(file.filename or "", file.file) for file in files]
    finally:
        await form.close()


def _bulkhead(files: list[NamedFile]) -> Bulkhead:
    """An archive that may be compressed counts as large, whatever its own size."""
    size = 0
    for name, file in files:
        is_packed = is_archive(BytesIO(file.read(_TAR_MARK)), name)
        size += file.seek(0, 2)
        file.seek(0)
        if is_packed or size > SMALL_BYTES:
            return _LARGE_UPLOADS
    return _SMALL_UPLOADS


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(_FORM)

"""Answers that are whole files. One waits on disk for its client, however slow that is."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

from fastapi.responses import StreamingResponse

CHUNK_BYTES = 1 << 20


def spooled(parts: Iterable[bytes], media_type: str, name: str | None = None) -> StreamingResponse:
    """The file is finished before the answer begins, so a failure has a status of its own.

    Its length is sent too, by which any client, behind any proxy, notices a cut. A browser saves
    it under `name`. Call this in a bulkhead.
    """
    with ExitStack() as stack:
        file = stack.enter_context(SpooledTemporaryFile(CHUNK_BYTES, prefix="tilescore-download-"))
        for part in parts:
            if len(part) > CHUNK_BYTES:
                file.rollover()  # Or it would first be copied in memory.
            file.write(part)
        headers = {"Content-Length": str(file.tell()), "X-Content-Type-Options": "nosniff"}
        if name:
            headers["Content-Disposition"] = f'attachment; filename="{name}"'
        file.seek(0)
        closing = stack.pop_all()

    def chunks() -> Iterator[bytes]:
        with closing:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    return StreamingResponse(chunks(), media_type=media_type, headers=headers)

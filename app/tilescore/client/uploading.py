"""Turning arrays and files into uploads, and sending them."""

import io
import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from tilescore.client.connection import Connection, route
from tilescore.client.outbox import OUT_OF_PATIENCE, Outbox
from tilescore.errors import InvalidInput, TilescoreError

Progress = Callable[[int, int], None]
"""Called with the tiles done so far, and their total."""


class LayerUpload(NamedTuple):
    """One raster of a run."""

    tile: str
    name: str
    data: bytes


def put_layers(
    connection: Connection, run_id: str, layers: list[LayerUpload], hurry: Event
) -> Iterator[TilescoreError]:
    """Upload rasters, in one request if none fails, and yield the refusal each would get alone."""

    def refusal(*tile: str, **request: Any) -> TilescoreError | None:
        try:
            connection.send("PUT", route("runs", run_id, "tiles", *tile), hurry=hurry, **request)
        except OUT_OF_PATIENCE:
            raise
        except TilescoreError as error:
            return error
        return None

    entries = ((f"{layer.name}/{layer.tile}", layer.data) for layer in layers)
    if len(layers) > 1 and not refusal(content=_tar(entries)):
        return
    previous = None
    for layer in layers:
        if error := refusal(layer.tile, query={"layer": layer.name}, content=layer.data):
            yield error
            if previous and hurry.is_set():
                return  # The rest most likely have the same fault, and the caller has heard of it.
        previous = error


def check_name(name: str) -> None:
    """Refuse what can be no tile's or layer's name. An archive would make another one of it."""
    route(name)
    if re.search(r"[\\\0\ud800-\udfff]", name):
        raise InvalidInput(
            f"{name!r} is not an id. In a tile's id, `__` stands for a folder's end."
        )


def encode(raster: Any) -> bytes:
    """The file to upload for a path, an array, a tensor or named bands. Bytes go as they are."""
    if isinstance(raster, bytes):
        return raster
    if isinstance(raster, str | os.PathLike):
        from tilescore.rasters import portable

        try:
            return portable(Path(raster).expanduser())
        except InvalidInput as error:
            raise type(error)(f"{raster}: {error}") from None

    import numpy as np

    file = io.BytesIO()
    if type(raster) is np.ndarray and raster.dtype.kind in "biuf":
        np.save(file, raster)
        return file.getvalue()

    from tilescore.rasters import from_array, to_bytes

    return to_bytes(from_array(raster))


def send_files(
    connection: Connection,
    path: str,
    tiles: Iterable[tuple[str, Mapping[str, Path | bytes]]],
    sent: Callable[[int], None] | None,
) -> None:
    """Upload tiles in small archives, so that scoring overlaps and one retry costs little."""

    def post(batch: list[dict[str, bytes]], hurry: Event) -> tuple[()]:
        archive = _tar(entry for tile in batch for entry in tile.items())
        connection.send("POST", path, files={"files": ("tiles.tar", archive)}, hurry=hurry)
        return ()

    with Outbox(post) as outbox:
        for done, (tile, layers) in enumerate(tiles, 1):
            # The server knows a format by its first bytes; the extension only ends the id.
            files = {f"{layer}/{tile}.tif": encode(source) for layer, source in layers.items()}
            outbox.add(files, sum(map(len, files.values())))
            if sent:
                sent(done)


def _tar(entries: Iterable[tuple[str, bytes]]) -> bytes:
    """Joined from its blocks, since a `TarFile` would copy each raster several times over."""
    blocks = []
    for name, data in entries:
        header = tarfile.TarInfo(name)
        header.size = len(data)
        blocks += [header.tobuf(encoding="utf-8"), data, bytes(-len(data) % tarfile.BLOCKSIZE)]
    return b"".join([*blocks, bytes(2 * tarfile.BLOCKSIZE)])


def counting(progress: Progress | None, total: int) -> Callable[[int], None] | None:
    """`progress`, for when the total is known."""
    return None if progress is None else lambda done: progress(done, total)

"""Sending whole scenes: references cut here, and predictions for the server to cut."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tilescore.client.connection import Connection
from tilescore.client.uploading import Progress, send_files

if TYPE_CHECKING:
    from tilescore.datasets.folders import ReferenceSet
    from tilescore.datasets.metadata import TileMetadata
    from tilescore.datasets.polygons import PolygonLayers


def send_references(
    connection: Connection,
    path: str,
    references: "ReferenceSet",
    protocol: Mapping[str, Any],
    polygons: "PolygonLayers",
    sizes: tuple[int, int | None],
    progress: Progress | None,
) -> "dict[str, TileMetadata]":
    """Cut and upload each scene, by its tile and block `sizes`, and return its tiles' metadata."""
    from tilescore.datasets.polygons import uploads_with
    from tilescore.datasets.scenes import Tiling, cut_references
    from tilescore.schemas.protocol import Protocol

    tiling = Tiling(*sizes)
    metadata: dict[str, TileMetadata] = {}
    most: dict[str, int] = {}

    def tiles() -> Iterator[tuple[str, Mapping[str, bytes]]]:
        for tile in cut_references(Protocol.model_validate(protocol), references, tiling):
            metadata[tile.id], at = tile.metadata, tile.metadata.position
            assert at
            most[at.source] = math.prod(math.ceil(n / tiling.tile_size) for n in at.source_size)
            yield tile.id, tile.layers

    # How many tiles are empty is known only at the end.
    sent = None if progress is None else lambda done: progress(done, sum(most.values()))
    send_files(connection, path, uploads_with(tiles(), polygons), sent)
    if progress:
        progress(len(metadata), len(metadata))
    return metadata


@dataclass(frozen=True)
class _Body:
    """A file as a request's body, which can be sent again without being held in memory."""

    path: Path

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from iter(partial(file.read, 1 << 20), b"")


@contextmanager
def scene_body(scene: Any) -> Iterator[tuple[_Body, dict[str, str]]]:
    """The body and headers for a path or an array. A file is converted only if it has to be."""
    from tilescore.rasters.uploads import portable_scene

    with TemporaryDirectory(prefix="tilescore-") as folder:
        path = portable_scene(scene, Path(folder) / "scene.tif")
        yield _Body(path), {"Content-Length": str(path.stat().st_size)}

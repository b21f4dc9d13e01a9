"""A run's tiles as scoring and the maps take them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from tilescore.datasets.files import TileFiles
from tilescore.datasets.layout import tile_layers
from tilescore.service.benchmarks.queries import load_tiles, suite_of
from tilescore.service.context import Service
from tilescore.service.database import chunks
from tilescore.service.runs import queries, scenes
from tilescore.service.tables import Run, Tile


@dataclass(frozen=True)
class StoredRaster:
    """Reads a raster from the store when called."""

    service: Service
    digest: str

    def __call__(self) -> bytes:
        [data] = self.service.store.get([self.digest])
        return data


def unread(
    service: Service, session: Session, run: Run, tile_ids: Iterable[int]
) -> dict[int, TileFiles]:
    """Those of the tiles that have a prediction, by row id. Layers are read when asked for."""
    tiles = {}
    for ids in chunks(tile_ids):
        uploaded = queries.uploaded_layers(session, run, ids)
        for tile in load_tiles(session, Tile.id.in_(ids)):
            if "prediction" in (supplied := uploaded[tile.id]):
                stored = tile_layers(supplied, tile.layers).items()
                layers = {name: StoredRaster(service, raster.digest) for name, raster in stored}
                tiles[tile.id] = TileFiles(tile.name, layers, tile.metadata, supplied.keys())
    return tiles


def ready(
    service: Service, session: Session, run: Run, tile_ids: list[int]
) -> dict[int, TileFiles]:
    """`unread`, with each tile's share of its scene's fit where there is one."""
    fits = scenes.alignments(session, run, tile_ids)
    near = {neighbour for fit in fits.values() for neighbour in fit.neighbours}
    tiles = unread(service, session, run, near.union(tile_ids))
    fitted = {
        tile_id: replace(
            tiles[tile_id], alignment=fit.scene, neighbours=[tiles[n] for n in fit.neighbours]
        )
        for tile_id, fit in fits.items()
    }
    return {
        tile_id: fitted.get(tile_id, tiles[tile_id]) for tile_id in tile_ids if tile_id in tiles
    }


def to_score(
    service: Service, session: Session, run: Run, tile_ids: list[int]
) -> tuple[dict[int, str], Iterable[TileFiles]]:
    """The ids of those of the tiles that have a prediction, by row id, and their files."""
    tiles = unread(service, session, run, tile_ids)
    names = {tile_id: tile.id for tile_id, tile in tiles.items()}
    if any(scenes.waits(run, tile) for tile in tiles.values()):
        return names, ready(service, session, run, tile_ids).values()
    return names, _fetched(service, tiles.values(), suite_of(run.benchmark).layers)


def _fetched(
    service: Service, tiles: Collection[TileFiles], read: Collection[str]
) -> Iterator[TileFiles]:
    """The tiles with their bytes, asked for in one call so that a remote store can overlap them."""
    wanted = [
        {
            name: layer.digest
            for name, layer in tile.layers.items()
            if name in read and isinstance(layer, StoredRaster)
        }
        for tile in tiles
    ]
    blobs = service.store.get([digest for layers in wanted for digest in layers.values()])
    for tile, layers in zip(tiles, wanted, strict=True):
        yield replace(tile, layers={name: next(blobs) for name in layers})

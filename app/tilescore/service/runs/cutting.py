"""Taking the prediction of a whole scene, by cutting it as its reference was cut."""

from pathlib import Path

from tilescore.errors import listed
from tilescore.evaluate.names import cut_id, source_of
from tilescore.evaluate.scenes import cut_prediction
from tilescore.problems import NotFound
from tilescore.rasters import SceneFile
from tilescore.rasters.scenes import SceneFiles
from tilescore.service import disclosure
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.context import Service
from tilescore.service.runs import predictions, queries
from tilescore.service.tables import Run, Tile
from tilescore.service.tokens.access import Caller
from tilescore.service.uploads import stored_layers
from tilescore.views import Receipt


def tiles_of(service: Service, run: Run, scene: str) -> list[benchmarks.StoredTile]:
    """The tiles that were cut from the reference called `scene`."""
    prefix = cut_id(scene, 0, 0).removesuffix("00000_c00000")
    named = Tile.benchmark_id == run.benchmark_id, Tile.name.startswith(prefix, autoescape=True)
    with service.database.read() as session:
        tiles = benchmarks.load_tiles(session, *named)
        if own := [t for t in tiles if t.metadata.position and t.metadata.position.source == scene]:
            return own
        names = benchmarks.tile_names(session, run.benchmark)
    others = dict.fromkeys(filter(None, map(source_of, names)))
    remedy = f"Its scenes are {listed(others)}." if others else "Upload its tiles one by one."
    raise NotFound(f"{run.benchmark.label} has no tiles cut from a scene called {scene}. {remedy}")


def upload(
    service: Service,
    caller: Caller,
    run: Run,
    tiles: list[benchmarks.StoredTile],
    layer: str,
    path: Path,
) -> Receipt:
    """Add one layer of all those tiles to the run, or of none."""
    protocol, scene = queries.suite_of(run).protocol, SceneFile(path, sealed=True)
    places = {tile.name: (tile.layers["reference"].header, tile.metadata) for tile in tiles}
    pieces = ((tile, layer, data) for tile, data in cut_prediction(protocol, scene, places, layer))
    with (
        disclosure.guarding_place(caller, run.benchmark, "The scene"),
        stored_layers(service, pieces) as cut,
    ):
        resampled = any(layers[layer].header.resampled for layers in cut.tiles.values())
        regridded = resampled or _has_another_size(scene, tiles[0])
        return predictions.upload(service, caller, run.id, cut.tiles, regridded=regridded)


def _has_another_size(scene: SceneFile, tile: benchmarks.StoredTile) -> bool:
    assert tile.metadata.position
    with SceneFiles() as files:
        return files.open(scene).header.shape[1:] != tile.metadata.position.source_size

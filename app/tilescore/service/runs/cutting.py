"""Taking the prediction of a whole scene, by cutting it as its reference was cut."""

from pathlib import Path

from tilescore.errors import GridMismatch, listed
from tilescore.evaluate.names import cut_id, source_of
from tilescore.evaluate.scenes import cut_prediction
from tilescore.problems import NotFound
from tilescore.rasters import SceneFile
from tilescore.service import disclosure
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.context import Service
from tilescore.service.runs import predictions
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
    protocol = benchmarks.suite_of(run.benchmark).protocol
    places = {tile.name: (tile.layers["reference"].header, tile.metadata) for tile in tiles}
    pieces = cut_prediction(protocol, SceneFile(path, sealed=True), places, layer)
    try:
        with stored_layers(service, ((tile, layer, data) for tile, data in pieces)) as cut:
            return predictions.upload(service, caller, run.id, cut.tiles)
    except GridMismatch:
        if not disclosure.is_withheld(caller, run.benchmark):
            raise
        # The whole message would say where the reference lies.
        raise GridMismatch(
            "The scene is georeferenced to other ground than its reference. Give it the grid of "
            "the inputs, or no georeferencing."
        ) from None

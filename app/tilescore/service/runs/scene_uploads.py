"""Taking the prediction of a whole scene, by cutting it as its reference was cut."""

import hashlib
from pathlib import Path

from tilescore.datasets.files import blame
from tilescore.datasets.names import cut_id, source_of
from tilescore.datasets.scenes import cut_prediction
from tilescore.errors import InvalidInput, listed
from tilescore.problems import Conflict, NotFound
from tilescore.rasters import SceneFile
from tilescore.rasters.scenes import SceneFiles
from tilescore.schemas.views import Receipt
from tilescore.service import disclosure
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.context import Service
from tilescore.service.runs import checks, predictions, queries
from tilescore.service.tables import Run, SceneUpload, Tile
from tilescore.service.tokens.service import Caller
from tilescore.service.uploads import stored_layers

_MISFIT = (
    "The scene cannot be read, or does not fit its hidden reference. Give it the grid of the "
    "benchmark's inputs, and send it in a new run."
)


def tiles_of(service: Service, run: Run, scene: str) -> list[benchmarks.StoredTile]:
    """The tiles that were cut from the reference called `scene`."""
    prefix = cut_id(scene, 0, 0).removesuffix("00000_c00000")
    named = Tile.benchmark_id == run.benchmark_id, Tile.name.startswith(prefix, autoescape=True)
    with service.database.read() as session:
        tiles = benchmarks.load_tiles(session, *named)
        if of_scene := [
            t for t in tiles if t.metadata.position and t.metadata.position.source == scene
        ]:
            return of_scene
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
    at = tiles[0].metadata.position
    assert at
    with SceneFiles() as files:
        try:
            header = files.open(scene).header
        except InvalidInput as error:
            raise blame(error, at.source, layer, scene) from None
    if withheld := disclosure.is_withheld(caller, run.benchmark):
        shape = tiles[0].layers["reference"].header.shape[0], *at.source_size
        checks.check_hidden(run, at.source, shape, {layer: header}, cutting=True)
        _spend_attempt(service, run.id, at.source, layer, path)
    places = {tile.name: (tile.layers["reference"].header, tile.metadata) for tile in tiles}
    pieces = ((tile, layer, data) for tile, data in cut_prediction(protocol, scene, places, layer))
    with disclosure.concealed(withheld, _MISFIT), stored_layers(service, pieces) as cut:
        resampled = any(layers[layer].header.resampled for layers in cut.tiles.values())
        regridded = resampled or header.shape[1:] != at.source_size
        return predictions.upload(service, caller, run.id, cut.tiles, cut=True, regridded=regridded)


def _spend_attempt(service: Service, run_id: str, scene: str, layer: str, path: Path) -> None:
    """Give a run one file for each layer of a hidden scene, and count it against the quota.

    Cutting needs the reference's grid, so its outcome, and the time that it takes, tell of that.
    """
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with service.database.write() as session:
        run = queries.find(session, run_id, lock=True)
        predictions.require_allowed(run, {layer})
        if (earlier := session.get(SceneUpload, (run.id, scene, layer))) is None:
            if run.status != "open":
                raise predictions.closed(run)
            session.add(SceneUpload(run_id=run.id, scene=scene, layer=layer, digest=digest))
        elif earlier.digest != digest:
            raise Conflict(
                f"Run {run.id} was already sent other bytes for scene {scene}, which on a hidden "
                "benchmark is final. Open a new run for other predictions."
            )

"""What the views need of stored runs: tiles' scores and maps, for those who may see them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilescore.datasets.files import TileFiles
from tilescore.evaluation.maps import NoMap, TileMaps
from tilescore.evaluation.suite import Suite
from tilescore.evaluation.tiles import load_tile
from tilescore.rasters import Grid, Header
from tilescore.service import disclosure
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.comparisons import scores as packed
from tilescore.service.context import Service
from tilescore.service.database import Database
from tilescore.service.paging import Paging
from tilescore.service.runs import files
from tilescore.service.runs import queries as runs
from tilescore.service.tables import Benchmark, Run
from tilescore.service.tokens.service import Caller
from tilescore.web.views.scores import Scores, Tiles

WORST_SO_FAR = 100


@dataclass(frozen=True)
class ScoredTile:
    """A tile that a run has scored, not yet read."""

    suite: Suite
    files: TileFiles
    reference: Header
    identity: str
    """Differs whenever its maps may."""
    is_final: bool

    def maps(self, band: str | None = None) -> TileMaps:
        """Reads it. Hold `drawing_threads.memory_for` its reference while using the result."""
        return TileMaps(self.suite, load_tile(self.suite, self.files), band)

    def grid(self, band: str) -> Grid | None:
        """Where its reference, or one named band of it, lies."""
        return (self.reference.bands or {}).get(band, self.reference).grid


def scores(
    service: Service, caller: Caller, run: Run, metric: str, tags: Mapping[str, str] | None = None
) -> Scores:
    """Those of a run whose tiles the caller may see, within the stratum that `tags` may name.

    Only a run that is done has them all to hand. Another gives those of its worst by `metric`.
    """
    disclosure.require_details(caller, run.benchmark)
    tiles, frame = tiles_of(service, run.benchmark), packed.frame_of(service, run.benchmark)
    if (table := packed.scored(service, run).table) is not None:
        return Scores.of_table(tiles, frame, table, tags)
    values = np.full(len(tiles.ids), np.nan)
    for result in runs.results(service, caller, run, Paging(0, WORST_SO_FAR), worst=metric).items:
        values[tiles.rows[result.id]] = result.scores.get(metric)
    return Scores(tiles, frame.suite.metrics, {metric: values}.__getitem__, is_whole=False)


def tiles_of(service: Service, benchmark: Benchmark) -> Tiles:
    """A published revision's tiles, with tags and scenes that a hidden one withholds."""
    return _tiles(service.database, benchmark.id, benchmark.fingerprint)


@lru_cache(maxsize=16)
def _tiles(database: Database, benchmark_id: int, _fingerprint: str | None) -> Tiles:
    with database.read() as session:
        return Tiles(benchmarks.tile_facts(session, benchmark_id))


def sees_maps(caller: Caller) -> bool:
    """Every map gives the reference away, which a `submit` token never gets."""
    return caller.scope in ("read", "admin")


def scored_tile(service: Service, caller: Caller, run: Run, name: str) -> ScoredTile:
    """A tile of a run that is `visible` to the caller, if it may see the tile's maps."""
    result = runs.result(service, caller, run, name)
    caller.require("read")
    if result.error:
        raise NoMap(f"Tile {name} failed, so it has no maps. {result.error}")
    with service.database.read() as session:
        [tile] = benchmarks.named_tiles(session, run.benchmark, [name])
        tile_files = files.ready(service, session, run, [tile.id])[tile.id]
    # Layers never change once a tile is scored, and its result holds what was fitted to it.
    identity = result.model_dump_json()
    suite, reference = runs.suite_of(run), tile.layers["reference"].header
    return ScoredTile(suite, tile_files, reference, identity, bool(run.ended_at))

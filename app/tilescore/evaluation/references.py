"""Refuses references that seem to be misread, before or after anything is scored against them."""

from collections.abc import Iterable

from tilescore.batches.suspicions import examine_reference, judge, mask_layers
from tilescore.batches.tile import Tile, split_bands
from tilescore.datasets.files import TileFiles
from tilescore.decoding.grids import Grids
from tilescore.decoding.layers import decode_layers
from tilescore.errors import SuspectReference
from tilescore.evaluation.sizing import ResultsSize
from tilescore.evaluation.suite import Suite
from tilescore.metrics.checks import check_shapes
from tilescore.schemas.report import Findings, Suspicion


def check_references(suite: Suite, tiles: Iterable[TileFiles]) -> None:
    """Reads the references, masks and strata, a tile at a time, and refuses those misread.

    It also refuses more tiles and classes than a worker can pool.
    """
    size = ResultsSize(suite)
    findings = {files.id: _findings(suite, files, size) for files in tiles}
    refuse_suspect_references(judge(suite.protocol, findings, len(findings)))


def refuse_suspect_references(suspicions: Iterable[Suspicion]) -> None:
    """Every score would be wrong, and no model could mend it, so none is given."""
    if messages := [each.message for each in suspicions if each.side == "reference"]:
        raise SuspectReference(" ".join(messages))


def _findings(suite: Suite, files: TileFiles, size: ResultsSize) -> Findings:
    strata = [stratum.layer for stratum in suite.protocol.strata.values() if stratum.layer]
    read = "reference", *mask_layers(suite.protocol), *strata
    rasters = {name: files.decode(name) for name in read if name in files.layers}
    grids = Grids(suite.protocol, files.id, rasters["reference"].header)
    grids.check({name: raster.header for name, raster in rasters.items()})
    layers, _, origin = decode_layers(grids, rasters)
    for band in (bands := split_bands(files.id, layers)).values():
        check_shapes(suite.protocol, files.id, band)
    size.add(bands)
    return examine_reference(suite.protocol, Tile(files.id, layers), origin)

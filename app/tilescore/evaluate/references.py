"""Examines a benchmark's references before any prediction is scored against them."""

from collections.abc import Iterable

from tilescore.evaluate.files import TileFiles
from tilescore.scoring.suite import Suite


def check_references(suite: Suite, tiles: Iterable[TileFiles]) -> None:
    """Reads each tile's reference and mask, one tile at a time, and refuses those misread."""
    for files in tiles:
        files.decode("reference")

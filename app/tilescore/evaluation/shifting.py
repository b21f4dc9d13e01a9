"""Moves a tile's prediction sideways, taking what comes in from the tiles beside it."""

from __future__ import annotations

import math
from dataclasses import replace

from tilescore.batches.coregistration import NO_SHIFT, gaps
from tilescore.batches.tile import Tile
from tilescore.datasets.files import TileFiles
from tilescore.evaluation.mosaics import Mosaic
from tilescore.schemas.protocol import Protocol


def shifted(
    protocol: Protocol, tile: Tile, files: TileFiles, offset: tuple[float, float] | None
) -> Tile:
    """The tile with every layer of the model's moved, and the move on record.

    A pixel that the move leaves bare stays valid and has no prediction. Were it forgiven, a model
    could shed the edge of a scene by misplacing itself.
    """
    if offset is None:
        return replace(tile, warnings=(*tile.warnings, NO_SHIFT))
    mosaic, layers = Mosaic(protocol, tile, files), dict(tile.layers)
    moving = {"prediction", *tile.predicted} if any(offset) else set()
    for name in moving & layers.keys():
        layers[name] = mosaic.moved(name, mosaic.place, offset)
    size = protocol.pixel_size or tile.pixel_size
    assert size, "elevation is checked for one"
    north, east = 0 - offset[0], 0 + offset[1]  # never −0
    record = {
        "east_pixels": east,
        "north_pixels": north,
        "east_metres": east * size[1],
        "north_metres": north * size[0],
    }
    result = replace(tile, layers=layers, details={**tile.details, "coregister": record})
    if (lost := gaps(protocol, result) - gaps(protocol, tile)) <= 0:
        return result
    warning = (
        f"Moving the prediction by {math.hypot(east, north):.2f} pixels left {lost:,} valid pixels "
        "without a value, which lowers coverage. To allow for that, give the benchmark a margin "
        "with a mask or `crop_border`, so that every model is scored on the same pixels."
    )
    return replace(result, warnings=(*tile.warnings, warning))

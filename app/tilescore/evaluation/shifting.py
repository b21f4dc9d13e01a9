"""Moves a tile's prediction sideways, taking what comes in from the tiles beside it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilescore.batches.coregistration import NO_SHIFT, gaps
from tilescore.batches.tile import Tile
from tilescore.datasets.files import Cut, TileFiles, window_of
from tilescore.decoding.grids import Grids
from tilescore.errors import InvalidInput
from tilescore.rasters import Window
from tilescore.rasters.resampling import moved
from tilescore.schemas.protocol import Protocol

_KERNEL_REACH = 3


def drawn_on(window: Window, offset: tuple[float, float]) -> Window:
    """The pixels that make up a window's once they are moved."""
    row, column = (math.floor(-pixels) - _KERNEL_REACH for pixels in offset)
    rows, columns = (length + 2 * _KERNEL_REACH + 1 for length in window.size)
    return Window(window.row + row, window.column + column, rows, columns)


def shifted(
    protocol: Protocol, tile: Tile, files: TileFiles, offset: tuple[float, float] | None
) -> Tile:
    """The tile with every layer of the model's moved, and the move on record.

    A pixel that the move leaves bare stays valid and has no prediction. Were it forgiven, a model
    could shed the edge of a scene by misplacing itself.
    """
    if offset is None:
        return replace(tile, warnings=(*tile.warnings, NO_SHIFT))
    position = files.metadata.position
    own = window_of(position) if position else Window(0, 0, *tile.layers["reference"].shape[1:])
    around = drawn_on(own, offset)
    layers = dict(tile.layers)
    moving = {"prediction", *tile.predicted} if any(offset) else set()
    for name in moving & layers.keys():
        pieces = [(own, layers[name]), *_neighbouring(protocol, files, name, around)]
        corner = own.row - around.row - offset[0], own.column - around.column - offset[1]
        layers[name] = moved(_mosaic(pieces, around), *corner, own.size)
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


def _neighbouring(
    protocol: Protocol, files: TileFiles, layer: str, around: Window
) -> Iterator[tuple[Window, NDArray[Any]]]:
    for other in files.neighbours:
        assert other.metadata.position
        place = window_of(other.metadata.position)
        if layer not in other.layers or (needed := around.within(place)) is None:
            continue
        # A bad neighbour fails when its own turn comes.
        with suppress(InvalidInput):
            grids = Grids(protocol, other.id, other.header("reference"))
            if isinstance(source := other.layers[layer], Cut):
                strip = source.part(needed)
                yield strip.window, grids.values(layer, strip.read())
            else:
                raster = grids.whole(layer, other.decode(layer))
                if raster.header.shape[1:] == place.size and not raster.bands:
                    yield place, grids.values(layer, raster)


def _mosaic(pieces: list[tuple[Window, NDArray[Any]]], around: Window) -> NDArray[Any]:
    bands = len(pieces[0][1])
    dtype = np.result_type(np.float32, *(values.dtype for _, values in pieces))
    mosaic = np.full((bands, *around.size), np.nan, dtype)
    for place, values in pieces:
        there, here = around.within(place), place.within(around)
        if there and here and len(values) == bands:
            mosaic[:, *here.slices] = np.ma.filled(values[:, *there.slices].astype(dtype), np.nan)
    return mosaic

"""Refuses files whose values would be scored as something that their author did not mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tilescore.errors import InvalidInput
from tilescore.rasters import Header, Raster
from tilescore.scoring.decoding import SIDES

if TYPE_CHECKING:
    from tilescore.scoring.protocol import Protocol


def check_header(protocol: Protocol, tile_id: str, layer: str, header: Header) -> None:
    """What shows without the pixels."""
    is_side = layer in SIDES
    if header.format in ("PNG", "JPEG") and is_side and protocol.kind == "depth":
        if not protocol.depth_scale:
            raise InvalidInput(
                f"The {layer} of tile {tile_id} is a {header.format}, whose integers are not "
                "metres. Set `depth_scale` in the protocol (256 for KITTI, 1000 for "
                "millimetres), or save depths as floats."
            )
    elif header.format == "JPEG" and (layer == "mask" or (is_side and protocol.kind == "mask")):
        raise InvalidInput(
            f"The {layer} of tile {tile_id} is a JPEG, whose compression changes the labels "
            "around every edge. Save it as PNG, from the original or after a threshold."
        )
    if header.zero_is_hole and is_side and _is_binary(protocol):
        raise InvalidInput(
            f"The {layer} of tile {tile_id} declares 0 as nodata, so no pixel could count as no. "
            "Remove the declaration, as `gdal_translate -a_nodata none` does."
        )
    is_terrain = layer == "reference" and protocol.kind == "elevation"
    if is_terrain and header.grid and header.grid.is_in_feet and not header.metres_per_unit:
        raise InvalidInput(
            f"The reference of tile {tile_id} is on a map in feet, and does not say whether its "
            "heights are in feet or metres. Declare it, as `gdal_edit -units ft` (or `m`) does."
        )


def check_values(protocol: Protocol, tile_id: str, layer: str, raster: Raster) -> None:
    """What only the pixels or the palette of a yes/no layer show."""
    is_side = layer in SIDES and _is_binary(protocol)
    if not (is_side or layer == "mask"):
        return
    values, palette = raster.values, raster.palette
    is_grey = raster.header.palette_bands == 1
    if is_grey and palette is not None and palette[0, 0] > palette[:2, 0].min():
        raise InvalidInput(
            f"The {layer} of tile {tile_id} has a palette in which 0 is the lighter grey, so "
            "either could mean yes. Save it as plain greyscale, with 0 for no."
        )
    is_cut_out = is_side and raster.header.format == "PNG" and np.ma.is_masked(values)
    if is_cut_out and np.ma.filled(values, 1).all():
        raise InvalidInput(
            f"The {layer} of tile {tile_id} is transparent wherever it does not say yes, and "
            "transparent pixels are not scored. Save it without transparency, with 0 for no."
        )


def _is_binary(protocol: Protocol) -> bool:
    return protocol.kind == "mask" and protocol.labels == "binary"

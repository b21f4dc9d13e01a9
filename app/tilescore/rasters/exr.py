"""Reads OpenEXR files, which rasterio's GDAL cannot."""

from pathlib import Path
from typing import Any

import numpy as np
import OpenEXR

from tilescore.errors import NotARaster, listed
from tilescore.rasters.grid import Window
from tilescore.rasters.raster import (
    Header,
    Raster,
    check_size,
    damaged,
    undeclared_fill,
    with_holes,
)

_BAND_ORDERS = "RGB", "XYZ", "RG", "XY", "UV"


def read_header(path: Path) -> Header:
    """Decodes the file, since OpenEXR's package tells the channels' types only with the pixels."""
    return read_raster(path).header


def read_raster(path: Path) -> Raster:
    """The display window. Pixels outside the data window, or with zero alpha, are holes."""
    parts = _parts(path, header_only=True)
    header = parts[0].header
    channels = [channel.name for channel in header["channels"]]
    is_subsampled = any(c.xSampling != 1 or c.ySampling != 1 for c in header["channels"])
    if len(parts) > 1 or "deep" in str(header.get("type")) or is_subsampled:
        raise NotARaster(
            "The EXR file has several parts, deep pixels or subsampled channels. "
            "Save one flat image, at full resolution."
        )
    bands, alpha = _bands(channels)
    data, display = _window(header["dataWindow"]), _window(header["displayWindow"])
    # Writers that are given only a data window put the display window at the origin.
    display = data if data.size == display.size else display
    for window in data, display:
        check_size((len(channels), *window.size), path)

    pixels = {name: c.pixels for name, c in _parts(path, header_only=False)[0].channels.items()}
    is_whole = all(pixels[name].dtype.kind == "u" for name in bands)
    dtype = np.result_type(*(pixels[name] for name in bands), "u4" if is_whole else "f4")
    values, holes = np.zeros((len(bands), *display.size), dtype), np.ones(display.size, bool)
    if (source := display.within(data)) and (target := data.within(display)):
        for band, name in zip(values, bands, strict=True):
            band[target.slices] = pixels[name][source.slices]
        holes[target.slices] = pixels[alpha][source.slices] == 0 if alpha else False
    values = with_holes(with_holes(values, undeclared_fill(values)), holes)
    return Raster(values, Header(shape=values.shape, dtype=dtype.name, format="EXR"))


def _parts(path: Path, header_only: bool) -> list[Any]:
    try:
        parts = OpenEXR.File(str(path), separate_channels=True, header_only=header_only).parts
    except (RuntimeError, ValueError, OpenEXR.error) as error:
        raise damaged("EXR", str(error).replace(str(path), path.name)) from None
    if not parts:  # The package leaves out a part that it cannot decode.
        raise damaged("EXR", "its pixels cannot be decoded")
    return list(parts)


def _window(corners: Any) -> Window:
    (left, top), (right, bottom) = (map(int, corner) for corner in corners)
    return Window(top, left, bottom - top + 1, right - left + 1)


def _bands(channels: list[str]) -> tuple[list[str], str | None]:
    """The channels that are bands, in their usual order rather than the file's, and the alpha."""
    by_letter = {name.rpartition(".")[2].upper(): name for name in channels}
    layers = {name.rpartition(".")[0] for name in channels}
    if len(channels) == 1:
        return channels, None
    if len(by_letter) == len(channels):
        alpha = by_letter.pop("A", None)
        if len(by_letter) == 1:
            return list(by_letter.values()), alpha
        for order in _BAND_ORDERS:
            if len(layers) == 1 and by_letter.keys() == set(order):
                return [by_letter[letter] for letter in order], alpha
    raise NotARaster(
        f"The EXR file has the channels {listed(channels)}, which are not one raster. "
        "Save only those that are to be scored: one channel, or R, G and B."
    )

"""Brings a layer to its reference's grid where that is allowed, and refuses it where it is not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tilescore.errors import GridMismatch, InvalidInput, ShapeMismatch
from tilescore.evaluate import encodings
from tilescore.rasters import Header, Raster, Window
from tilescore.rasters.raster import Method, Windowed, of_bands
from tilescore.scoring.decoding import SIDES

if TYPE_CHECKING:
    from tilescore.scoring.protocol import Protocol

_REMEDY = "or set `resample` in the protocol."


@dataclass(frozen=True)
class Grids:
    """The rules for one tile, or for one scene that is being cut."""

    protocol: Protocol
    tile_id: str
    reference: Header
    cutting: bool = False

    def check(self, headers: Mapping[str, Header]) -> dict[str, Header]:
        """The size, bands and grid that each layer will have. Refuses those on other ground."""
        for name, header in headers.items():
            encodings.check_header(self.protocol, self.tile_id, name, header)
        found = {name: self._expected(name, header) for name, header in headers.items()}
        placed = reference_first(found)
        for name, header in placed[1:]:
            if not _on_same_ground(header, placed[0][1]):
                raise GridMismatch(
                    f"Tile {self.tile_id}: {_both(name, header, *placed[0])} Resample the {name} "
                    f"to the {placed[0][0]}'s grid, correct its georeferencing, {_REMEDY}"
                )
        for name, header in found.items():
            if not self.reference.grid and self.steps(header) != (1, 1):
                raise GridMismatch(
                    f"The {name} of tile {self.tile_id} is georeferenced with north not up, but "
                    "its reference is bare, so their row orders cannot be compared. "
                    f"Georeference the reference, or save the {name} north up."
                )
            if not (header.bands or self.reference.bands) and (
                header.shape[1:] != self.reference.shape[1:]
            ):
                raise ShapeMismatch(
                    f"The {name} of tile {self.tile_id} is {_size(header)}, but its reference is "
                    f"{_size(self.reference)}. Give it at the reference's size, {_REMEDY}"
                )
        return found

    def windowed(self, layer: str, source: Windowed) -> Windowed:
        """A layer whose windows are the reference's, but for the order of its rows."""
        if (method := self._method(layer, source.header)) is None:
            return source
        from tilescore.rasters.resampling import Resampler, as_type

        if self._is_picture(layer, source.header):
            source = _Converted(source, _as_picture(source.header), Raster.colours)
        stored = source.header.dtype
        scale = self.protocol.depth_scale
        if scale and layer == "prediction" and "int" in stored and method != "nearest":
            # Its 0 is a hole, which must not be blended in.
            floats = source.header.model_copy(update={"dtype": "float64"})
            source = _Converted(
                source,
                floats,
                lambda r: np.ma.filled(np.ma.masked_equal(r.values, 0) / scale, np.nan),
            )
        try:
            source = Resampler(source, self.reference, method)
        except InvalidInput as error:
            both = _both(layer, source.header, "reference", self.reference)
            raise type(error)(f"Tile {self.tile_id}: {both} {error}") from None
        if layer == "ortho":  # Models take it as an input, in the type that they were trained on.
            original = source.header.model_copy(update={"dtype": stored})
            return _Converted(source, original, lambda r: as_type(r.values, stored))
        return source

    def whole(self, layer: str, raster: Raster) -> Raster:
        """A decoded layer on the reference's grid."""
        if not self.protocol.resample:
            return raster
        if raster.bands:
            bands = {b: self._of_band(b).whole(layer, own) for b, own in raster.bands.items()}
            header = of_bands({b: own.header for b, own in bands.items()}, raster.header.format)
            return Raster(raster.values, header, bands=bands)
        source = self.windowed(layer, raster)
        return source.window(Window(0, 0, *source.header.shape[1:]))

    def steps(self, header: Header) -> tuple[int, int]:
        """The slice steps that turn a layer north up. A bare one is in its reference's order."""
        grid = header.grid or self.reference.grid
        return grid.steps if grid else (1, 1)

    def values(self, layer: str, raster: Raster) -> NDArray[Any]:
        """A layer as scoring wants it. What its file leaves unsaid is as in the reference's."""
        encodings.check_values(self.protocol, self.tile_id, layer, raster)
        header = raster.header
        values = raster.colours() if self._is_picture(layer, header) else raster.values
        if (steps := self.steps(header)) != (1, 1):
            values = values[:, :: steps[0], :: steps[1]]
        unit = header.metres_per_unit or self.reference.metres_per_unit or 1
        if self.protocol.depth_scale:  # It gives the unit of integers, and floats are not in that.
            unit = (values.dtype.kind == "f" and header.metres_per_unit) or 1
        if unit != 1 and layer in SIDES and self.protocol.kind in ("elevation", "depth"):
            # Scores, ranges and pixel sizes are all in metres.
            values = np.ma.filled(values.astype(np.float64), np.nan) * unit
        return values

    def _expected(self, layer: str, header: Header) -> Header:
        if header.bands:
            bands = {b: self._of_band(b)._expected(layer, own) for b, own in header.bands.items()}
            return of_bands(bands, header.format)
        if self._is_picture(layer, header):
            header = _as_picture(header)
        if self._method(layer, header) is None:
            return header
        unread = Raster(np.empty((0, 0, 0)), header)
        return self.windowed(layer, unread).header.model_copy(update={"dtype": header.dtype})

    def _of_band(self, band: str) -> Grids:
        reference = (self.reference.bands or {}).get(band, self.reference)
        return Grids(self.protocol, self.tile_id, reference)

    def _method(self, layer: str, header: Header) -> Method | None:
        """How a layer is to be resampled, if it needs to be and may."""
        allowed, reference = self.protocol.resample, self.reference
        if layer == "ortho" and self.cutting and not allowed:
            allowed = "average" if _can_overlay(header, reference) else None
        if not allowed or reference.bands or layer == "reference":
            return None
        if header.shape[1:] == reference.shape[1:] and _on_same_ground(header, reference):
            return None
        if layer == "ortho":
            return "average" if _is_finer(header, reference) else "bilinear"
        labels = layer == "mask" or (layer != "prediction" and "int" in header.dtype)
        return "nearest" if labels else allowed

    def _is_picture(self, layer: str, header: Header) -> bool:
        """Whether a layer has a palette whose colours are meant, rather than its indices."""
        if not header.palette_bands:
            return False
        return layer == "ortho" or (layer in SIDES and self.protocol.kind == "image")


def reference_first(headers: Mapping[str, Header]) -> list[tuple[str, Header]]:
    """The georeferenced layers, with the prediction last."""
    placed = [(name, header) for name, header in headers.items() if header.grid]
    return sorted(
        placed, key=lambda item: (item[0] != "reference", item[0] == "prediction", item[0])
    )


@dataclass(frozen=True)
class _Converted:
    source: Windowed
    header: Header
    convert: Callable[[Raster], NDArray[Any]]

    def window(self, window: Window) -> Raster:
        return Raster(self.convert(self.source.window(window)), self.header.window(window))


def _as_picture(header: Header) -> Header:
    shape = header.palette_bands, *header.shape[1:]
    return header.model_copy(update={"shape": shape, "dtype": "uint8", "palette_bands": 0})


def _on_same_ground(first: Header, second: Header) -> bool:
    if not (first.grid and second.grid):
        return True
    return second.grid.covers_same_ground(second.shape[1:], first.grid, first.shape[1:])


def _can_overlay(first: Header, second: Header) -> bool:
    """Whether both are on maps, or else have the same proportions to within a pixel."""
    (_, rows, columns), (_, height, width) = first.shape, second.shape
    alike = abs(rows * width - columns * height) <= max(rows, columns, height, width)
    return alike or bool(first.grid and second.grid)


def _is_finer(first: Header, second: Header) -> bool:
    if (mine := first.pixel_size) and (theirs := second.pixel_size):
        return 2 * mine[0] * mine[1] < theirs[0] * theirs[1]
    if first.grid and second.grid:
        return True
    return first.shape[1] * first.shape[2] > 2 * second.shape[1] * second.shape[2]


def _size(header: Header) -> str:
    return f"{header.shape[1]}×{header.shape[2]}"


def _both(name: str, header: Header, other_name: str, other: Header) -> str:
    first, second = (
        _size(own) + (f" {own.grid.describe(*own.shape[1:])}" if own.grid else "")
        for own in (header, other)
    )
    return f"the {name} is {first}, but the {other_name} is {second}."

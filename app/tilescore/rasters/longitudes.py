"""Presents a raster in longitudes as repeating around its body, so that it has no seam."""

import math

import numpy as np

from tilescore.errors import GridMismatch
from tilescore.rasters.grid import TOLERANCE_PIXELS, Window
from tilescore.rasters.raster import Header, Raster, Windowed, with_holes


def without_seam(source: Windowed, target: Header) -> Windowed:
    """The source, repeated to either side if the target may draw on both of its ends."""
    grid, other = source.header.grid, target.grid
    if not (grid and other and grid.shares_crs(other)):
        return source
    if not (turn := grid.full_turn or other.full_turn):
        return source
    (west, east), (left, right) = _extent(source.header), _extent(target)
    overlaps = math.floor((right - west) / turn) - math.ceil((left - east) / turn) + 1
    a, b, _, d, _, _ = grid.transform
    period = turn / abs(a) if a and not (b or d) else math.inf
    is_periodic = period < math.inf and abs(period - round(period)) <= TOLERANCE_PIXELS
    if is_periodic and (overlaps > 1 or source.header.shape[2] >= round(period)):
        return _Repeated(source, round(period))
    if overlaps > 1 and not (west <= left and right <= east):
        raise GridMismatch(
            "Their longitudes start at different meridians, and its columns do not divide 360°. "
            "Warp it to the reference's grid, as `gdalwarp` does."
        )
    return source


def _extent(header: Header) -> tuple[float, float]:
    """West and east, just inside the edges, so that rasters which only touch do not overlap."""
    assert header.grid
    longitudes = [x for x, _ in header.grid.corners(*header.shape[1:])]
    inset = TOLERANCE_PIXELS * math.hypot(*header.grid.transform[:2])
    return min(longitudes) + inset, max(longitudes) - inset


class _Repeated:
    """A source with a full turn more to each side. `period` columns make a turn."""

    def __init__(self, source: Windowed, period: int) -> None:
        self._source, self._period = source, period
        _, rows, columns = source.header.shape
        self._whole = Window(0, 0, rows, min(columns, period))
        self.header = source.header.window(Window(0, -period, rows, columns + 2 * period))

    def window(self, window: Window) -> Raster:
        header, palette = self.header.window(window), None
        values, holes = np.zeros(header.shape, header.dtype), np.ones(header.shape, bool)
        for start in range(0, self.header.shape[2], self._period):
            copy = self._whole._replace(column=start)
            if (part := window.within(copy)) and (place := copy.within(window)):
                raster = self._source.window(part)
                values[:, *place.slices], palette = np.ma.getdata(raster.values), raster.palette
                holes[:, *place.slices] = np.ma.getmaskarray(raster.values)
        return Raster(with_holes(values, holes), header, palette)

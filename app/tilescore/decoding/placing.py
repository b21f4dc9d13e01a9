"""Moves a raster onto its reference without changing a value: by its axes, or by its place."""

from dataclasses import dataclass

import numpy as np

from tilescore.batches.native import has_proportions
from tilescore.rasters import Header, Raster, Window
from tilescore.rasters.raster import Windowed, with_holes

Size = tuple[int, ...]

_EXIF_STEPS = {5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
"""The slice steps that finish each orientation which starts by swapping rows and columns."""
_EXIF_INVERSES = {5: 5, 6: 8, 7: 7, 8: 6}


def is_turned(size: Size, other: Size) -> bool:
    """Whether one size has the other's shape only once its rows and columns are swapped."""
    return size != other and (
        size[::-1] == other
        or (has_proportions(size[::-1], other) and not has_proportions(size, other))
    )


def arranged(raster: Raster, reference: Header) -> Raster:
    """A raster with its axes as its reference's shape implies, where its file leaves a choice."""
    header, wanted = raster.header, reference.shape[1:]
    if (size := header.shape[1:]) == wanted:
        return raster
    if header.bands_last is not None:
        other = header.other_layout().shape[1:]
        fits = has_proportions(other, wanted) and not has_proportions(size, wanted)
        if other == wanted or (fits and min(other) > 4):
            return raster.other_layout()
    if is_turned(size, wanted):
        # Some libraries turn a photograph upright as they load it, and others do not.
        orientation = header.orientation
        if orientation not in _EXIF_STEPS:
            orientation = _EXIF_INVERSES.get(reference.orientation, 1)
        if steps := _EXIF_STEPS.get(orientation):
            values = raster.values.swapaxes(1, 2)[:, :: steps[0], :: steps[1]]
            update = {"shape": (header.shape[0], *size[::-1]), "orientation": reference.orientation}
            return Raster(values, header.model_copy(update=update), raster.palette)
    return raster


@dataclass(frozen=True)
class Placed:
    """A raster at a place in one of another size, with holes around it and no overhang."""

    source: Windowed
    frame: Window
    """The other raster, counted from the source's corner."""

    @property
    def header(self) -> Header:
        """Of the whole frame."""
        return self.source.header.window(self.frame)

    def window(self, window: Window) -> Raster:
        """A part of the frame."""
        wanted = Window(
            self.frame.row + window.row, self.frame.column + window.column, *window.size
        )
        whole, header = Window(0, 0, *self.source.header.shape[1:]), self.header.window(window)
        there, here = wanted.within(whole), whole.within(wanted)
        part = self.source.window(there or Window(0, 0, 1, 1))
        if there and there.size == window.size:
            return Raster(part.values, header, part.palette)
        values, holes = np.zeros(header.shape, part.values.dtype), np.ones(header.shape, bool)
        if here:
            values[:, *here.slices] = np.ma.getdata(part.values)
            holes[:, *here.slices] = np.ma.getmask(part.values)
        return Raster(with_holes(values, holes), header, part.palette)

"""Where true north lies on a raster."""

import math

import numpy as np
from numpy.typing import NDArray

from tilescore.rasters.grid import _units
from tilescore.rasters.raster import Header

_CELLS_PER_RADIAN = 4000
_POLAR_COSINE = 0.2
"""Nearer a pole than this cosine of latitude, north turns by over 0.05° within one cell."""
_FLAT_MAP = np.array([[1.0, 0.0], [0.0, 0.0], [0.0, 1.0]])
"""The tangents of a map whose x is east and whose y is north, at longitude −90° on the equator."""


def true_north(header: Header) -> float:
    """Degrees clockwise from the top of the raster, once `Grid.steps` has turned it north up.

    The angle is that of the meridian through the raster's centre, in metres on the ground. The
    map's y axis stands in for it where there is none: without a CRS, or on the pole itself. It is
    NaN if the raster is still a mirror image, as a transposed one is, since azimuths then run
    anticlockwise.
    """
    if (grid := header.grid) is None:
        return 0.0
    a, b, c, d, e, f = grid.transform
    _, rows, columns = header.shape
    down, across = grid.steps
    right_and_up = np.array([[a * across, -b * down], [d * across, -e * down]])
    if np.linalg.det(right_and_up) <= 0:
        return math.nan
    centre = a * columns / 2 + b * rows / 2 + c, d * columns / 2 + e * rows / 2 + f
    axes = _tangents(grid.crs, centre) @ right_and_up
    axes /= np.linalg.norm(axes, axis=0)
    # North is the part of the body's axis that lies in the ground's plane.
    right, up = np.linalg.solve(axes.T @ axes, axes[2])
    return round(math.degrees(math.atan2(right, up)), 6) + 0.0


def _tangents(crs: str | None, place: tuple[float, float]) -> NDArray[np.float64]:
    """[3, 2]: the ground that a map's x and y cover, in a space whose last axis is the body's."""
    units = _units(crs) if crs else None
    if not (crs and units and units.ellipsoid):
        return _FLAT_MAP
    if not units.projected and "DERIVINGCONVERSION" not in crs:  # that is, no rotated pole
        return np.array([[math.cos(place[1] * units.factor), 0], [0, 0], [0, 1]])
    from tilescore.rasters.projection import ground_per_unit

    # Neighbouring tiles share the answer for a cell, which their pixel size has asked for already.
    cell = (units.ellipsoid[0] if units.projected else 1) / units.factor / _CELLS_PER_RADIAN
    nearby = round(place[0] / cell) * cell, round(place[1] / cell) * cell
    for point, least_cosine in ((nearby, _POLAR_COSINE), (place, 1e-9)):
        if derivatives := ground_per_unit(crs, units.ellipsoid, point, cell / 100):
            tangents = np.array(derivatives)
            if math.hypot(*tangents[2] / np.linalg.norm(tangents, axis=0)) > least_cosine:
                return tangents
    return _FLAT_MAP

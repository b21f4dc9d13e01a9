"""Moves points between coordinate systems, on any body."""

from functools import lru_cache

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import CRSError, RasterioError

Points = NDArray[np.float64]
"""[2, n]: x, then y."""


def transformed(points: Points, source: str, target: str) -> Points:
    """Points in another CRS. Those that have no place in it are NaN."""
    try:
        with rasterio.Env():
            moved = np.array(warp.transform(_parsed(source), _parsed(target), *points))
    except (CPLE_BaseError, CRSError, RasterioError):
        # One point off the map fails them all.
        if points.shape[1] == 1:
            return np.full((2, 1), np.nan)
        return np.hstack([transformed(point[:, None], source, target) for point in points.T])
    return np.where(np.isfinite(moved).all(axis=0), moved, np.nan)


@lru_cache(maxsize=4096)
def ground_per_unit(
    crs: str, ellipsoid: tuple[float, float], place: tuple[float, float], step: float
) -> tuple[tuple[float, float], ...] | None:
    """For each axis of space, the metres that one unit of a map's x and of its y cover.

    In space, since poles and the date line are ordinary places there. None off the map.
    """
    radius, flattening = ellipsoid
    around = np.array(place)[:, None] + step * np.array([[1, 0, -1, 0], [0, 1, 0, -1]])
    angles = f"+proj=longlat +a={radius!r} +b={radius * (1 - flattening)!r}"
    longitude, latitude = np.radians(transformed(around, crs, angles))
    squashed = (1 - flattening) ** 2
    normal = radius / np.sqrt(1 - (1 - squashed) * np.sin(latitude) ** 2)
    from_axis, height = normal * np.cos(latitude), normal * squashed * np.sin(latitude)
    space = np.array([from_axis * np.cos(longitude), from_axis * np.sin(longitude), height])
    per_unit = (space[:, :2] - space[:, 2:]) / (2 * step)
    if not np.isfinite(per_unit).all() or (abs(latitude) > np.pi / 2).any():
        return None
    return tuple((x, y) for x, y in per_unit.tolist())


@lru_cache(maxsize=256)
def _parsed(text: str) -> CRS:
    return CRS.from_proj4(text) if text.startswith("+") else CRS.from_wkt(text)

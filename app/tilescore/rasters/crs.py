"""Compares coordinate reference systems, with PROJ. It is loaded only for those that differ."""

import re
from functools import lru_cache
from typing import Any

import pyproj
import rasterio
from pyproj.crs import Datum  # type: ignore[attr-defined]
from pyproj.exceptions import CRSError, ProjError
from rasterio.crs import CRS

from tilescore.rasters.vertical import Vertical

_UNNAMED = ("", "unknown", "unnamed", "undefined", "unspecified")


@lru_cache(maxsize=256)
def same_crs(first: str, second: str) -> bool:
    """Whether x and y mean the same in both, whatever their names, axis order and third axis."""
    datums = _registered_datum(first), _registered_datum(second)
    # PROJ.4 parameters do not tell apart the datums that share an ellipsoid.
    if all(datums) and datums[0] != datums[1]:
        return False
    first, second = horizontal(first), horizontal(second)
    with rasterio.Env():
        if CRS.from_wkt(first) == CRS.from_wkt(second):
            return True
    parameters = [_parameters(wkt) for wkt in (first, second)]
    if all(datums):
        for key in "datum", "ellps", "towgs84":
            parameters = [{k: v for k, v in each.items() if k != key} for each in parameters]
    return bool(parameters[0]) and parameters[0] == parameters[1]


@lru_cache(maxsize=256)
def can_transform(first: str, second: str) -> bool:
    """False for two of EPSG's datums that PROJ could only relate by ignoring their difference."""
    datums = _registered_datum(first), _registered_datum(second)
    if not all(datums) or datums[0] == datums[1]:
        return True
    try:
        pyproj.Transformer.from_crs(horizontal(first), horizontal(second), allow_ballpark=False)
    except ProjError:
        return False
    return True


@lru_cache(maxsize=256)
def horizontal(wkt: str) -> str:
    """A CRS without its third axis, or a `TOWGS84` that would override the choice of PROJ."""
    if (crs := _parsed(wkt)) is None:
        return wkt
    flat = crs.to_2d() if len(crs.axis_info) > 2 else crs
    if flat.is_bound and flat.source_crs and _registered_datum(wkt):
        flat = flat.source_crs
    return wkt if flat is crs else flat.to_wkt()


@lru_cache(maxsize=256)
def third_axis(wkt: str) -> tuple[Vertical, float] | None:
    """What a compound or 3D CRS measures heights from, and the metres in their unit."""
    if (crs := _parsed(wkt)) is None or len(crs.axis_info) != 3 or crs.is_geocentric:
        return None
    axis, crs = crs.axis_info[2], _unbound(crs)
    part = _unbound(crs.sub_crs_list[-1]) if crs.is_compound else crs
    name = part.name if crs.is_compound else f"ellipsoidal height on {part.name}"
    datum = _key(part.datum.name) if part.datum else ""
    if crs.is_compound and datum in _UNNAMED:
        datum = _vertical_datum_in(name)
    key = None if datum in _UNNAMED else datum if crs.is_compound else f"ellipsoid {datum}"
    vertical = Vertical(name=name, datum=key, down=axis.direction == "down")
    return vertical, axis.unit_conversion_factor


def crs_label(wkt: str) -> str:
    """A CRS's name with its parameters, since different ones often share a name."""
    parameters = " ".join(f"{k}={v}" for k, v in _parameters(horizontal(wkt)).items())
    name = wkt.partition('"')[2].partition('"')[0]
    return f"{name} ({parameters})" if parameters else name


def _parsed(wkt: str) -> pyproj.CRS | None:
    try:
        return pyproj.CRS.from_wkt(wkt)
    except CRSError:
        return None


def _unbound(crs: pyproj.CRS) -> pyproj.CRS:
    return crs.source_crs if crs.is_bound and crs.source_crs else crs


def _vertical_datum_in(name: str) -> str:
    """GeoTIFF keeps only the name of a vertical CRS that has no code, such as "NAVD88 (feet)"."""
    word = re.split(r"[\s_]", name)[0]
    try:
        crs = pyproj.CRS.from_user_input(f"{word} height") if word.isalnum() else None
    except CRSError:
        crs = None
    is_registered = crs is not None and _key(crs.name) == _key(f"{word} height")
    return _key(crs.datum.name if is_registered and crs and crs.datum else name)


def _registered_datum(wkt: str) -> str | None:
    """The horizontal datum, if EPSG has it. Other bodies' datums are named anew by each program."""
    crs = _parsed(wkt)
    geodetic = crs.geodetic_crs if crs is not None else None
    return _registered(geodetic.datum.name) if geodetic and geodetic.datum else None


@lru_cache(maxsize=256)
def _registered(name: str) -> str | None:
    try:
        nearest = Datum.from_name(name, auth_name="EPSG").name
    except CRSError:
        return None
    return _key(name) if _key(name) == _key(nearest) else None


def _key(datum: str) -> str:
    """WKT 1 has no ensembles, and writes underscores for spaces."""
    return re.sub(r"[\W_]|ensemble$", "", datum.lower())


def _parameters(wkt: str) -> dict[str, Any]:
    with rasterio.Env():
        return {k: v for k, v in CRS.from_wkt(wkt).to_dict().items() if k != "no_defs"}

"""Which coordinate systems are the same, horizontally and vertically."""

import pyproj
import pytest
from rasterio.crs import CRS

from tilescore.rasters import Grid, Window

UTM_3D = pyproj.CRS(32633).to_3d().to_wkt()
MARS = (
    'GEOGCS["GCS_{0}",DATUM["D_{0}",SPHEROID["{0}",3396190,0]],PRIMEM["Reference_Meridian",0],'
    'UNIT["degree",0.0174532925199433]]'
)


def esri(code):
    return pyproj.CRS(code).to_wkt("WKT1_ESRI")


def with_towgs84(code):
    return CRS.from_epsg(code).to_wkt().replace('"7019"]],', '"7019"]],TOWGS84[0,0,0,0,0,0,0],')


def grid(crs, west=10):
    return Grid(transform=(1, 0, west, 0, -1, 50), crs=crs and CRS.from_user_input(crs).to_wkt())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("EPSG:28355", esri(28355)),
        ("EPSG:7855", esri(7855)),
        ("EPSG:2193", esri(2193)),
        ("EPSG:25832", esri(25832)),
        ("EPSG:28355", with_towgs84(28355)),
        ("EPSG:28355", "+proj=utm +zone=55 +south +ellps=GRS80"),
        ("EPSG:4326", "OGC:CRS84"),
        ("EPSG:4326", "EPSG:4979"),
        ("EPSG:4326+3855", "EPSG:4979"),
        ("EPSG:32633", UTM_3D),
        ("EPSG:32633+5773", "+proj=utm +zone=33 +datum=WGS84"),
        ("IAU_2015:49900", MARS.format("MARS")),
        ("IAU_2015:49900", "ESRI:104971"),
        (MARS.format("Mars_2000"), MARS.format("MARS")),
    ],
    ids=lambda crs: crs[:20],
)
def test_forms_of_one_crs_match(first, second):
    assert grid(first).shares_crs(grid(second))
    assert grid(second).shares_crs(grid(first))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("EPSG:28355", "EPSG:7855"),
        (esri(28355), esri(7855)),
        (with_towgs84(28355), "EPSG:7855"),
        ("EPSG:28355+5711", "EPSG:7855+5711"),
        ("EPSG:4283", "EPSG:7843"),
        ("EPSG:3740", "EPSG:6339"),  # NAD83(HARN) and NAD83(2011)
        ("EPSG:4612", "EPSG:6668"),  # JGD2000 and JGD2011
        ("EPSG:4258", "EPSG:9000"),  # ETRS89 and ITRF2014
        ("EPSG:28355", "EPSG:28356"),
        ("IAU_2015:49900", "IAU_2015:30100"),
    ],
    ids=lambda crs: crs[:20],
)
def test_datums_that_share_an_ellipsoid_differ(first, second):
    assert not grid(first).shares_crs(grid(second))


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("EPSG:4979", "EPSG:4326+3855", ("ellipsoidal height on WGS 84", "EGM2008 height")),
        ("EPSG:4326+5773", "EPSG:32633+3855", ("EGM96 height", "EGM2008 height")),
        ("EPSG:32633+5714", "EPSG:32633+5715", ("MSL height", "MSL depth")),
        ("EPSG:26910+5703", "EPSG:26910+6360", None),
        ("EPSG:26910+5703", esri("EPSG:26910+5703"), None),
        ("EPSG:4979", UTM_3D, None),
        ("EPSG:4979", "EPSG:4326", None),
        ("EPSG:4326+5773", None, None),
    ],
    ids=lambda crs: str(crs)[:20],
)
def test_vertical_references_differ_by_datum_or_direction_but_not_by_unit(first, second, names):
    part = grid(first).window(Window(1, 1, 2, 2)).resized((2, 2), (4, 4))

    assert part.vertical_mismatch(grid(second)) == names


@pytest.mark.parametrize(
    ("crs", "west", "same"),
    [
        ("EPSG:4326", 250, True),
        ("IAU_2015:49900", 250, True),
        ("IAU_2015:49902", 250, True),
        ("EPSG:4807", 290, True),  # in grads
        ("EPSG:4326", 70, False),
        ("EPSG:32633", 250, False),
    ],
)
def test_longitudes_a_full_turn_apart_are_the_same_ground(crs, west, same):
    assert grid(crs, west).covers_same_ground((5, 5), grid(crs, -110), (5, 5)) == same

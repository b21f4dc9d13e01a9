"""Which coordinate systems are the same, horizontally and vertically."""

import numpy as np
import pyproj
import pytest
import rasterio.shutil
from numpy.testing import assert_allclose
from rasterio import Affine
from rasterio.crs import CRS

from tests.rasters.files import every_reading, noise, write
from tilescore.errors import GridMismatch
from tilescore.rasters import Grid, Header, Raster, Window, read_raster, to_bytes
from tilescore.rasters.resampling import Resampler

UTM_3D = pyproj.CRS(32633).to_3d().to_wkt()
MARS = (
    'GEOGCS["GCS_{0}",DATUM["D_{0}",SPHEROID["{0}",3396190,0]],PRIMEM["Reference_Meridian",0],'
    'UNIT["degree",0.0174532925199433]]'
)


def uncoded(name):
    """A compound CRS as GeoTIFF keeps one whose vertical part has no code."""
    return (
        f'COMPD_CS["site",{CRS.from_epsg(32633).to_wkt()},VERT_CS["{name}",'
        'VERT_DATUM["unknown",2005],UNIT["metre",1],AXIS["Up",UP]]]'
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
        ("EPSG:26910+5703", uncoded("NAVD88 - Geoid12B (Meters)"), None),
        ("EPSG:26910+5703", uncoded("unknown"), None),
        ("EPSG:26910+5703", uncoded("EGM96"), ("NAVD88 height", "EGM96")),
        ("EPSG:4979", UTM_3D, None),
        ("EPSG:4979", "EPSG:4326", None),
        ("EPSG:4326+5773", None, None),
    ],
    ids=lambda crs: str(crs)[-100:][:40],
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


@pytest.mark.parametrize("driver", ["GTiff", "VRT"])
@pytest.mark.parametrize(
    ("crs", "metres"),
    [("EPSG:4979", 1), (UTM_3D, 1), ("EPSG:32633+6360", 1200 / 3937), (uncoded("harbour"), 1)],
    ids=["geographic", "projected", "compound", "custom"],
)
def test_a_vertical_reference_and_its_unit_survive_conversion(tmp_path, driver, crs, metres):
    path = write(tmp_path / "a.tif", noise(4, 4), crs=crs, transform=Affine(1, 0, 10, 0, -1, 50))
    if driver == "VRT":
        rasterio.shutil.copy(path, path := tmp_path / "a.vrt", driver="VRT")

    for raster in every_reading(path):
        assert raster.header.grid.vertical_mismatch(grid("EPSG:4326+3855"))
        assert raster.header.grid.vertical_mismatch(read_raster(path).header.grid) is None
        assert raster.header.grid.crs
        assert raster.header.grid.shares_crs(grid(crs))
        assert raster.header.metres_per_unit == metres


def placed(crs, west, north, step, rows, columns, surface=np.add):
    """A raster whose values are a function of its pixel centres' x and y."""
    transform = step, 0, west, 0, -step, north
    values = surface(*(Affine(*transform) @ (np.mgrid[:rows, :columns][::-1] + 0.5)))[None]
    on = Grid(transform=transform, crs=CRS.from_user_input(crs).to_wkt())
    return Raster(values, Header(shape=values.shape, dtype="float64", format="array", grid=on))


def resampled(source, target):
    return Resampler(source, target.header, "bilinear").window(
        Window(0, 0, *target.values.shape[1:])
    )


def test_resampling_keeps_the_heights_and_their_vertical_reference():
    source = placed(UTM_3D, 499_990, 4_000_010, 1, 40, 40)
    target = placed("EPSG:32633+3855", 500_000, 4_000_000, 2, 8, 8)

    uploaded = read_raster(to_bytes(resampled(source, target)))

    assert uploaded.header.grid.vertical_mismatch(target.header.grid)
    assert_allclose(uploaded.values, target.values, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (("EPSG:7855", 499_990, 6_000_010, 1), ("EPSG:28355", 500_000, 6_000_000, 1)),
        ((with_towgs84(28355), 499_990, 6_000_010, 1), ("EPSG:7855", 500_000, 6_000_000, 1)),
        ((esri(28355), 499_990, 6_000_010, 1), ("EPSG:7855+5711", 500_000, 6_000_000, 1)),
        (("EPSG:4283", 146.9999, -35.9999, 1e-5), ("EPSG:7844", 147, -36, 1e-5)),
        (("EPSG:4283", -213.0001, -35.9999, 1e-5), ("EPSG:7844", 147, -36, 1e-5)),
        (("EPSG:4283", 146.9999, -35.9999, 1e-5), ("EPSG:7844", -213, -36, 1e-5)),
        (("EPSG:4230", 355.998, 40.002, 2e-4), ("EPSG:4258", -4, 40, 2e-4)),
    ],
    ids=["plain", "towgs84", "esri", "degrees", "source turned", "target turned", "ED50"],
)
def test_resampling_applies_the_transformation_between_datums(source, target):
    codes = [pyproj.CRS(crs).to_2d().to_epsg() or 28355 for crs in (target[0], source[0])]
    to_source = pyproj.Transformer.from_crs(*codes, always_xy=True).transform

    def in_pixels(x, y):
        return ((x - source[1]) % 360 + y - source[2]) / source[3]

    expected = placed(*target, 10, 10, lambda x, y: in_pixels(*to_source(x, y)))
    unshifted = placed(*target, 10, 10, in_pixels)

    values = resampled(placed(*source, 40, 40, in_pixels), expected).values
    assert abs(unshifted.values - expected.values).min() > 0.5
    assert_allclose(values, expected.values, atol=0.02)


def test_datums_that_proj_cannot_relate_are_not_taken_for_the_same():
    with pytest.raises(GridMismatch, match="no transformation"):
        resampled(placed("EPSG:4283", 10, 50, 1, 9, 9), placed("EPSG:4612", 10, 50, 1, 9, 9))


def wave(x, y):
    return 100 * np.sin(np.radians(x)) + y


@pytest.mark.parametrize("crs", ["EPSG:4326", "IAU_2015:49902"])
@pytest.mark.parametrize(
    ("west", "columns", "target"),
    [
        (0, 360, (-180, 360)),
        (-180, 360, (0, 360)),
        (0, 360, (-5.3, 10)),
        (-0.5, 361, (-180, 360)),
        (-180, 360, (170.25, 20)),
    ],
)
def test_a_global_grid_has_no_seam(crs, west, columns, target):
    expected = placed(crs, target[0], 5, 1, 10, target[1], wave)

    values = resampled(placed(crs, west, 5, 1, 10, columns, wave), expected).values

    assert_allclose(values, expected.values, atol=0.005)


def test_a_grid_across_the_date_line_fills_both_ends_of_a_global_one():
    expected = placed("EPSG:4326", -180, 5, 1, 10, 360, wave)
    expected.values[..., 20:-20] = np.nan

    values = resampled(placed("EPSG:4326", 160, 5, 1, 10, 40, wave), expected).values

    assert_allclose(values, expected.values, atol=1e-9)
    with pytest.raises(GridMismatch, match="different meridians"):
        resampled(placed("EPSG:4326", 160, 5, 0.7, 10, 60, wave), expected)


@pytest.mark.parametrize(
    ("crs", "west"), [("EPSG:32612", 4e5), ("EPSG:32631", 1e5), ("EPSG:32601", 1e5)]
)
def test_longitudes_to_360_are_put_on_a_map(crs, west):
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    expected = placed(crs, west, 1e6, 2e4, 10, 10, lambda x, y: wave(*to_degrees(x, y)))

    values = resampled(placed("EPSG:4326", 0, 12, 0.25, 30, 1440, wave), expected).values

    # Within half a pixel of its edge, the source's last column stands alone.
    assert_allclose(values, expected.values, atol=0.25)

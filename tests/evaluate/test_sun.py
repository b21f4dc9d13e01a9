import math

import numpy as np
import pytest
from rasterio import Affine
from rasterio.crs import CRS

import tilescore
from tests.evaluate.ground import hills
from tests.rasters.files import write
from tilescore.batches.tile import Tile
from tilescore.evaluation.suite import suite_for
from tilescore.metrics.resolving import resolve
from tilescore.rasters import Grid, Header
from tilescore.rasters.north import true_north

NORTH_POLE = "+proj=stere +lat_0=90 +lon_0=0 +R=3376200"
SOUTH_POLE = "+proj=stere +lat_0=-90 +lon_0=0 +R=1737400"
PHOTO = {"kind": "elevation", "metrics": ["photo_consistency"]}
HEIGHTS = hills((64, 64)) / 20
UPRIGHT = Affine.scale(1, -1)


def centred(x, y, pixel=UPRIGHT):
    return Affine.translation(x, y) @ pixel @ Affine.translation(-32, -32)


def north(crs, transform):
    grid = Grid(transform=transform[:6], crs=crs and CRS.from_user_input(crs).to_wkt())
    return true_north(Header(shape=(1, 64, 64), dtype="float32", format="GeoTIFF", grid=grid))


def lit(azimuth_from_top):
    azimuth, incidence = np.radians([azimuth_from_top, 60])
    south, east = np.gradient(HEIGHTS)
    length = np.sqrt(1 + south**2 + east**2)
    towards = np.sin(incidence) * (south * np.cos(azimuth) - east * np.sin(azimuth))
    cosine = ((np.cos(incidence) + towards) / length).clip(0)
    return cosine / 2 + cosine / (cosine + 1 / length) / 2


@pytest.mark.parametrize(
    ("crs", "transform", "expected"),
    [
        # On a polar map, north is towards the origin, or in the south away from it.
        (NORTH_POLE, centred(470_000, 0), -90),
        (NORTH_POLE, centred(0, -470_000), 0),
        (NORTH_POLE, centred(-300, 300), 135),
        (SOUTH_POLE, centred(50_000, 50_000), 45),
        ("EPSG:3031", centred(-2e6, 0), -90),
        (NORTH_POLE, centred(0, 0), 0),
        # Convergence is atan(tan Δλ · sin φ), and this is 3° east of the meridian at 60° north.
        ("EPSG:32633", centred(667_295, 6_655_205), -2.599),
        ("EPSG:3857", centred(1e6, 8e6), 0),
        ("EPSG:4326", centred(250, 60, Affine.scale(0.01, -0.01)), 0),
        ("IAU_2015:49900", centred(137, -5, Affine.scale(0.01, -0.01)), 0),
        # South-up and east-to-west files are turned before they are scored.
        (NORTH_POLE, centred(470_000, 0, Affine.scale(1, 1)), -90),
        (NORTH_POLE, centred(470_000, 0, Affine.scale(-1, -1)), -90),
        ("EPSG:32633", centred(5e5, 5e6, Affine.rotation(30) @ Affine.scale(1, -3)), 30),
        (None, centred(5e5, 5e6, Affine.rotation(-100) @ UPRIGHT), -100),
    ],
)
def test_true_north(crs, transform, expected):
    assert north(crs, transform) == pytest.approx(expected, abs=0.05)


def scored(tmp_path, transform, azimuth_from_top, **settings):
    path = write(tmp_path / "r.tif", HEIGHTS, crs=NORTH_POLE, transform=transform)
    return tilescore.score(path, path, PHOTO, ortho=lit(azimuth_from_top), **settings)


def test_an_azimuth_is_from_true_north_and_a_vector_along_the_tile(tmp_path):
    place = centred(470_000, 0)

    angles = scored(tmp_path, place, 90, sun=[180, 60]).tiles[0]
    vector = scored(tmp_path, place, 90, sun=[math.sqrt(3), 0, 1]).tiles[0]

    assert angles.scores["photo_consistency"] > 0.99
    assert vector.scores == pytest.approx(angles.scores)
    assert vector.details["photo_consistency"]["sun_azimuth"] == pytest.approx(180)


def test_a_fitted_sun_can_be_given_back():
    layers = {"prediction": HEIGHTS[None], "reference": HEIGHTS[None], "ortho": lit(100)[None]}
    suite = suite_for(resolve(PHOTO))

    [fitted] = suite.score([Tile("t", layers, (1, 1), north=-70)])
    sun = tuple(fitted.details["photo_consistency"][f"sun_{n}"] for n in ("azimuth", "incidence"))
    [given] = suite.score([Tile("t", layers, (1, 1), sun, north=-70)])

    assert sun[0] == pytest.approx(170, abs=3)
    assert given.scores == pytest.approx(fitted.scores)


def test_an_azimuth_is_not_guessed_on_a_transposed_grid(tmp_path):
    place = centred(470_000, 0, Affine(0, 1, 0, -1, 0, 0))

    angles = scored(tmp_path, place, 90, sun=[180, 60])
    vector = scored(tmp_path, place, 90, sun=[math.sqrt(3), 0, 1])

    assert angles.metrics["photo_consistency"].value is None
    assert "mirror image" in str(angles.tiles[0])
    assert vector.metrics["photo_consistency"].value > 0.99

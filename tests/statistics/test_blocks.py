"""Tiles that touch are grouped into spatial blocks."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from rasterio.crs import CRS
from scipy.sparse.csgraph import connected_components

from tilescore.datasets.blocks import _touching, with_blocks
from tilescore.datasets.metadata import TileMetadata
from tilescore.rasters.grid import Grid
from tilescore.rasters.raster import Header

UTM = CRS.from_epsg(32633)
WKT = UTM.to_wkt()


def header(x, y, crs=WKT):
    """Of a tile 100 m wide, whose corner is at `x` and `y` tiles."""
    grid = Grid(transform=(2, 0, 500_000 + 100 * x, 0, -2, 100 * y), crs=crs)
    return Header(shape=(1, 50, 50), dtype="float32", format="GTiff", grid=grid)


def units(places, **metadata):
    headers = {f"t{k:05}": header(*place) for k, place in enumerate(places)}
    grouped = with_blocks(dict.fromkeys(headers, TileMetadata(**metadata)), headers)
    assert {tile.scene for tile in grouped.values()} == {metadata.get("scene")}
    return [tile.unit for tile in grouped.values()]


def mosaic(side, step=1.0, x=0):
    return [(x + step * a, step * b) for a, b in product(range(side), repeat=2)]


@pytest.mark.parametrize(("side", "blocks"), [(4, 6), (10, 10), (36, 36)])
def test_one_mosaic_is_cut_into_compact_blocks_of_like_size(side, blocks):
    places = np.array(mosaic(side))

    names = np.array(units(places))

    sizes = Counter(names)
    assert len(sizes) == blocks
    assert max(sizes.values()) - min(sizes.values()) <= 1
    assert max(np.ptp(places[names == name], axis=0).max() for name in sizes) <= 2 * side**0.5


def test_overlap_adds_no_blocks():
    assert len(set(units(mosaic(37, step=0.25)))) == len(set(units(mosaic(10)))) == 10


def test_separate_sites_are_whole_blocks():
    names = units([place for site in range(5) for place in mosaic(8, x=20 * site)])

    assert list(Counter(names).values()) == [64] * 5


@pytest.mark.parametrize(("step", "touch"), [(0.5, True), (1, True), (1.001, True), (1.02, False)])
def test_tiles_touch_unless_a_pixel_lies_between_them(step, touch):
    assert [bool(name) for name in units([(0, 0), (step, 0), (9, 9)])] == [touch, touch, False]


def test_tiles_touch_only_in_one_crs_however_it_is_spelt():
    respelt, other = UTM.to_wkt(version="WKT1_ESRI"), CRS.from_epsg(32634).to_wkt()

    first, second, third = units([(0, 0), (1, 0, respelt), (0, 1, other)])

    assert first == second
    assert (bool(first), third) == (True, None)


def test_scenes_and_a_copied_header_are_left_alone():
    assert set(units(mosaic(6), scene="gale")) == {"gale"}
    assert set(units([(3, 3)] * 9)) == {None}


@pytest.mark.parametrize("seed", range(30))
def test_the_sweep_connects_what_a_test_of_every_pair_does(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(-100, 100, (300, 2)) * (0.2, 1)
    boxes = np.hstack([corners, corners + rng.integers(1, 2 + seed // 3, (300, 2)) + 0.01])

    sets = _touching(boxes)

    reaches = (boxes[:, None, :2] <= boxes[None, :, 2:]).all(2)
    count, labels = connected_components(reaches & reaches.T)
    assert len(sets) == count
    assert all(len(set(labels[members])) == 1 for members in sets)

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

from tests.rasters.files import UTM, noise, npy, write, writing
from tilescore.datasets.files import TileFiles
from tilescore.datasets.metadata import TileMetadata
from tilescore.errors import GridMismatch, NoPixelSize, ShapeMismatch
from tilescore.evaluation.suite import suite_for
from tilescore.evaluation.tiles import check_tile, load_tile, score_tiles
from tilescore.metrics.resolving import resolve
from tilescore.rasters import read_header

HEIGHTS = noise(16, 20)
NORTH_UP = UTM["transform"]
SOUTH_UP = NORTH_UP @ Affine(1, 0, 0, 0, -1, 16)
METRE = TileMetadata(pixel_size=1)


@pytest.fixture
def suite():
    return suite_for(resolve("terrain-metric"))


@pytest.fixture
def tif(tmp_path):
    return lambda values=HEIGHTS, **profile: write(
        tmp_path / "a", values, **UTM | profile
    ).read_bytes()


def check(suite, **layers):
    headers = {name: read_header(source) for name, source in layers.items()}
    check_tile(suite, "t", headers, TileMetadata())


def test_south_up_grids_are_turned_and_bare_arrays_follow_their_reference(suite, tif):
    layers = {
        "prediction": npy(HEIGHTS[::-1]),
        "reference": tif(HEIGHTS[::-1], transform=SOUTH_UP),
        "ortho": tif(),
    }

    tile = load_tile(suite, TileFiles("t", layers))

    for name in layers:
        assert_array_equal(tile.layers[name][0], HEIGHTS)


def test_metadata_comes_before_georeferencing(suite, tif):
    layers = {"prediction": npy(HEIGHTS), "reference": tif()}
    metadata = TileMetadata(pixel_size=(3, 4), sun=(10, 20))

    assert load_tile(suite, TileFiles("t", layers)).pixel_size == (2, 2)
    tile = load_tile(suite, TileFiles("t", layers, metadata))
    assert (tile.pixel_size, tile.sun) == ((3, 4), (10, 20))


def test_heights_declared_in_feet_become_metres_on_both_sides(suite, tif):
    layers = {"prediction": npy(HEIGHTS), "reference": tif(crs="EPSG:2227+6360")}

    tile = load_tile(suite, TileFiles("t", layers))

    for name in layers:
        assert_allclose(tile.layers[name][0], HEIGHTS * 0.3048006, rtol=1e-6)


def test_an_orthos_palette_is_its_colours(suite, tif, tmp_path):
    with writing(tmp_path / "ortho.tif", np.ones((16, 20), "uint8")) as dataset:
        dataset.write_colormap(1, {0: (0, 0, 0), 1: (10, 20, 30)})
    layers = {"prediction": tif(), "reference": tif(), "ortho": tmp_path / "ortho.tif"}

    assert_array_equal(
        load_tile(suite, TileFiles("t", layers)).layers["ortho"][:, 0, 0], [10, 20, 30]
    )


def test_layers_that_no_metric_reads_are_not_decoded(suite, tif):
    layers = {"prediction": tif(), "reference": tif(), "notes": b"not a raster"}

    assert load_tile(suite, TileFiles("t", layers)).layers.keys() == {"prediction", "reference"}


@pytest.mark.parametrize(
    "profile",
    [
        {"transform": SOUTH_UP},
        {"transform": NORTH_UP @ Affine.translation(1e-3, 0)},
        {"crs": None},
        {"crs": "+proj=utm +zone=33 +datum=WGS84"},
        {"crs": "EPSG:32633+5773"},
    ],
)
def test_the_same_ground_said_differently_is_accepted(suite, tif, profile):
    layers = {"prediction": tif(**profile), "reference": tif()}

    assert load_tile(suite, TileFiles("t", layers)).pixel_size == (2, 2)


@pytest.mark.parametrize(
    ("profile", "described"),
    [
        ({"transform": NORTH_UP @ Affine.translation(0.5, 0)}, "500001"),
        ({"transform": NORTH_UP @ Affine.scale(2)}, "500080"),
        ({"crs": "EPSG:32634"}, "34N"),
    ],
)
@pytest.mark.parametrize("layer", ["prediction", "ortho"])
def test_other_ground_is_refused_with_both_described(suite, tif, layer, profile, described):
    with pytest.raises(GridMismatch, match=f"{layer} .*{described}.* reference .*500000.*33N"):
        check(suite, reference=tif(), **{layer: tif(**profile)})


def test_headers_alone_show_a_wrong_shape_or_no_pixel_size(suite, tif):
    with pytest.raises(ShapeMismatch):
        check(suite, prediction=npy(HEIGHTS.T), reference=tif())
    with pytest.raises(NoPixelSize):
        check(suite, reference=npy(HEIGHTS))


def test_bad_tiles_fail_alone_and_in_order(suite):
    predictions = [npy(HEIGHTS + 1), b"junk", npy(HEIGHTS + 2), npy(HEIGHTS.T), npy(HEIGHTS + 3)]
    tiles = [
        TileFiles(f"t{n}", {"prediction": prediction, "reference": npy(HEIGHTS)}, METRE)
        for n, prediction in enumerate(predictions)
    ]

    records = list(score_tiles(suite, tiles))

    assert [record.id for record in records] == [tile.id for tile in tiles]
    assert [record.scores["rmse"] for record in records[::2]] == pytest.approx([1, 2, 3], rel=1e-4)
    assert "t1, prediction: This is not a raster" in records[1].error
    assert "t3" in records[3].error


def test_input_refused_during_scoring_fails_alone():
    two_classes = suite_for(resolve("segmentation", {"classes": 2}))
    tiles = [
        TileFiles(name, dict.fromkeys(["prediction", "reference"], npy(np.full((4, 4), label))))
        for name, label in zip("abc", [0, 7, 1], strict=True)
    ]

    first, refused, last = score_tiles(two_classes, tiles)

    assert (first.scores["miou"], last.scores["miou"]) == (1, 1)
    assert "tile b has the label 7" in refused.error


def test_a_south_up_prediction_of_a_bare_reference_is_refused_as_ambiguous(suite, tif):
    with pytest.raises(GridMismatch, match="row orders cannot be compared"):
        check(suite, reference=npy(HEIGHTS), prediction=tif(transform=SOUTH_UP))


def test_a_prediction_never_sets_the_pixel_size(suite, tif):
    with pytest.raises(NoPixelSize):
        check(suite, reference=npy(HEIGHTS), prediction=tif())


def test_depths_in_a_declared_unit_become_metres(tmp_path):
    with writing(tmp_path / "mm.tif", np.full((1, 4, 4), 2000, np.float32), **UTM) as dataset:
        dataset.units = ["mm"]
    with writing(tmp_path / "m.tif", np.full((1, 4, 4), 3, np.float32), **UTM) as dataset:
        dataset.units = ["m"]
    layers = {"reference": tmp_path / "mm.tif", "prediction": tmp_path / "m.tif"}

    [record] = score_tiles(suite_for(resolve("depth-metric")), [TileFiles("t", layers)])

    assert record.scores["mae"] == pytest.approx(1)

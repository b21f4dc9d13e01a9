"""Depths, images and masks, from the files that people save them in."""

import numpy as np
import pytest
from PIL import Image
from rasterio import Affine

import tilescore
from tests.rasters.files import npy, write, writing
from tilescore.datasets.files import TileFiles
from tilescore.datasets.folders import open_references
from tilescore.datasets.metadata import Position, TileMetadata
from tilescore.datasets.scenes import Tiling, cut_prediction, cut_references
from tilescore.errors import InvalidInput
from tilescore.evaluation.suite import suite_for
from tilescore.evaluation.tiles import score_tiles
from tilescore.metrics.resolving import resolve
from tilescore.rasters import from_array, portable

LABELS = np.arange(24 * 32).reshape(24, 32) // 200
PALETTE = np.uint8([[200, 0, 0], [0, 90, 0], [0, 0, 40], [9, 9, 9]])


def palette_png(path):
    image = Image.fromarray(LABELS.astype(np.uint8))
    image.putpalette(PALETTE.tobytes())
    image.save(path)
    return path


def test_a_palette_is_labels_in_a_class_map_and_colours_in_an_image(tmp_path):
    path = palette_png(tmp_path / "a.png")

    assert tilescore.score(path, LABELS, "segmentation").metrics["miou"].value == 1
    assert tilescore.score(path, PALETTE[LABELS], "image").metrics["mse"].value == 0


def test_a_one_bit_png_is_a_yes_no_map(tmp_path):
    Image.fromarray(LABELS > 1).save(tmp_path / "a.png")

    assert tilescore.score(LABELS > 1, tmp_path / "a.png", "binary-mask").metrics["iou"].value == 1


def test_a_16_bit_colour_png_keeps_its_low_bits(tmp_path):
    values = np.uint16(np.moveaxis(PALETTE[LABELS], -1, 0)) * 256
    write(tmp_path / "a.png", values + 3, driver="PNG")

    report = tilescore.score(tmp_path / "a.png", values, "image", data_range=65535)

    assert report.metrics["l1"].value == 3


def test_a_jpeg_is_scored_as_it_decodes(tmp_path):
    Image.fromarray(PALETTE[LABELS]).save(tmp_path / "a.jpg", quality=95, subsampling=0)

    report = tilescore.score(tmp_path / "a.jpg", np.array(Image.open(tmp_path / "a.jpg")), "image")

    assert report.metrics["l1"].value < 0.5  # decoders may round differently


def test_a_depth_png_needs_its_scale(tmp_path):
    Image.fromarray(np.uint16(512 * LABELS)).save(tmp_path / "a.png")
    metres = 2.0 * LABELS + 0.5

    report = tilescore.score(metres, tmp_path / "a.png", "depth-metric", depth_scale=256)

    assert (report.metrics["mae"].value, report.warnings) == (0.5, [])
    with pytest.raises(InvalidInput, match="Set `depth_scale`"):
        tilescore.score(metres, tmp_path / "a.png", "depth-metric")


def test_a_depth_png_that_is_converted_for_upload_still_needs_its_scale(tmp_path):
    Image.fromarray(np.uint16(512 * LABELS)).save(path := tmp_path / "a.png")
    path.with_suffix(".wld").write_text("2\n0\n0\n-2\n500000\n4000000\n")
    upload = TileFiles("a", {"prediction": portable(path), "reference": npy(2.0 * LABELS)})

    [record] = score_tiles(suite_for(resolve("depth-metric")), [upload])

    assert "Set `depth_scale`" in record.error


DISC = np.hypot(*np.mgrid[-16:16, -16:16]) < 9


def inverted_palette(path):
    image = Image.fromarray(np.uint8(~DISC))
    image.putpalette([255] * 3 + [0] * 3)
    image.save(path)


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("a.jpg", lambda path: Image.fromarray(np.uint8(255 * DISC)).save(path), "JPEG"),
        ("b.tif", lambda path: write(path, np.uint8(255 * DISC), compress="jpeg"), "JPEG"),
        ("a.tif", lambda path: write(path, np.uint8(DISC), nodata=0), "0 as nodata"),
        ("a.img", lambda path: write(path, np.uint8(DISC), "HFA", nodata=0), "0 as nodata"),
        ("a.png", lambda path: write(path, np.uint8(DISC), "PNG", nodata=0), "transparent"),
        ("b.png", lambda path: write(path, np.uint8([DISC] * 2) * 255, "PNG"), "transparent"),
        ("c.png", lambda path: write(path, np.uint8([DISC | True, DISC]) * 255, "PNG"), "transp"),
        ("a.png", inverted_palette, "lighter grey"),
    ],
)
@pytest.mark.parametrize("converted", [False, True])
def test_a_yes_no_map_that_would_be_misread_is_refused(tmp_path, name, save, cause, converted):
    """Scored as they read, these would lose their background, gain a fringe or be inverted."""
    save(path := tmp_path / name)
    if converted:  # Only a GeoTIFF can carry this to a server.
        path.with_suffix(".wld").write_text("2\n0\n0\n-2\n500000\n4000000\n")
    suite = suite_for(resolve("binary-mask"))
    upload = TileFiles("a", {"prediction": npy(DISC), "reference": portable(path)})

    with pytest.raises(InvalidInput, match=cause):
        tilescore.score(DISC, path, "binary-mask")
    assert cause in next(iter(score_tiles(suite, [upload]))).error


def test_nodata_is_a_hole_in_a_yes_no_map_and_no_in_a_mask_layer(tmp_path):
    edged = write(tmp_path / "a.tif", np.uint8(np.where(DISC, 1, 9)), nodata=9)
    valid = write(tmp_path / "b.tif", np.uint8(DISC), nodata=0)
    everywhere = np.ones_like(DISC)

    assert tilescore.score(everywhere, edged, "binary-mask").metrics["iou"].value == 1
    assert tilescore.score(everywhere, DISC, "binary-mask", mask=valid).metrics["iou"].value == 1


def test_a_png_scene_may_have_a_collar_of_nodata(tmp_path):
    """Of its four tiles, one is all collar and one has only yes beside the collar."""
    labels = np.uint8(DISC)
    labels[:16] = 1
    labels[:8] = labels[:16, :16] = 255
    path = write(tmp_path / "a.png", labels, "PNG", nodata=255)

    report = tilescore.score(labels == 1, path, "binary-mask", tile_size=16)

    assert (len(report.tiles), report.metrics["iou"].value) == (3, 1)
    suite = suite_for(resolve("binary-mask"))
    with open_references(path) as references:
        cut = [tile.layers for tile in cut_references(suite.protocol, references, Tiling(16))]
    uploads = [TileFiles("a", {**own, "prediction": own["reference"]}) for own in cut]
    assert [record.scores["iou"] for record in score_tiles(suite, uploads)] == [1] * 3


def optimised(path, greys):
    """As an optimiser saves them: with a palette of the greys that occur."""
    used, indices = np.unique(greys, return_inverse=True)
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.uint8(used).repeat(3).tobytes())
    image.save(path)
    return path


@pytest.mark.parametrize(
    ("protocol", "greys"),
    [
        ("segmentation", np.where(DISC, 7, 3)),
        ("segmentation", np.where(DISC, 255, 0)),
        ("binary-mask", np.full_like(DISC, 255, int)),
        ({"extends": "binary-mask", "ignore_label": 255}, np.choose(LABELS, [0, 1, 255, 0])),
        ({"extends": "terrain-metric", "pixel_size": 1}, 10 * LABELS),
    ],
)
def test_a_png_whose_indices_and_greys_would_score_differently_is_refused(
    tmp_path, protocol, greys
):
    with pytest.raises(InvalidInput, match="either could be the value"):
        tilescore.score(greys, optimised(tmp_path / "a.png", greys), protocol)


def test_such_a_png_is_refused_as_the_prediction_of_a_whole_scene(tmp_path):
    protocol, greys = resolve("segmentation"), np.uint8(np.where(DISC, 7, 3))
    at = Position(source="a", source_size=(32, 32), row=0, column=0, size=(32, 32))
    tiles = {"a": (from_array(greys).header, TileMetadata(position=at))}

    [(_, cut)] = cut_prediction(protocol, optimised(tmp_path / "a.png", greys), tiles)
    upload = TileFiles("a", {"prediction": cut, "reference": npy(greys)})

    assert "stores 0 for the grey 3" in next(iter(score_tiles(suite_for(protocol), [upload]))).error


def test_a_grey_palette_that_changes_no_score_is_read(tmp_path):
    classes, disc = optimised(tmp_path / "a.png", LABELS), optimised(tmp_path / "b.png", 255 * DISC)
    packed = write(tmp_path / "c.tif", np.uint8(DISC), nbits=1)

    assert tilescore.score(LABELS, classes, "segmentation").metrics["miou"].value == 1
    assert tilescore.score(DISC, disc, "binary-mask").metrics["iou"].value == 1
    assert tilescore.score(1 * DISC, packed, "segmentation").metrics["miou"].value == 1


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_grey_png_that_was_packed_into_fewer_bits_is_the_same_image(tmp_path, bits):
    levels = np.uint8(LABELS * 5 % 2**bits)
    path = write(tmp_path / "a.png", levels, "PNG", nbits=bits)
    seen = np.asarray(Image.open(path).convert("L"))

    assert seen.max() == 255
    assert tilescore.score(seen, path, "image").metrics["mse"].value == 0


def test_heights_on_a_map_in_feet_must_state_their_unit(tmp_path):
    """Taken for metres, this slope of 45° would be 73°."""
    ramp = np.float32(10 * np.arange(32) * np.ones((32, 1)))
    grid = {"crs": "EPSG:2229", "transform": Affine(10, 0, 6_500_000, 0, -10, 1_800_000)}
    with writing(tmp_path / "stated.tif", ramp, **grid) as dataset:
        dataset.units = ["US_survey_feet"]

    report = tilescore.score(0 * ramp, tmp_path / "stated.tif", "terrain-metric")

    assert report.metrics["slope_rmse"].value == pytest.approx(45, 1e-3)
    with pytest.raises(InvalidInput, match="feet or metres"):
        tilescore.score(0 * ramp, write(tmp_path / "bare.tif", ramp, **grid), "terrain-metric")

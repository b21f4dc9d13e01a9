"""Each encoding gives the scores of the same values stored plainly, here and once uploaded."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy import ndimage, special

import tilescore
from tests.evaluate.ground import hills, on_map, values_of
from tests.rasters.files import write, writing
from tilescore.datasets.files import TileFiles
from tilescore.datasets.metadata import Position, TileMetadata
from tilescore.datasets.scenes import cut_prediction
from tilescore.errors import ClassMismatch, GridMismatch, InvalidInput, InvalidProtocol
from tilescore.evaluation.suite import suite_for
from tilescore.evaluation.tiles import score_tiles
from tilescore.metrics.resolving import resolve
from tilescore.rasters import from_array, to_bytes

SHAPE = 60, 80
NOISE = np.random.default_rng(0).normal(size=SHAPE)
HEIGHTS = hills(SHAPE)
DEPTH = np.exp((HEIGHTS + 4450) / 60) + 2
GUESS = DEPTH + NOISE / 20
PHOTO = np.uint8([(hills(SHAPE, seed, 2) + 4550).clip(0, 255) for seed in range(3)])
OUTPUT = np.uint8((PHOTO + 3 * NOISE).round().clip(0, 255))
LOGITS = np.float32([hills(SHAPE, seed) + 4450 for seed in range(4)]) / 10
CLASSES = np.roll(LOGITS.argmax(0), 1, 1).astype("u1")
COLOURS = np.uint8([[255, 255, 255], [0, 0, 255], [0, 255, 255], [0, 255, 0]])
BY_COLOUR = {f"#{colour.tobytes().hex()}": label for label, colour in enumerate(COLOURS)}
TERRAIN = {"kind": "elevation", "pixel_size": 1, "metrics": ["rmse", "slope_rmse"]}


def ranked(*arguments, **settings):
    report = tilescore.score(*arguments, **settings)
    assert report.unranked is None
    return values_of(report)


def same(values):
    return {k: v if v is None else pytest.approx(v, rel=1e-4, abs=1e-6) for k, v in values.items()}


@pytest.mark.parametrize(
    ("protocol", "plain", "stored", "reference", "encoding"),
    [
        (TERRAIN, HEIGHTS + NOISE, (HEIGHTS + NOISE) / 1000, HEIGHTS, {"scale": 1000}),
        (TERRAIN, HEIGHTS + NOISE, HEIGHTS + NOISE + 3396190, HEIGHTS, {"offset": -3396190}),
        ("depth-metric", GUESS, 40 / GUESS, DEPTH, {"quantity": "disparity", "scale": 1 / 40}),
        ("depth-metric", GUESS, np.log(GUESS), DEPTH, {"quantity": "log_depth"}),
        ("depth-affine", GUESS, -GUESS, DEPTH, {"scale": -1}),
        ("image", OUTPUT, OUTPUT / 127.5 - 1, PHOTO, {"range": [-1, 1]}),
        ("image", OUTPUT, OUTPUT.astype("u2") * 257, PHOTO, {"range": [0, 65535]}),
        ("image", OUTPUT, 255 - OUTPUT, PHOTO, {"range": [255, 0]}),
        ("image", OUTPUT, OUTPUT[[1, 2, 0]], PHOTO, {"bands": "gbr"}),
        ("image", OUTPUT, OUTPUT[[1, 2, 0]], PHOTO, {"bands": [2, 3, 1]}),
        ("sr-basicsr", OUTPUT, (OUTPUT + 0.3) / 255, PHOTO, {"range": [0, 1]}),
        ("image", OUTPUT, np.pad(OUTPUT, [(0, 0), (0, 4), (0, 16)]), PHOTO, {"place": "top_left"}),
        ("depth-metric", GUESS, np.pad(GUESS, [(1, 2), (4, 4)]), DEPTH, {"place": "centre"}),
        ("segmentation", special.softmax(LOGITS, 0), LOGITS, CLASSES, {"quantity": "logits"}),
        (
            "segmentation",
            LOGITS.argmax(0),
            COLOURS[LOGITS.argmax(0)],
            CLASSES,
            {"labels": BY_COLOUR},
        ),
        (
            "segmentation",
            special.softmax(LOGITS, 0),
            LOGITS[[1, 2, 3, 0]],
            CLASSES,
            {"quantity": "logits", "labels": {0: 1, 1: 2, 2: 3, 3: 0}},
        ),
        (
            "binary-mask",
            special.expit(LOGITS[0]),
            LOGITS[0],
            LOGITS[0] > 0.2,
            {"quantity": "logits"},
        ),
        (
            "binary-mask",
            special.expit(LOGITS[0]),
            LOGITS[0] / 2 * [[[-1]], [[1]]],
            LOGITS[0] > 0.2,
            {"quantity": "logits"},
        ),
        ("binary-mask", PHOTO[0] / 255, PHOTO[0], PHOTO[0] > 120, {"quantity": "probabilities"}),
    ],
)
def test_an_encoded_prediction_scores_as_the_plain_one(
    protocol, plain, stored, reference, encoding
):
    expected = ranked(plain, reference, protocol)
    suite = suite_for(resolve(protocol).with_encoding(encoding))
    sides = {"prediction": stored, "reference": reference}
    upload = TileFiles("t", {name: to_bytes(from_array(side)) for name, side in sides.items()})

    assert ranked(stored, reference, protocol, encoding=encoding) == same(expected)
    assert next(iter(score_tiles(suite, [upload]))).scores == same(expected)


@pytest.mark.parametrize(
    ("protocol", "prediction", "plain", "stored", "encoding"),
    [
        (TERRAIN, HEIGHTS + 1, HEIGHTS, (HEIGHTS + 5000) * 2, {"scale": 0.5, "offset": -5000}),
        ("depth-metric", GUESS, DEPTH, 1 / DEPTH, {"quantity": "disparity"}),
        ("image", OUTPUT, PHOTO, PHOTO[::-1], {"bands": "bgr"}),
        (
            "segmentation",
            LOGITS.argmax(0),
            CLASSES,
            CLASSES * 85,
            {"labels": {85 * k: k for k in range(4)}},
        ),
        ("binary-mask", PHOTO[0] > 99, PHOTO[0] > 127, PHOTO[0], {"quantity": "probabilities"}),
    ],
)
def test_an_encoded_reference_scores_as_the_plain_one(
    protocol, prediction, plain, stored, encoding
):
    expected = ranked(prediction, plain, protocol)

    assert ranked(prediction, stored, protocol, reference_encoding=encoding) == same(expected)


@given(st.floats(-5, 5), st.floats(0.1, 300))
def test_ssim_sam_and_psnr_are_the_same_in_any_range(black, span):
    metrics = {"metrics": ["ssim", "sam", "psnr"]}
    sides = (black + side / 255 * span for side in (OUTPUT, PHOTO))

    scores = ranked(*sides, "image", reference_encoding={"range": [black, black + span]}, **metrics)

    assert scores == same(ranked(OUTPUT, PHOTO, "image", **metrics))


@pytest.mark.parametrize("align", ["affine", "disparity", "median"])
@pytest.mark.parametrize("quantity", ["depth", "disparity", "log_depth"])
def test_a_fit_is_made_in_the_space_of_the_prediction(align, quantity):
    shift = 0 if align == "median" else 0.5
    relative = {
        "depth": 3 * DEPTH + shift,
        "disparity": 3 / DEPTH + shift,
        "log_depth": np.log(DEPTH) * (1 + shift) - 7,
    }[quantity]

    scores = ranked(relative, DEPTH, "depth-metric", align=align, encoding={"quantity": quantity})

    assert scores["abs_rel"] < 1e-6


def test_integer_depths_are_scaled_and_zero_is_missing_on_either_side():
    reference, prediction = np.uint16([[0, 2000, 4000, 8000]]), np.uint16([[9, 2200, 0, 8800]])

    report = tilescore.score(prediction, reference, "depth-metric", depth_scale=1000)

    assert (values_of(report)["mae"], report.coverage) == pytest.approx((0.5, 2 / 3))


def test_an_8_bit_picture_of_depth_is_refused_unless_it_is_relative(tmp_path):
    levels = np.uint8(255 * (DEPTH - DEPTH.min()) / np.ptp(DEPTH))
    picture = write(tmp_path / "a.png", levels, "PNG")

    assert ranked(picture, DEPTH, "depth-affine")["abs_rel"] < 0.005
    assert ranked(picture, DEPTH, "depth-affine", depth_scale=1000)["abs_rel"] < 0.005
    with pytest.raises(InvalidInput, match="16 bits"):
        tilescore.score(picture, DEPTH, "depth-metric", depth_scale=1000)


def test_a_prediction_cannot_encode_pixels_out_of_the_count():
    holed = np.where(NOISE > 1, -9999, HEIGHTS)

    as_holes = tilescore.score(holed, HEIGHTS, TERRAIN, encoding={"nodata": -9999})
    as_cropped = tilescore.score(HEIGHTS[:30], HEIGHTS, TERRAIN, encoding={"place": "top_left"})

    assert (as_holes.coverage, as_cropped.coverage) == pytest.approx((np.mean(NOISE <= 1), 0.5))
    assert "Coverage" in as_holes.unranked
    assert "Coverage" in as_cropped.unranked


def test_an_empty_list_undoes_a_declared_nodata(tmp_path):
    mask = write(tmp_path / "a.tif", np.uint8(CLASSES > 1), nodata=0)

    scores = ranked(np.ones(SHAPE), mask, "binary-mask", reference_encoding={"nodata": []})

    assert scores["iou"] == pytest.approx(np.mean(CLASSES > 1))


def test_an_unknown_unit_is_refused_until_a_scale_replaces_it(tmp_path):
    with writing(path := tmp_path / "a.tif", HEIGHTS / 1.7) as dataset:
        dataset.units = ["smoot"]

    assert ranked(HEIGHTS, path, TERRAIN, reference_encoding={"scale": 1.7})["rmse"] < 1e-6
    with pytest.raises(InvalidInput, match="smoot"):
        tilescore.score(HEIGHTS, path, TERRAIN)


def test_another_vertical_datum_is_refused_unless_it_is_accepted(tmp_path):
    files = [on_map(tmp_path / f"{n}.tif", HEIGHTS, crs=f"EPSG:32633+{n}") for n in (5773, 3855)]

    assert ranked(*files, TERRAIN, encoding={"accept": "vertical_datum"})["rmse"] == 0
    with pytest.raises(GridMismatch, match="vertical datum"):
        tilescore.score(*files, TERRAIN)


@pytest.mark.parametrize(
    ("protocol", "stored", "encoding"),
    [
        (TERRAIN, np.int16((HEIGHTS[::2, ::2] + 4500) * 10), {"scale": 0.1, "offset": -4500}),
        ({"extends": "depth-metric", "depth_scale": 1000}, np.uint16(DEPTH[::2, ::2] * 1000), {}),
        ("binary-mask", PHOTO[0, ::2, ::2], {"quantity": "probabilities"}),
        ("segmentation", LOGITS[:, ::2, ::2], {"quantity": "logits"}),
        ("depth-metric", np.pad(DEPTH, 2) * 5, {"place": "centre", "scale": 0.2}),
    ],
)
def test_a_scene_that_the_server_cuts_is_decoded_once(protocol, stored, encoding):
    resolved = resolve(protocol, {"resample": "bilinear"}).with_encoding(encoding)
    truth = {"elevation": HEIGHTS, "depth": DEPTH}.get(resolved.kind, CLASSES)
    reference = from_array(truth > 1 if protocol == "binary-mask" else truth)
    at = Position(source="s", source_size=SHAPE, row=0, column=0, size=SHAPE)
    places = {"t": (reference.header, TileMetadata(position=at))}

    [(_, cut)] = cut_prediction(resolved, from_array(stored), places)
    [record] = score_tiles(
        suite_for(resolved), [TileFiles("t", {"prediction": cut, "reference": reference})]
    )

    assert record.scores == same(values_of(tilescore.score(stored, reference.values, resolved)))


def test_a_table_that_leaves_a_label_out_is_refused_unless_that_is_harmless():
    swapped = np.choose(CLASSES, [0, 2, 1, 3])
    white = np.uint8(255 * (CLASSES > 1))

    assert ranked(swapped, CLASSES, "segmentation", encoding={"labels": {1: 2, 2: 1}})["miou"] == 1
    assert ranked(white, CLASSES > 1, "segmentation", encoding={"labels": {255: 1}})["miou"] == 1
    with pytest.raises(ClassMismatch, match="holds 3, 4, which"):
        tilescore.score(CLASSES + 1, CLASSES, "segmentation", encoding={"labels": {1: 0, 2: 1}})


def with_palette(path, indices, colours):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(colours.tobytes())
    image.save(path)
    return path


def test_a_prediction_in_its_references_colours_is_read_by_colour_and_any_other_by_index(tmp_path):
    reference = with_palette(tmp_path / "r.png", CLASSES, COLOURS)
    reordered = with_palette(tmp_path / "a.png", 3 - CLASSES, COLOURS[::-1])
    recoloured = with_palette(tmp_path / "b.png", CLASSES, COLOURS // 2)

    for prediction in (reordered, recoloured, COLOURS[CLASSES]):
        assert ranked(prediction, reference, "segmentation")["miou"] == 1


@pytest.mark.parametrize(
    ("protocol", "prediction", "reference"),
    [
        ("segmentation", CLASSES, np.roll(CLASSES, 1)),
        ("binary-mask", 255 * (CLASSES // 2), 255 * (np.roll(CLASSES, 1) // 2)),
        ("image", OUTPUT[0], PHOTO[0]),
        (
            {"extends": "depth-metric", "depth_scale": 10},
            np.uint8(10 * GUESS),
            np.uint8(10 * DEPTH),
        ),
    ],
)
@pytest.mark.parametrize("bands", [(1, 3), (3, 1), (3, 3)])
def test_three_equal_bands_are_one(tmp_path, protocol, prediction, reference, bands):
    files = [
        write(tmp_path / f"{n}.png", np.array([side] * count), "PNG")
        for n, (side, count) in enumerate(zip((prediction, reference), bands, strict=True))
    ]
    expected, scores = ranked(prediction, reference, protocol), ranked(*files, protocol)

    assert scores | {"sam": 0} == same(expected | {"sam": 0})


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("stored_side", [0, 1])
def test_a_turn_that_exif_explains_is_made(tmp_path, orientation, stored_side):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PHOTO[0]).save(path := tmp_path / "a.png", exif=exif)
    sides = [np.array(ImageOps.exif_transpose(Image.open(path)))]
    sides.insert(stored_side, path)

    assert ranked(*sides, "image")["l1"] == 0


def test_modcrop_scores_the_same_pixels_of_a_whole_a_cropped_and_a_reduced_output():
    expected = ranked(OUTPUT[:, :56, :77], PHOTO[:, :56, :77], "sr-matlab")
    small = PHOTO[:, 3:56:7, 3:77:7]
    enlarged = ranked(small.repeat(7, 1).repeat(7, 2), PHOTO[:, :56, :77], "sr-matlab")

    for output in (OUTPUT, OUTPUT[:, :56, :77]):
        assert ranked(output, PHOTO, "sr-matlab", modcrop=7) == same(expected)
    assert ranked(small, PHOTO, "sr-matlab", modcrop=7, resample="nearest") == same(enlarged)


def test_the_kitti_presets_place_only_the_box_and_resize_other_sizes():
    depth = ndimage.zoom(DEPTH, (375 / 60, 1242 / 80), order=1)
    small = ndimage.zoom(depth, (192 / 375, 640 / 1242), order=1, mode="nearest", grid_mode=True)

    assert ranked(depth[23:, 13:1229], depth, "kitti-garg", resample="bilinear")["mae"] < 1e-6
    assert ranked(small, depth, "kitti-garg", resample="bilinear")["abs_rel"] < 1e-3


@pytest.mark.parametrize(
    ("protocol", "encoding", "cause"),
    [
        ("nyu", {"quantity": "logits"}, "not a `quantity` of depth"),
        ("nyu", {"range": [0, 1]}, "would do nothing to depth"),
        ("image", {"bands": "y"}, "luma"),
        ("image", {"bands": [1, 1, 2]}, "number once"),
        ("image", {"range": [0, 1], "scale": 2}, "already says"),
        ("image", {"scael": 2}, "Did you mean scale"),
        ("image", {"accept": ["fliped"]}, "flipped"),
        ("segmentation", {"labels": {"red": 1}}, "neither a whole number nor a colour"),
    ],
)
def test_an_encoding_that_cannot_work_is_refused(protocol, encoding, cause):
    with pytest.raises(InvalidProtocol, match=cause):
        resolve(protocol, {"encoding": encoding})
    with pytest.raises(InvalidProtocol, match=cause):
        resolve(protocol).with_encoding(encoding)

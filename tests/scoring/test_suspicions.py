"""Misread files are refused or unranked, and honest models are not, however poor."""

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy import ndimage

import tilescore
from benchmarks.models import MISREAD
from benchmarks.suspicions import PRESETS, caught, false_alarms
from tests.evaluate.ground import hills
from tilescore.errors import ShapeMismatch, SuspectReference

ROWS, COLUMNS = np.mgrid[:200, :200]
TRUE = hills((200, 200)) + COLUMNS / 2
GOOD = ndimage.gaussian_filter(TRUE, 1) + (hills((200, 200), seed=1) + 4450) / 10
DEPTH, GOOD_DEPTH = (np.exp((z + 4450) / 100) for z in (TRUE, GOOD))
IMAGE, GOOD_IMAGE = ((z + 4530).clip(0, 255).astype("u1") for z in (TRUE, GOOD))
COLOUR = np.array([IMAGE, IMAGE // 2 + IMAGE.T // 3, 200 - IMAGE[::-1] // 2])
LABELS, GOOD_LABELS = IMAGE // 48, GOOD_IMAGE // 48
YES, GOOD_YES = np.uint8(IMAGE > 130), np.uint8(GOOD_IMAGE > 130)
SPECK = np.uint8(np.hypot(ROWS - 50, COLUMNS - 70) < 6)
SPARSE = np.where(np.random.default_rng(0).random(DEPTH.shape) < 0.05, DEPTH, 0)


def score(prediction, reference, preset, **settings):
    if preset.startswith("terrain"):
        settings |= {"pixel_size": 1, "metrics": ["mae"]}
    return tilescore.score(prediction, reference, preset, **settings)


def with_fill(values, fill, pixels=2):
    return np.where((ROWS == 3) & (pixels > COLUMNS), fill, values)


def blended(values):
    return ndimage.shift(np.where(ROWS < 30, -9999, values), 0.4, mode="nearest")


@pytest.mark.parametrize(
    ("prediction", "reference", "preset", "code", "cause"),
    [
        (-GOOD, TRUE, "terrain-affine", "inverted", "upside down"),
        (255 - GOOD_IMAGE, IMAGE, "image", "inverted", "upside down"),
        (9 - GOOD_DEPTH, DEPTH, "depth-affine", "inverted", "negated"),
        (1 - GOOD_YES, YES, "binary-mask", "inverted", "says no"),
        (1 / GOOD_DEPTH, DEPTH, "depth-affine", "disparity", "quantity: disparity"),
        (1 / GOOD_DEPTH, SPARSE, "depth-affine", "disparity", "quantity: disparity"),
        (GOOD_DEPTH, DEPTH, "depth-disparity", "disparity", "quantity: depth"),
        (DEPTH * 256, SPARSE, "depth-metric", "scale", "256 times too large"),
        (DEPTH / 5, DEPTH, "depth-metric", "scale", "5 times too small"),
        (GOOD / 1000, TRUE, "terrain-metric", "scale", "1,000 times too small"),
        (GOOD / 0.3048, TRUE, "terrain-metric", "scale", "3.28 times too large"),
        ((TRUE - TRUE.mean()) * 0.3048, TRUE - TRUE.mean(), "terrain-metric", "scale", "3.28"),
        ((GOOD + 4500) / 256, TRUE, "terrain-metric", "scale", "`align`"),
        (GOOD + 32768, TRUE, "terrain-metric", "offset", "32,76"),
        (GOOD[::-1], TRUE, "terrain-metric", "flipped", "top to bottom"),
        (GOOD[:, ::-1] / 40, TRUE, "terrain-affine", "flipped", "left to right"),
        (GOOD[::-1, ::-1], TRUE, "terrain-metric", "flipped", "half a turn"),
        (np.rot90(GOOD), TRUE, "terrain-metric", "flipped", "quarter anticlockwise"),
        (np.rot90(GOOD, -1), TRUE, "terrain-metric", "flipped", "quarter clockwise"),
        (GOOD_IMAGE.T, IMAGE, "image", "flipped", "transposed"),
        (GOOD_LABELS[::-1], LABELS, "segmentation", "flipped", "top to bottom"),
        (GOOD_IMAGE / 255, IMAGE, "image", "range", "[0, 1]"),
        (GOOD_IMAGE / 127.5 - 1, IMAGE, "sr-basicsr", "range", "[-1, 1]"),
        (GOOD_IMAGE.astype("u2") * 257, IMAGE, "image", "range", "[0, 65535]"),
        (COLOUR[::-1], COLOUR, "sr-matlab", "bands", "bands: bgr"),
        (COLOUR[[1, 2, 0]], COLOUR, "image", "bands", "bands: gbr"),
        (with_fill(GOOD, -9999), TRUE, "terrain-affine", "nodata", "-9999 in 2 pixels"),
        (with_fill(GOOD, -8888, 20), TRUE, "terrain-metric", "nodata", "-8888 in 20 pixels"),
        (with_fill(GOOD_DEPTH, -1, 20), DEPTH, "depth-metric", "nodata", "nodata: [-1]"),
        (with_fill(GOOD, -99.9), TRUE, "terrain-metric", "nodata", "-99.9 in 2 pixels"),
        (with_fill(GOOD, -32768), TRUE, "terrain-affine", "nodata", "-32768 in 2 pixels"),
        (with_fill(GOOD_DEPTH, -1, 20), DEPTH, "depth-affine", "nodata", "nodata: [-1]"),
        (with_fill(GOOD_YES / 1, -9999), YES, "binary-mask", "nodata", "nodata: [-9999]"),
        (blended(GOOD + 5000), TRUE + 5000, "terrain-metric", "nodata", "No encoding undoes"),
        (DEPTH * 2.56, SPARSE, "depth-metric", "scale", "2.56 times too large"),
        (GOOD_IMAGE - 114.0, IMAGE, "sr-basicsr", "range", "another scale"),
        (255 * SPECK, SPECK, "segmentation", "labels", "255 for 1"),
        (GOOD_LABELS + 1, LABELS, "segmentation", "labels", "2 for 1"),
        (255 * GOOD_YES, YES, "segmentation", "labels", "255 for 1"),
        (GOOD_IMAGE, YES, "binary-mask", "probabilities", "quantity: probabilities"),
        ((GOOD_IMAGE - 130.0) / 5, YES, "binary-mask", "logits", "quantity: logits"),
    ],
)
def test_each_mistake_unranks_until_it_is_accepted(prediction, reference, preset, code, cause):
    report = score(prediction, reference, preset)
    accepted = score(prediction, reference, preset, encoding={"accept": [code]})

    [suspicion] = report.suspicions
    assert (suspicion.code, suspicion.side) == (code, "prediction")
    assert cause in report.unranked
    assert f"accept: [{code}]" in report.unranked
    assert (accepted.unranked, accepted.metrics) == (None, report.metrics)


@pytest.mark.parametrize(
    ("reference", "preset", "settings", "code", "cause"),
    [
        (with_fill(TRUE, -9999), "terrain-metric", {}, "nodata", "-9999 in 2 pixels"),
        (with_fill(TRUE, -32768).astype("i2"), "terrain-affine", {}, "nodata", "-32768"),
        (with_fill(TRUE, 0), "terrain-metric", {}, "nodata", "holds 0 in 2 pixels"),
        (with_fill(TRUE, 1e10, 20), "terrain-metric", {}, "nodata", "1e+10"),
        (np.full(TRUE.shape, -9999.0), "terrain-metric", {}, "nodata", "40,000 pixels"),
        (
            with_fill(DEPTH * 1000, 65535).astype("u2"),
            "depth-metric",
            {"depth_scale": 1000},
            "nodata",
            "nodata: [0, 65535]",
        ),
        (with_fill(TRUE, -10_000), "terrain-metric", {}, "nodata", "-10000 in 2 pixels"),
        (blended(TRUE + 5000), "terrain-metric", {}, "nodata", "No encoding undoes"),
        (with_fill(DEPTH, 65.535, 20), "depth-metric", {}, "nodata", "65.535"),
        (np.uint16(np.resize(DEPTH + 2, (480, 640)) * 5000), "nyu-marigold", {}, "scale", "10 m"),
        (IMAGE / 127.5 - 1, "image", {"data_range": 1, "metrics": ["psnr"]}, "range", "black"),
        (np.uint8([0, 100, 255])[IMAGE // 86], "segmentation", {}, "labels", "100: 1"),
        (with_fill(LABELS, 200, 200), "segmentation", {}, "void", "200"),
        (IMAGE / 127.5 - 1, "image", {"data_range": 2}, "range", "below black"),
        (IMAGE / 255, "image", {"data_range": 255}, "range", "under 1.5"),
        (IMAGE / 1, "image", {"data_range": 1}, "range", "far above"),
        (255 * YES, "segmentation", {}, "labels", "{0: 0, 255: 1}"),
        (85 * (IMAGE // 64), "segmentation", {}, "labels", "255: 3"),
        (with_fill(LABELS.astype("u2"), 65535), "segmentation", {}, "void", "65535"),
        (with_fill(YES, 255), "binary-mask", {}, "void", "ignore_label"),
        (
            with_fill(YES.astype("i2"), -1),
            "binary-mask",
            {},
            "void",
            "-1",
        ),
        (YES + 1, "binary-mask", {}, "void", "means no"),
        (IMAGE, "binary-mask", {}, "probabilities", "soft"),
    ],
)
def test_a_suspect_reference_is_refused_until_it_is_accepted(
    reference, preset, settings, code, cause
):
    prediction = YES if preset == "binary-mask" else reference
    with pytest.raises(SuspectReference) as refusal:
        score(prediction, reference, preset, **settings)

    assert cause in str(refusal.value)
    accept = {"reference_encoding": {"accept": [code]}}
    assert score(prediction, reference, preset, **settings, **accept).metrics


@pytest.mark.parametrize(
    ("prediction", "reference", "preset", "settings"),
    [
        (GOOD * 1000, TRUE, "terrain-affine", {}),
        (1 / GOOD_DEPTH, DEPTH, "depth-disparity", {}),
        (GOOD - 3 * COLUMNS, TRUE + 3 * COLUMNS, "terrain-metric", {}),
        (GOOD.mean() + (GOOD - GOOD.mean()) / 20, TRUE, "terrain-metric", {}),
        (GOOD + 3000 * (ROWS + COLUMNS == 0), TRUE, "terrain-metric", {}),
        (GOOD_IMAGE / 255, IMAGE, "image", {"align": "affine"}),
        (IMAGE / 128 - 1, IMAGE / 128 - 1, "image", {"data_range": 2, "metrics": ["psnr"]}),
        (IMAGE // 128, IMAGE // 128, "image", {}),
        (GOOD, with_fill(TRUE, -9999), "terrain-metric", {"mask": ROWS > 3}),
        (with_fill(GOOD, -9999), with_fill(TRUE, np.nan), "terrain-metric", {}),
        (GOOD - TRUE.min() - 9999, (TRUE - TRUE.min()).round() - 9999, "terrain-metric", {}),
        ((GOOD + 4400).clip(0), (TRUE + 4400).clip(0), "terrain-metric", {}),
        (0 * GOOD, 500.0 * (ROWS > 99), "terrain-metric", {}),
        (0 * GOOD, 0 * TRUE, "terrain-metric", {}),
        (GOOD[:1, :3], TRUE[:1, :3], "terrain-metric", {}),
        (with_fill(GOOD_DEPTH, 10_000, 50), DEPTH, "depth-metric", {"max_depth": 80}),
        (np.uint16(65535 * (DEPTH / DEPTH.max()) ** 4), DEPTH, "depth-affine", {}),
        (GOOD_DEPTH, SPARSE, "depth-metric", {}),
        (GOOD_DEPTH, DEPTH, "depth-metric", {"max_depth": np.quantile(DEPTH, 0.2)}),
        (GOOD, TRUE, "terrain-metric", {"tile_size": 64}),
        ((IMAGE - 130.0).clip(0), IMAGE, "image", {}),
        (GOOD_YES, ndimage.label(YES)[0], "binary-mask", {}),
        (GOOD_LABELS, with_fill(LABELS, 255, 50), "segmentation", {}),
        (np.where(LABELS == 2, 17, LABELS), LABELS, "segmentation", {}),
    ],
)
def test_what_only_resembles_a_mistake_is_ranked_without_a_warning(
    prediction, reference, preset, settings
):
    report = score(prediction, reference, preset, **settings)

    assert (report.unranked, report.warnings) == (None, [])


def run_of(tmp_path, predictions):
    for number, prediction in enumerate(predictions):
        for side, values in (("prediction", prediction), ("reference", TRUE)):
            (tmp_path / side).mkdir(exist_ok=True)
            np.save(tmp_path / side / f"t{number:02}.npy", values)
    return score(tmp_path, tmp_path, "terrain-metric")


@pytest.mark.parametrize(("odd", "is_ranked"), [(1, True), (2, True), (3, False), (20, False)])
def test_a_convention_is_judged_over_the_run(tmp_path, odd, is_ranked):
    report = run_of(tmp_path, [GOOD[::-1]] * odd + [GOOD] * (20 - odd))

    assert (report.unranked is None) == is_ranked
    assert "flipped" in report.tiles[0].warnings[0]
    assert len(report.warnings) == 1


def test_one_tile_with_a_fill_value_is_enough(tmp_path):
    report = run_of(tmp_path, [GOOD] * 19 + [with_fill(GOOD, -32768, 1)])

    assert "1 of 20 tiles: t19" in report.unranked


@pytest.mark.parametrize("method", ["bilinear", "cubic"])
def test_resampling_does_not_hide_a_fill_value(method):
    report = score(with_fill(GOOD, -9999)[1::2, ::2], TRUE, "terrain-metric", resample=method)

    assert "nodata: [-9999]" in report.unranked


@pytest.mark.parametrize("fills", [(-9999, -32768), (-32767, -32768), (-9999, 9999)])
def test_the_advice_for_two_fill_values_ends_with_both(fills):
    reference, encoding = np.select([ROWS < 2, ROWS < 4], fills, TRUE + 5000), {}
    for _ in fills:
        try:
            score(TRUE + 5001, reference, "terrain-metric", reference_encoding=encoding)
        except SuspectReference as refusal:
            encoding = yaml.safe_load(str(refusal).split("`")[1])

    report = score(TRUE + 5001, reference, "terrain-metric", reference_encoding=encoding)

    assert report.metrics["mae"].value == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("move", [np.flipud, np.fliplr, np.transpose, np.rot90])
@pytest.mark.parametrize(
    ("prediction", "reference", "preset"),
    [(GOOD, TRUE, "terrain-metric"), (GOOD_LABELS, LABELS, "segmentation")],
)
def test_a_scene_that_was_flipped_whole_is_unranked(prediction, reference, preset, move):
    report = score(move(prediction), reference, preset, tile_size=64)

    assert [suspicion.code for suspicion in report.suspicions] == ["flipped"]


def test_a_shifted_prediction_of_something_symmetric_is_not_flipped():
    wide = np.hstack([TRUE[:, :110], TRUE[:, 109::-1]])

    assert score(wide[:, :200], wide[:, 20:], "terrain-metric").unranked is None


def test_log_depth_is_judged_by_the_depths_that_it_stands_for():
    encoding, near = {"quantity": "log_depth"}, 1.1 + DEPTH / 50

    millimetres = score(np.log(1000 * DEPTH), DEPTH, "depth-metric", encoding=encoding)
    biased = score(3 * np.log(near), near, "depth-metric", encoding=encoding)

    assert "-6.908" in millimetres.unranked
    assert biased.unranked is None


def test_a_yes_or_no_map_in_two_colours_needs_its_labels():
    drawn = np.uint8([[0, 0, 255], [255, 0, 0]])[YES]
    table = {"labels": {"#0000ff": 0, "#ff0000": 1}}
    with pytest.raises(SuspectReference, match="#0000ff"):
        score(drawn, drawn, "binary-mask")

    report = score(np.ones_like(YES), drawn, "binary-mask", reference_encoding=table)

    assert report.metrics["iou"].value == pytest.approx(YES.mean())


def test_a_prediction_of_just_the_crop_lies_there():
    crop = {"rows": [20, 190], "columns": [15, 140]}

    report = score(1.1 * DEPTH[20:190, 15:140], DEPTH, "depth-metric", crop=crop, resample="cubic")

    assert (report.unranked, report.metrics["abs_rel"].value) == (None, pytest.approx(0.1))


def test_named_bands_are_examined_too():
    report = score({"a": GOOD_IMAGE, "b": GOOD_IMAGE[::-1]}, {"a": IMAGE, "b": IMAGE}, "image")

    assert "flipped" in report.unranked


@pytest.mark.parametrize(
    ("reshape", "place"),
    [
        (lambda values: values[:192, :192], "top_left"),
        (lambda values: np.pad(values, [(0, 24), (0, 24)], "reflect"), "top_left"),
        (lambda values: values[20:180, 20:180], "centre"),
        (lambda values: values[16:, 4:196], "bottom_centre"),
    ],
    ids=["cropped", "padded", "centred", "box"],
)
@pytest.mark.parametrize(
    ("prediction", "reference", "preset"),
    [
        (GOOD_DEPTH, DEPTH, "depth-affine"),
        (GOOD_IMAGE, IMAGE, "image"),
        (GOOD_LABELS, LABELS, "segmentation"),
    ],
)
def test_resample_does_not_stretch_what_was_cropped_or_padded(
    prediction, reference, preset, reshape, place
):
    report = score(reshape(prediction), reference, preset, resample="bilinear")

    assert f"place: {place}" in report.unranked


@pytest.mark.parametrize("size", [(196, 196), (210, 182), (100, 100), (256, 256)])
def test_resample_stretches_what_was_resized(size):
    resized = ndimage.zoom(
        GOOD_DEPTH, np.divide(size, 200), order=1, mode="nearest", grid_mode=True
    )

    assert score(resized, DEPTH, "depth-metric", resample="bilinear").unranked is None


def test_resample_refuses_what_its_size_shows_to_be_turned_or_cropped():
    with pytest.raises(ShapeMismatch, match="turned"):
        score(GOOD[:100].T[::2, ::2], TRUE[:100], "terrain-metric", resample="bilinear")
    with pytest.raises(ShapeMismatch, match="modcrop: 3"):
        score(GOOD_IMAGE[:198, :198], IMAGE, "image", resample="cubic")
    with pytest.raises(ShapeMismatch, match="`place`"):
        score(GOOD[:192, :192], TRUE, "terrain-metric", resample="cubic", tile_size=100)


def test_references_that_were_each_given_a_palette_of_their_own_are_refused(tmp_path):
    colours = np.uint8([[0, 0, 0], [200, 0, 0]])
    for name, order in (("a", 1), ("b", -1)):
        image = Image.fromarray(YES if order == 1 else 1 - YES)
        image.putpalette(colours[::order].tobytes())
        image.save(tmp_path / f"{name}.png")

    with pytest.raises(SuspectReference, match="palettes differ"):
        score(tmp_path, tmp_path, "segmentation")


@pytest.mark.parametrize("kind", PRESETS)
def test_a_short_simulation_unranks_no_honest_run_and_every_misread_one(kind):
    assert false_alarms(kind, 300, 1) + false_alarms(kind, 10, 20) == []
    assert [mistake for mistake in MISREAD[kind] if caught(kind, mistake, 2, 12) < 1] == []

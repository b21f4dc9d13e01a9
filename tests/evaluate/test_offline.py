import shutil

import numpy as np
import pytest

from tests.rasters.files import UTM, noise, write
from tilescore import errors, score
from tilescore.evaluation.offline import score_files

HEIGHTS = noise(24, 32, dtype="int16").astype("float32")
TILES = 20


@pytest.fixture
def folders(tmp_path):
    """Tile n is predicted n metres too high."""
    (tmp_path / "out").mkdir()
    for n in range(TILES):
        write(tmp_path / f"truth/t{n:02}.tif", HEIGHTS, **UTM)
        np.save(tmp_path / f"out/t{n:02}_pred.npy", HEIGHTS + n)
    return tmp_path / "out", tmp_path / "truth"


def test_arrays_and_files_give_the_same_report(tmp_path):
    prediction, ortho = HEIGHTS + noise(24, 32, seed=1) / 50, noise(24, 32, dtype="uint8", seed=2)
    np.save(tmp_path / "any name.npy", prediction)
    reference = write(tmp_path / "tile.tif", HEIGHTS, **UTM)
    ortho_file = write(tmp_path / "ortho.png", ortho, "PNG")

    expected = score(prediction, HEIGHTS, "terrain-affine", pixel_size=2, ortho=ortho)

    assert expected.metrics["photo_consistency"].n == 1
    mapped = score(prediction[None], reference, "terrain-affine", ortho=ortho_file)
    assert score(str(tmp_path / "any name.npy"), reference, "terrain-affine", ortho=ortho) == mapped
    # Only a map knows true north, from which the fitted sun's azimuth is given.
    without_sun = {"tiles": {0: {"details"}}}
    assert mapped.model_dump(exclude=without_sun) == expected.model_dump(exclude=without_sun)


def test_a_mask_keyword_leaves_pixels_out():
    valid = HEIGHTS > 50
    prediction = np.where(valid, HEIGHTS + 2, 1000)

    report = score(prediction, HEIGHTS, "terrain-metric", pixel_size=1, mask=valid)

    assert report.metrics["rmse"].value == pytest.approx(2)


def test_a_folder_is_scored_in_order_with_progress(folders):
    calls = []

    report = score_files(*folders, "terrain-metric", {}, progress=lambda *call: calls.append(call))

    assert [tile.id for tile in report.tiles] == [f"t{n:02}" for n in range(TILES)]
    assert [tile.scores["bias"] for tile in report.tiles] == pytest.approx(range(TILES))
    assert (calls[0], calls[-1], sorted(calls)) == ((0, TILES), (TILES, TILES), calls)


def test_an_archive_and_a_protocol_file(folders, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "out"), "zip", tmp_path, "out")
    (tmp_path / "p.yaml").write_text("extends: terrain-metric\nmetrics: [rmse]\n")

    report = score(archive, folders[1], tmp_path / "p.yaml")

    assert {name: m.value for name, m in report.metrics.items()} == {"rmse": pytest.approx(9.5)}


def test_a_layer_keyword_can_be_a_folder(folders, tmp_path):
    write(tmp_path / "images/t03.png", noise(24, 32, dtype="uint8"), "PNG")

    report = score(*folders, "terrain-metric", ortho=tmp_path / "images")

    assert [t.id for t in report.tiles if t.scores["photo_consistency"] is not None] == ["t03"]


def test_missing_and_failed_tiles_are_reported_and_unranked(folders):
    (folders[0] / "t04_pred.npy").unlink()
    np.save(folders[0] / "t07_pred.npy", HEIGHTS * np.nan)

    report = score(*folders, "terrain-metric")

    assert report.metrics["rmse"].n == TILES - 2
    assert report.coverage == pytest.approx(0.9)
    assert report.unranked
    assert "t04" in " ".join(report.warnings)
    assert "t07" in " ".join(report.warnings)


def test_a_prediction_cannot_bring_its_own_mask_or_reference(tmp_path):
    write(tmp_path / "out/prediction/a.tif", HEIGHTS + 4 * (np.arange(32) < 16).astype("float32"))
    write(tmp_path / "out/mask/a.tif", np.tile(np.arange(32) >= 16, (24, 1)).astype("uint8"))
    shutil.copytree(tmp_path / "out/prediction", tmp_path / "out/reference")
    write(tmp_path / "truth/a.tif", HEIGHTS, **UTM)

    report = score(tmp_path / "out", tmp_path / "truth", "terrain-metric")

    assert report.metrics["mae"].value == pytest.approx(2)


@pytest.mark.parametrize("name", ["out/t11_pred.npy", "truth/t11.tif"])
def test_a_bad_file_in_a_folder_raises_with_its_name(folders, tmp_path, name):
    (tmp_path / name).write_text("junk")

    with pytest.raises(errors.NotARaster, match=name.partition("/")[2]):
        score(*folders, "terrain-metric")


def test_one_array_does_not_serve_many_references(folders):
    with pytest.raises(errors.InvalidInput, match="20 references"):
        score(HEIGHTS, folders[1], "terrain-metric")


@pytest.mark.parametrize(
    ("prediction", "keywords", "error", "cause"),
    [
        (HEIGHTS, {}, errors.NoPixelSize, "pixel_size"),
        (HEIGHTS, {"pixelsize": 1}, errors.InvalidProtocol, "Did you mean pixel_size"),
        (HEIGHTS, {"orthos": HEIGHTS}, errors.InvalidProtocol, "Did you mean ortho"),
        (HEIGHTS, {"device": "tpu"}, errors.InvalidInput, "auto, cpu or cuda"),
        (HEIGHTS.T, {"pixel_size": 1}, errors.ShapeMismatch, "32"),
        (HEIGHTS[0], {"pixel_size": 1}, errors.NotARaster, "prediction"),
        ("nowhere.tif", {"pixel_size": 1}, errors.InvalidLayout, "nowhere.tif"),
    ],
)
def test_bad_input_raises_with_its_cause(prediction, keywords, error, cause):
    with pytest.raises(error, match=cause):
        score(prediction, HEIGHTS, "terrain-metric", **keywords)


def test_masks_that_would_go_unused_are_pointed_out(tmp_path):
    for name in ("reference/a", "reference/b", "prediction/a", "prediction/b", "mask/a", "valid/a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{name}.npy", np.ones((4, 4)))

    report = score(tmp_path, tmp_path, "depth-metric")

    assert report.warnings == [
        "No metric reads the layer valid. If it marks valid pixels, call it mask.",
        "Other tiles have a mask, but these are scored whole: b.",
    ]

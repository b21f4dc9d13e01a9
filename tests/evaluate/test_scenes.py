import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rasterio import Affine

import tilescore
from tests.evaluate.ground import NORTH_UP, POOLED, displaced, hills, on_map, south_up, values_of
from tests.rasters.files import write
from tilescore.datasets.files import SceneAlignment, TileFiles
from tilescore.datasets.folders import open_references
from tilescore.datasets.metadata import TileMetadata
from tilescore.datasets.scenes import Tiling, cut_prediction, cut_references
from tilescore.errors import GridMismatch, InvalidInput, InvalidLayout, ShapeMismatch
from tilescore.evaluation.fitting import align_scene, with_alignment
from tilescore.evaluation.offline import score_files
from tilescore.evaluation.suite import suite_for
from tilescore.evaluation.tiles import check_tile, score_tiles, waits_for_scene
from tilescore.metrics.resolving import resolve
from tilescore.rasters import Header, SceneFile, read_header, read_raster

SHAPE = 150, 130
TRUE = hills(SHAPE).astype("f4")
PREDICTED = (TRUE + 0.1 * (hills(SHAPE, seed=1) + 4440)).astype("f4")
RAGGED = np.where(np.add.outer(range(150), range(130)) < 140, np.nan, TRUE).astype("f4")
ORTHO = np.random.default_rng(0).integers(1, 250, SHAPE).astype("u1")


@pytest.fixture
def folder(tmp_path):
    on_map(tmp_path / "reference/gale.tif", RAGGED)
    return tmp_path


def cut(folder, protocol=POOLED, tiling=(64,)):
    with open_references(folder) as references:
        return list(cut_references(resolve(protocol), references, Tiling(*tiling)))


def test_pooled_errors_are_those_of_the_uncut_scene(folder):
    prediction = on_map(folder / "p.tif", PREDICTED)
    error = PREDICTED.astype(float) - RAGGED
    expected = np.sqrt(np.nanmean(error**2)), np.nanmean(abs(error)), np.nanmean(error)

    report = score_files(prediction, folder / "reference/gale.tif", POOLED, tile_size=64)

    assert list(values_of(report).values()) == pytest.approx(expected, rel=1e-6)
    assert (report.coverage, report.warnings) == (1, [])
    # The north-west tile is empty, and those along the far edges are partial.
    assert [tile.id for tile in report.tiles][::7] == ["gale__r00000_c00064", "gale__r00128_c00128"]
    assert len(report.tiles) == 8


def test_every_way_of_saving_a_scene_gives_the_same_tiles(tmp_path):
    np.save(tmp_path / "p.npy", PREDICTED)
    np.save(tmp_path / "turned.npy", PREDICTED[::-1])
    clean, turned = on_map(tmp_path / "a/tile.tif", RAGGED), south_up(tmp_path / "tile.tif", RAGGED)
    pairs = [
        (PREDICTED, RAGGED),
        (tmp_path / "p.npy", clean),
        (south_up(tmp_path / "south.tif", PREDICTED), clean),
        (on_map(tmp_path / "north.tif", PREDICTED), turned),
        (tmp_path / "turned.npy", turned),
    ]

    first, *others = (tilescore.score(*p, POOLED, pixel_size=2, tile_size=64) for p in pairs)

    assert others == [first] * 4


def test_a_tile_of_one_pixel_is_scored_with_every_metric_that_can_be():
    sides = PREDICTED[:65, :65], TRUE[:65, :65]

    report = tilescore.score(*sides, "terrain-affine", pixel_size=1, tile_size=64)

    assert (report.unranked, report.metrics["rmse"].n) == (None, 4)


def test_tiles_are_empty_by_the_protocols_own_rules():
    depth, mask = np.full((32, 48), 5000, "u2"), np.ones((32, 48), bool)
    depth[:16, :16], mask[16:, 16:] = 0, False

    report = tilescore.score(
        depth, depth, "depth-metric", depth_scale=1000, mask=mask, tile_size=16
    )

    assert [t.id[6:] for t in report.tiles] == ["r00000_c00016", "r00000_c00032", "r00016_c00000"]


def test_tiles_know_their_scene_position_and_block(folder):
    (folder / "tiles.csv").write_text("id,terrain\ngale,crater\n")

    tiles = {tile.id: tile for tile in cut(folder, tiling=(64, 128))}

    tile = tiles["gale__r00064_c00128"]
    at, header = tile.metadata.position, read_header(tile.layers["reference"])
    assert (at.source, at.source_size, at.row, at.column, at.size) == (
        "gale",
        SHAPE,
        64,
        128,
        (64, 2),
    )
    assert (tile.metadata.scene, tile.metadata.tags) == ("gale", {"terrain": "crater"})
    assert header.grid.transform == (NORTH_UP @ Affine.translation(128, 64))[:6]
    assert tile.metadata.unit == "gale__r00000_c00128"
    assert len({tile.metadata.unit for tile in tiles.values()}) == 4
    assert (cut(folder)[0].metadata.unit, TileMetadata().unit) == ("gale", None)


@pytest.mark.parametrize("kind", ["jp2", "bare", "south"])
def test_a_finer_ortho_is_averaged_onto_the_references_grid(folder, kind):
    # Each 4 × 4 block has its pixel's value as its mean, but at none of its own pixels.
    fine = (np.kron(ORTHO, np.ones((4, 4))) + np.tile([-1, 1], 2 * SHAPE[1])).astype("u1")
    finer = NORTH_UP @ Affine.scale(0.25)
    if kind == "jp2":
        larger = np.pad(fine, 8), finer @ Affine.translation(-8, -8)
        on_map(
            folder / "ortho/gale.JP2", *larger, driver="JP2OpenJPEG", reversible=True, quality=100
        )
    elif kind == "bare":
        write(folder / "ortho/gale.png", fine, "PNG")
    else:
        south_up(folder / "ortho/gale.tif", fine, finer)

    tile = cut(folder)[3]

    ortho = read_raster(tile.layers["ortho"])
    assert (ortho.values.dtype, ortho.header.resampled.method) == ("uint8", "average")
    assert_array_equal(ortho.values[0], ORTHO[64:128, 64:128])


@pytest.mark.parametrize("save", [on_map, south_up])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"resample": "cubic"},
        {"align": "affine", "align_over": "scene"},
        {"resample": "bilinear", "coregister": True, "align": "shift", "align_over": "scene"},
    ],
    ids=["plain", "resampled", "fitted", "everything"],
)
def test_uploaded_tiles_score_as_the_scene_does_offline(tmp_path, save, settings):
    reference = save(tmp_path / "gale.tif", RAGGED)
    moved = NORTH_UP @ Affine.translation(-2.3, 1.6) if "resample" in settings else NORTH_UP
    prediction = on_map(tmp_path / "p.tif", displaced(PREDICTED, 0.4, 0), moved)
    suite = suite_for(resolve(POOLED, settings))
    tiles = cut(reference, suite.protocol)
    stored = {
        tile.id: (
            Header.model_validate_json(read_header(tile.layers["reference"]).model_dump_json()),
            TileMetadata.model_validate_json(tile.metadata.model_dump_json()),
        )
        for tile in reversed(tiles)
    }

    uploads = dict(cut_prediction(suite.protocol, SceneFile(prediction, sealed=True), stored))
    files = [
        TileFiles(t.id, {**t.layers, "prediction": lambda t=t: uploads[t.id]}, t.metadata)
        for t in tiles
    ]
    if waits_for_scene(suite.protocol, tiles[0].metadata):
        assert "has none yet" in next(iter(score_tiles(suite, files))).error
        kept = align_scene(suite, files[::-1]).model_dump_json()
        files = with_alignment(suite, files, SceneAlignment.model_validate_json(kept))
    records = list(score_tiles(suite, files))

    offline = score_files(prediction, reference, suite.protocol, tile_size=64)
    for record, expected in zip(records, offline.tiles, strict=True):
        found, wanted = ({**own.scores, "shift": own.shift} for own in (record, expected))
        assert found == pytest.approx(wanted, abs=1e-5)
        for field in "id", "coverage", "details", "warnings":
            assert getattr(record, field) == getattr(expected, field)
    assert ("resample" in records[0].details) == ("resample" in settings)


def test_predictions_may_come_tile_by_tile(folder):
    *tiles, left_out = cut(folder)
    (folder / "prediction").mkdir()
    for tile in tiles:
        values = read_raster(tile.layers["reference"]).values[0]
        np.save(folder / f"prediction/{tile.id}_pred.npy", values + 2)

    report = score_files(folder, folder, POOLED, tile_size=64)

    assert report.metrics["bias"].value == pytest.approx(2)
    assert report.unranked == f"No prediction for tile {left_out.id}."


def test_the_products_of_one_scene_keep_the_names_that_they_came_with(folder):
    on_map(folder / "ortho/ESP_0123_RED_A_01_ORTHO.tif", ORTHO)
    prediction = on_map(folder / "model output.tif", PREDICTED)

    report = score_files(prediction, folder, "terrain-metric", tile_size=64)

    assert report.metrics["photo_consistency"].n > 0
    assert report.unranked is None


def test_a_scene_without_a_prediction_is_missing_all_its_tiles(folder):
    on_map(folder / "reference/jezero.tif", TRUE)
    on_map(folder / "prediction/gale.tif", PREDICTED)

    assert "for 9 tiles (jezero__" in score_files(folder, folder, POOLED, tile_size=64).unranked


def test_seams_cost_something_only_under_one_fit_for_the_scene():
    stepped = TRUE / 40 + (np.arange(130) >= 64)
    settings = {"pixel_size": 1, "align": "affine"}

    def rmse(**more):
        return tilescore.score(stepped, TRUE, POOLED, **settings, **more).metrics["rmse"].value

    assert rmse(tile_size=64, align_over="tile") < 0.01
    assert rmse(tile_size=64) == pytest.approx(rmse(), rel=1e-6)
    assert rmse() > 10


def test_a_table_can_group_ready_tiles_into_scenes(tmp_path):
    for name, bias in {"a": 1, "b": 3, "c": 7}.items():
        on_map(tmp_path / f"reference/{name}.tif", TRUE)
        on_map(tmp_path / f"prediction/{name}.tif", TRUE + bias)
    settings = {"align": "shift", "align_over": "scene"}

    with pytest.raises(InvalidLayout, match=r"no scene.*tiles\.csv.*--tile-size"):
        score_files(tmp_path, tmp_path, POOLED, settings)
    (tmp_path / "tiles.csv").write_text("id,scene\na,x\nb,x\nc,y\n")
    report = score_files(tmp_path, tmp_path, POOLED, settings)

    assert [tile.shift for tile in report.tiles] == pytest.approx([-2, -2, -7])


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"tile_size": 8}, InvalidInput, "from 16 to 8,192"),
        ({"tile_size": 64.5}, InvalidInput, "whole number"),
        ({"mask": np.zeros(SHAPE)}, InvalidInput, "no valid pixel"),
        ({"mask": np.ones((160, 130))}, ShapeMismatch, "160×130.*150×130"),
        ({"ortho": np.ones((600, 300))}, ShapeMismatch, "ortho .* 600×300"),
        ({"crop": {"rows": [0, 9], "columns": [0, 9]}}, InvalidInput, "whole frames"),
    ],
)
def test_what_cannot_be_cut_is_refused(keywords, error, cause):
    with pytest.raises(error, match=cause):
        tilescore.score(TRUE, TRUE, "terrain-metric", pixel_size=1, **{"tile_size": 64} | keywords)


def test_a_whole_prediction_on_another_grid_is_refused_before_any_tile(folder):
    stored = {t.id: (read_header(t.layers["reference"]), t.metadata) for t in cut(folder)}
    moved = on_map(folder / "p.tif", TRUE, NORTH_UP @ Affine.translation(1, 0))

    with pytest.raises(
        GridMismatch, match=r"150×130 from \(500002.*150×130 from \(500000.*resample"
    ):
        next(cut_prediction(resolve(POOLED), moved, stored))
    with pytest.raises(InvalidLayout, match="not cut from one scene"):
        next(cut_prediction(resolve(POOLED), moved, {"t": (read_header(moved), TileMetadata())}))


def test_a_position_must_fit_its_tile(folder):
    first, second, *_ = cut(folder)
    headers = {"reference": read_header(first.layers["reference"])}

    with pytest.raises(InvalidLayout, match="position"):
        check_tile(suite_for(resolve(POOLED)), "t", headers, second.metadata)

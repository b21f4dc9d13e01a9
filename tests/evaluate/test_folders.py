import shutil
import subprocess
import sys

import numpy as np
import pytest
import rasterio.shutil

import tilescore
from tests.evaluate.ground import POOLED, hills, on_map
from tilescore.datasets.folders import open_references
from tilescore.errors import InvalidInput, ShapeMismatch

HEIGHTS = hills((16, 16)).astype("f4")
STRAYS = {
    "README": "Tiles.",
    "README.rst": "Tiles.",
    "notes.txt": "Tiles.",
    "scores.csv": "x,y,z\n0,0,1\n1,0,2\n0,1,3\n1,1,4\n",
    "config.json": "{}",
    "train.log": "loss 1",
    "model.ckpt": "weights",
    "events.out.tfevents.17.host": "events",
    "metadata.xml": "<metadata/>",
    "tiles.csv": "id,scene\na,gale\n",
}


def add_strays(folder):
    for name, text in STRAYS.items():
        (folder / name).write_text(text)


def saved_as(tmp_path, driver, ending, **options):
    for side in "pr":
        (tmp_path / side).mkdir()
    source = on_map(tmp_path / "source.tif", HEIGHTS)
    for tile in "ab":
        rasterio.shutil.copy(source, tmp_path / f"r/{tile}{ending}", driver=driver, **options)
        np.save(tmp_path / f"p/{tile}.npy", HEIGHTS + 1)
    return tmp_path / "p", tmp_path / "r"


@pytest.mark.parametrize(
    ("driver", "ending"),
    [
        ("XYZ", ".xyz"),
        *(("ENVI", ending) for ending in (".dat", ".raw", ".bin", "")),
        ("AAIGrid", ".txt"),
        ("PDS4", ".xml"),
        ("ERS", ".ers"),
        ("RST", ".rst"),
        ("SAGA", ".sdat"),
        ("GPKG", ".gpkg"),
        ("netCDF", ".nc4"),
        ("RRASTER", ".grd"),
        ("GTiff", ""),
    ],
)
def test_a_folder_reads_what_a_single_file_does(tmp_path, driver, ending):
    predictions, references = saved_as(tmp_path, driver, ending)
    add_strays(references)
    (references / "weights.onnx_data").write_bytes(bytes(100))

    report = tilescore.score(predictions, references, POOLED, pixel_size=1)

    assert [tile.id for tile in report.tiles] == ["a", "b"]
    assert (report.metrics["rmse"].value, report.unranked) == (pytest.approx(1), None)


@pytest.mark.parametrize(
    ("driver", "ending", "broken"), [("XYZ", ".xyz", "b.xyz"), ("ENVI", ".dat", "b.hdr")]
)
def test_a_damaged_raster_is_still_a_tile(tmp_path, driver, ending, broken):
    _, references = saved_as(tmp_path, driver, ending)
    (references / broken).write_text("?")

    with open_references(references) as opened:
        assert list(opened.tiles) == ["a", "b"]


def test_usual_files_are_arranged_without_gdal(tmp_path):
    add_strays(tmp_path)
    for name in ("a.npy", "b.png", "b.pgw", "c.tif", "c.tif.aux.xml", "c.tif.ovr"):
        (tmp_path / name).write_text("?")
    program = (
        "import sys; from tilescore.datasets.folders import open_references\n"
        "with open_references(sys.argv[1]) as r: print(*r.tiles, 'numpy' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]) == b"a b c False\n"


@pytest.mark.parametrize("packed", [False, True])
def test_only_the_references_masks_count(tmp_path, packed):
    depth, valid = np.full((8, 8), 2.0), np.tri(8)
    for side, values, mask in (
        ("p", depth + 1, 1 - valid),
        ("r", np.where(valid, depth, 9), valid),
    ):
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "0_depth.npy", values)
        np.save(tmp_path / side / "0_depth_mask.npy", mask)
    sides = [tmp_path / side for side in "pr"]
    sides = [shutil.make_archive(side, "zip", side) for side in sides] if packed else sides

    report = tilescore.score(*sides, "depth-metric")

    assert (report.metrics["abs_rel"].value, report.unranked) == (pytest.approx(0.5), None)


BATCH = np.stack([hills((16, 16), seed) for seed in range(11)])
ERRORS = np.arange(11.0)[:, None, None]


def errors(prediction, reference, **layers):
    report = tilescore.score(prediction, reference, POOLED, pixel_size=1, **layers)
    return {tile.id: round(tile.scores["mae"], 3) for tile in report.tiles}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(np.s_[:, None], np.s_[:, None]), (np.s_[..., None], np.s_[:]), (np.s_[:], np.s_[:, None])],
)
def test_four_axes_are_a_batch_of_tiles(ours, theirs):
    assert errors((BATCH + ERRORS)[ours], BATCH[theirs]) == {f"{n:02}": n for n in range(11)}


def test_a_batchs_mask_is_batched_or_shared():
    rows = np.arange(16.0)[:, None]
    own_row = (rows == ERRORS) & np.ones(BATCH.shape, bool)
    sides = (BATCH + rows)[:, None], BATCH

    for mask in (own_row, own_row[:, None]):
        assert list(errors(*sides, mask=mask).values()) == list(range(11))
    for mask in (own_row[5], own_row[5:6, None]):
        assert set(errors(*sides, mask=mask).values()) == {5}


@pytest.mark.parametrize(
    ("reference", "layers", "cause"),
    [
        (BATCH[:2], {}, "3 tiles, but its reference"),
        (BATCH[0], {}, "3 tiles, but its reference"),
        (BATCH[:3], {"mask": BATCH[:4] < 0}, "3 tiles, but its mask"),
        (BATCH[:3], {"ortho": BATCH[:3]}, "could be 3 tiles or one raster"),
    ],
)
def test_a_batch_that_does_not_line_up_is_refused(reference, layers, cause):
    with pytest.raises(ShapeMismatch, match=cause):
        errors(BATCH[:3, None], reference, **layers)


def test_a_batch_is_not_paired_with_files_by_their_order(tmp_path):
    for n in range(2):
        np.save(tmp_path / f"{n}.npy", BATCH[n])

    with pytest.raises(InvalidInput, match="no names to pair"):
        errors(BATCH[:2, None], tmp_path)

import shutil
import subprocess
import sys

import pytest

from tilescore.datasets.folders import open_predictions, open_references
from tilescore.datasets.layout import arrange
from tilescore.datasets.names import pair, tile_id
from tilescore.errors import InvalidLayout

CASE = ["prediction/a.npy", "reference/a.tif", "mask/a.png", "ortho/a.tif", "log_var/a.npy"]
JUNK = [".DS_Store", "__MACOSX/._a.tif", "._a.tif", "a.tif.aux.xml", "a.tfw", "a.tif.ovr", "n.txt"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.TIF", "a"), ("s/t 1.v2.npy", "s__t 1.v2"), ("e\u0301.png", "é"), ("t1.5", "t1.5")],
)
def test_tile_id(name, expected):
    assert tile_id(name) == expected


@pytest.mark.parametrize("top", ["", "results/", "prediction/", "Predictions/", "x/prediction/"])
def test_wrapping_folders_and_junk_change_nothing(top):
    names = [top + name for name in ["a.tif", "s/b.NPY", *JUNK]] + ["__MACOSX/results/._a.tif"]

    assert arrange(names, "prediction") == {
        "a": {"prediction": f"{top}a.tif"},
        "s__b": {"prediction": f"{top}s/b.NPY"},
    }


def test_the_only_scene_of_a_folder_stays_in_its_ids():
    assert list(arrange(["gale/a.tif"], "reference", packed=False)) == ["gale__a"]


@pytest.mark.parametrize("top", ["", "case/", "reference/"])
def test_a_case_folder_serves_as_both_sides(top):
    names = [top + name for name in [*CASE, "preview.png"]]

    assert arrange(names, "prediction")["a"].keys() == {"prediction", "log_var"}
    assert arrange(names, "reference")["a"].keys() == {"reference", "mask", "ortho", "log_var"}


def test_layers_pair_despite_a_plural_folder_and_a_suffix():
    tiles = arrange(["reference/a.tif", "reference/b.tif", "Masks/a_mask.png"], "reference")

    assert tiles["a"]["mask"] == "Masks/a_mask.png"
    assert "mask" not in tiles["b"]


def test_a_detached_label_is_not_a_second_tile():
    assert list(arrange(["a.IMG", "a.LBL", "b.lbl", "b.dat"], "reference")) == ["a", "b"]


@pytest.mark.parametrize(
    ("names", "main", "cause"),
    [
        (["a.tif", "a.npy"], "prediction", "a.npy and a.tif"),
        (["a.tif", "a.tif"], "prediction", "a.tif and a.tif"),
        (["s/a.tif", "s__a.tif"], "reference", "s/a.tif and s__a.tif"),
        (JUNK, "reference", "no reference rasters"),
        (["a.tif", "mask/a.png"], "reference", "no reference/ folder"),
        (["reference/a.tif", "ortho/a.tif"], "prediction", "no prediction/ folder"),
        (["reference/a.tif", "mask/b.png"], "reference", "mask/ belong to no tile: b"),
    ],
)
def test_unclear_layouts_are_refused_by_name(names, main, cause):
    with pytest.raises(InvalidLayout, match=cause):
        arrange(names, main)


@pytest.mark.parametrize(
    ("predictions", "references"),
    [
        (["a", "b"], ["a", "b", "c"]),
        (["t_1_pred", "t_2_pred"], ["t_1", "t_2", "t_3"]),
        (["a-pred_v2"], ["a", "b"]),
        (["0801x4"], ["0801"]),
        (["a_pred", "b_pred"], ["a_gt", "b_gt"]),
        (["out__a", "out__b"], ["a", "b"]),
        (["a", "b"], ["gale__a", "gale__b"]),
    ],
)
def test_pairing(predictions, references):
    assert pair(predictions, references) == dict(zip(predictions, references, strict=False))


@pytest.mark.parametrize(
    ("predictions", "references"),
    [
        (["a", "zebra"], ["a", "b"]),
        (["t10"], ["t1"]),
        (["t1_2"], ["t1"]),
        (["t_east"], ["t_west"]),
        (["a_x_pred"], ["a", "a_x"]),
        (["a_pred", "a_error"], ["a"]),
        (["jezero__a"], ["gale__a"]),
    ],
)
def test_a_doubtful_pairing_is_never_guessed(predictions, references):
    with pytest.raises(InvalidLayout, match=predictions[-1]):
        pair(predictions, references)


@pytest.fixture
def case(tmp_path):
    for name in CASE:
        (tmp_path / "case" / name).parent.mkdir(parents=True)
        (tmp_path / "case" / name).write_text(name)
    (tmp_path / "case/Tiles.CSV").write_text("id,scene\na.tif,gale\nspare,jezero\n")
    return tmp_path / "case"


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar", "bztar", "xztar"])
def test_archives_open_as_their_folder_does(case, packing):
    path = shutil.make_archive(str(case), packing, case.parent, "case") if packing else case

    with open_references(path) as references, open_predictions(path) as predictions:
        assert references.tiles["a"]["mask"].read_text() == "mask/a.png"
        assert predictions["a"]["prediction"].read_text() == "prediction/a.npy"
        assert {tile: row.scene for tile, row in references.metadata.items()} == {"a": "gale"}
    assert references.tiles["a"]["mask"].exists() == (packing is None)


def test_linked_folders_are_followed_but_not_in_circles(case, tmp_path):
    (case / "ortho").rename(tmp_path / "elsewhere")
    (case / "ortho").symlink_to(tmp_path / "elsewhere")
    (case / "reference/loop").symlink_to(case)

    with open_references(case) as references:
        assert [layers["ortho"].read_text() for layers in references.tiles.values()] == [CASE[3]]


def test_ids_that_lost_their_zeros_are_refused(tmp_path):
    (tmp_path / "0050.tif").touch()
    (tmp_path / "tiles.csv").write_text("id,pixel_size\n50,2\n")

    with pytest.raises(InvalidLayout, match=r"no tile: 50.*0050"), open_references(tmp_path):
        pass


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(InvalidLayout, match="nowhere"), open_predictions(tmp_path / "nowhere"):
        pass


def test_arranging_files_needs_no_numpy():
    program = (
        "import sys, tilescore.datasets.folders, tilescore.datasets.protocols;"
        "print('numpy' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"False"


@pytest.mark.parametrize("name", ["tiles.xlsx", "Tiles.csv.txt", "mars/tiles.tsv"])
def test_a_table_that_would_go_unread_is_refused(name):
    with pytest.raises(InvalidLayout, match="Save it as tiles"):
        arrange(["a.tif", name], "reference")
    assert list(arrange(["a.tif", name, "tiles.csv"], "reference")) == ["a"]


def test_swapped_sides_are_suspected():
    with pytest.raises(InvalidLayout, match=r"has ortho/, reference/ but no .* swapped"):
        arrange(["reference/a.tif", "ortho/a.tif"], "prediction")

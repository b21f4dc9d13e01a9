import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilescore.datasets.layout import arrange, layer_warnings
from tilescore.datasets.names import pair
from tilescore.errors import InvalidLayout

PHOTOS = ["baby", "bird", "butterfly", "head", "fox", "ppt3", "ARMS", "MukoukizuNoChonbo"]
NUMBERS = ["0001", "0002", "0010", "0011", "0100", "0801"]
COUNTED = ["1", "2", "10", "11", "21", "100"]
FRAMES = [("aachen", "000000_000019"), ("aachen", "000001_000019"), ("ulm", "000000_000019")]
ROOMS = [("kitchen", "00045"), ("kitchen", "00046"), ("office", "00045"), ("office", "01449")]
DRIVES = [("0002", "0000000005"), ("0002", "0000000008"), ("0005", "0000000005")]
NAMINGS = [
    ("{}x4_Net", "{}", PHOTOS),
    ("{}_x4_SwinIR", "{}_GT", PHOTOS),
    ("{}_pred", "{}_depth", PHOTOS),
    ("SwinIR_{}", "{}", PHOTOS),
    ("{}_fake_B", "{}_real_B", NUMBERS),
    ("{}x4_SwinIR", "{}", NUMBERS),
    ("{}x4", "{}HR", NUMBERS),
    ("pred_{}", "depth_{}", NUMBERS),
    ("pred{}", "gt{}", COUNTED),
    ("t{}_pred", "t{}", COUNTED),
    ("{}_sat", "{}_mask", COUNTED),
    ("{}_test", "{}_manual1", NUMBERS),
    ("{}_Net", "{}_L", NUMBERS),
    ("img_{}_SRF_4_LR", "img_{}_SRF_4_HR", NUMBERS),
    ("JAX_{}_RGB", "JAX_{}_AGL", NUMBERS),
    ("{0}_{1}_leftImg8bit", "{0}__{0}_{1}_gtFine_labelIds", FRAMES),
    ("{0}__{0}_{1}_leftImg8bit", "{0}__{0}_{1}_gtFine_labelTrainIds", FRAMES),
    ("{0}__{0}_{1}_leftImg8bit", "{0}_{1}_gtFine_labelIds", FRAMES),
    (
        "leftImg8bit__val__{0}__{0}_{1}_leftImg8bit",
        "gtFine__val__{0}__{0}_{1}_gtFine_labelIds",
        FRAMES,
    ),
    ("{}__rgb_{}", "{}__sync_depth_{}", ROOMS),
    ("{}_rgb_{}", "{}_sync_depth_{}", ROOMS),
    ("{}__pred__{}", "{}__depth__{}", ROOMS),
    ("drive_{}_sync_image_{}_image_02", "drive_{}_sync_groundtruth_depth_{}_image_02", DRIVES),
]


@pytest.mark.parametrize(("prediction", "reference", "tiles"), NAMINGS)
def test_names_pair_whole_in_part_and_one_by_one(prediction, reference, tiles):
    tiles = [tile if isinstance(tile, tuple) else (tile,) for tile in tiles]
    pairs = [(prediction.format(*tile), reference.format(*tile)) for tile in tiles]
    references = [name for _, name in pairs]

    for batch in map(dict, [pairs, pairs[:2], pairs[1::2], *([one] for one in pairs)]):
        assert pair(batch, references) == batch


@given(st.sets(st.integers(0, 120), min_size=2), st.sets(st.integers(0, 120), min_size=1))
def test_a_number_pairs_only_with_itself(present, predicted):
    predictions, references = [f"pred_t{n}" for n in predicted], [f"t{n}_gt" for n in present]

    if predicted <= present:
        assert pair(predictions, references) == {f"pred_t{n}": f"t{n}_gt" for n in predicted}
    else:
        with pytest.raises(InvalidLayout):
            pair(predictions, references)


def test_a_constant_number_needs_several_names_to_show_that_it_is_one():
    assert pair(["a_5000", "b_5000"], ["a", "b"]) == {"a_5000": "a", "b_5000": "b"}


@pytest.mark.parametrize(
    ("predictions", "references"),
    [
        ("t10 t20", "t1 t2"),
        ("t11 t12", "t1 t2"),
        ("t1 t2", "t10 t20"),
        ("t1.5 t2.5", "t1 t2"),
        ("t_-1 t_-2", "t_1 t_2"),
        ("pred_0 pred_1", "gt_1 gt_2"),
        ("pred_1 pred_2", "gt_01 gt_02"),
        ("jezero_1 jezero_2", "gale_1 gale_2"),
        ("pred_jezero_1 pred_jezero_2", "gt_gale_1 gt_gale_2"),
        ("jezero__1_pred jezero__2_pred", "gale__1 gale__2"),
        ("jezero_1_pred jezero_2_pred", "gale__1 gale__2"),
        ("gale__a_pred", "gale__b jezero__a"),
        ("gale__a jezero__b", "gale__b jezero__a"),
        ("a_pred", "gale__a jezero__a"),
        ("s1_a s1_b", "s2_a s2_b"),
        ("1_2_a 1_2_b", "2_1_a 2_1_b"),
        ("a_2019 b_2019", "a_2020 b_2020"),
        ("a_B04 b_B04", "a_B08 b_B08"),
        ("ax2 bx2", "ax4 bx4"),
        ("a_left_pred b_left_pred", "a_right_gt b_right_gt"),
        ("N45E006 N46E006", "N45W006 N46W006"),
        ("N45E006 N46E006", "S45E006 S46E006"),
        ("r0_c1 r0_c2", "r1_c1 r1_c2"),
        ("t1_a_pred t2_a_pred", "t1 t2 t1_a"),
        ("model_v2", "1 2 3"),
        ("pred_gale", "pred_jezero"),
        ("birdHouse", "bird head"),
        ("t1", "t1_east"),
    ],
)
def test_other_tiles_are_never_paired(predictions, references):
    with pytest.raises(InvalidLayout, match="No reference has the name"):
        pair(predictions.split(), references.split())


@pytest.mark.parametrize(
    ("names", "kinds"),
    [
        (
            [f"ulm/ulm_1_gtFine_{kind}.png" for kind in ("color", "instanceIds", "labelIds")],
            "color.*instanceIds.*labelIds",
        ),
        (["7_sat.jpg", "7_mask.png"], "7_mask, 7_sat"),
        (["HR/bird.png", "LR/bird.png"], "HR__bird, LR__bird"),
        (["a.png", "a_depth.png"], "a, a_depth"),
    ],
)
def test_several_kinds_of_reference_are_named(names, kinds):
    with pytest.raises(InvalidLayout, match=f"several kinds.*{kinds}"):
        arrange(names, "reference", kind="mask")


@pytest.mark.parametrize("kind", [None, "depth"])
@pytest.mark.parametrize(
    ("depth", "mask"),
    [
        ("0_depth", "0_depth_mask"),
        ("0_depth", "0_mask"),
        ("0_depth", "0_valid_mask"),
        ("s/depth_0", "s/mask_0"),
        ("0", "0-Valid"),
        ("valid/0_disp", "valid/0_disp.mask"),
    ],
)
def test_a_mask_beside_a_depth_is_its_layer(depth, mask, kind):
    tiles = arrange([f"{depth}.npy", f"{mask}.png"], "reference", packed=False, kind=kind)

    assert list(tiles.values()) == [{"reference": f"{depth}.npy", "mask": f"{mask}.png"}]


def test_a_photograph_beside_a_depth_is_no_tile_and_no_cause_for_warning():
    tiles = arrange(["0.png", "0_depth.npy", "0_depth_mask.npy"], "reference", kind="depth")

    assert tiles == {
        "0_depth": {"reference": "0_depth.npy", "mask": "0_depth_mask.npy", "image": "0.png"}
    }
    assert layer_warnings(tiles, {"reference"}) == []


def test_masks_alone_are_references():
    assert list(arrange(["a_mask.png", "b_mask.png"], "reference")) == ["a_mask", "b_mask"]


@pytest.mark.parametrize("kind", [None, "mask", "image"])
def test_a_mask_beside_an_image_may_be_its_labels(kind):
    with pytest.raises(InvalidLayout, match="could be the reference"):
        arrange(["a.tif", "a_mask.tif"], "reference", kind=kind)
    with pytest.raises(InvalidLayout, match="several kinds"):
        pair(["a", "a_mask"], ["a"], kind)


def test_two_masks_for_a_tile_are_refused():
    with pytest.raises(InvalidLayout, match="second mask of tile a"):
        arrange(["reference/a.tif", "reference/a_valid.png", "mask/a.png"], "reference")


def test_a_models_mask_is_left_out_unless_the_benchmark_has_such_a_tile():
    names = ["0_depth", "0_depth_mask"]

    assert pair(names, ["0_depth"]) == {"0_depth": "0_depth"}
    assert pair(names, names) == {name: name for name in names}


def test_a_mask_that_lost_its_depth_is_no_tile():
    with pytest.raises(InvalidLayout, match=r"no reference beside them.*1_depth_mask"):
        arrange(["0_depth.npy", "0_depth_mask.npy", "1_depth_mask.npy"], "reference")

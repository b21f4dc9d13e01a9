import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tests.evaluate.ground import displaced, hills
from tilescore.batches.coregistration import estimate
from tilescore.batches.tile import Tile
from tilescore.metrics.resolving import resolve

TRUE = hills((128, 128))
ROWS, COLUMNS = np.mgrid[:128, :128]
NOISE = np.random.default_rng(1).standard_normal(TRUE.shape)


def offset(prediction, reference=TRUE, align="none"):
    tile = Tile("t", {"prediction": prediction[None], "reference": reference[None]})
    return estimate(resolve("terrain-metric", {"align": align}), [tile])


@given(st.floats(-6, 6), st.floats(-6, 6))
def test_any_shift_is_recovered_whatever_the_bias(south, east):
    found = offset(displaced(TRUE, south, east) + 30)

    assert found == pytest.approx((-south, -east), abs=0.02)


def test_relative_heights_need_their_alignment():
    assert offset(displaced(TRUE, 2, -1) / 40 + 111, align="affine") == pytest.approx(
        (-2, 1), abs=0.02
    )


def test_blur_noise_blunders_and_holes_move_it_little():
    prediction = ndimage.gaussian_filter(displaced(TRUE, 2.5, -1.5), 2) + NOISE
    prediction[20:40, 30:60] += 300
    prediction[90:100] = np.nan
    reference = np.where(ROWS + COLUMNS < 40, np.nan, TRUE)

    assert offset(prediction, reference) == pytest.approx((-2.5, 1.5), abs=0.1)


def test_ridges_are_moved_only_across():
    ridges = 10 * np.sin(COLUMNS / 5)

    assert offset(displaced(ridges, 0, 2), ridges) == pytest.approx((0, -2), abs=0.02)


@pytest.mark.parametrize("align", ["none", "affine"])
@pytest.mark.parametrize(
    ("prediction", "reference"),
    [
        (NOISE, 0 * TRUE),
        (NOISE - 4450, TRUE),
        (0 * TRUE, TRUE),
        (np.nan * TRUE, TRUE),
        # On a plane, a shift would only trade itself for bias.
        (0.1 * COLUMNS - 4445 + NOISE / 10, (0.1 * COLUMNS - 4450).astype("f4")),
        (TRUE[:2], TRUE[:2]),
    ],
    ids=["flat", "noise", "constant", "empty", "plane", "sliver"],
)
def test_no_shift_is_made_up(prediction, reference, align):
    assert offset(prediction, reference, align) is None


BOWL = 1e-2 * ((ROWS - 64) ** 2 + (COLUMNS - 64) ** 2)


@pytest.mark.parametrize(("align", "scale"), [("none", 1), ("shift", 1), ("affine", 0.03)])
@given(st.floats(-4, 4), st.floats(-4, 4), st.floats(-0.5, 0.5), st.floats(-0.5, 0.5))
def test_a_tilt_is_not_taken_for_a_shift(align, scale, south, east, per_row, per_column):
    crater = TRUE / 10 + BOWL
    prediction = displaced(crater, south, east) + per_row * ROWS + per_column * COLUMNS

    assert offset(scale * prediction, crater, align) == pytest.approx((-south, -east), abs=0.03)


def test_blunders_do_not_hide_a_tilt():
    crater = TRUE / 10 + BOWL
    prediction = displaced(crater, 1, -2) + 0.1 * COLUMNS + NOISE / 10
    prediction[:30, :40] += 300

    assert offset(prediction, crater) == pytest.approx((-1, 2), abs=0.05)


def test_on_a_smooth_bowl_a_shift_cannot_be_told_from_a_tilt():
    assert offset(BOWL + 0.05 * COLUMNS + NOISE / 100, BOWL) is None

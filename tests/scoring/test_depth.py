"""Published depth protocols, against the way their evaluation scripts work."""

import numpy as np
import pytest

from tests.scoring.surfaces import scored, suite, table_of
from tilescore.errors import ShapeMismatch


def frame(shape, far):
    rng = np.random.default_rng(0)
    reference = rng.uniform(0.5, 1.2 * far, shape)
    reference[rng.random(shape) < 0.3] = 0
    return 0.2 + reference * rng.lognormal(0, 0.2, shape), reference


def published(u, v):
    d = np.log(u / v)
    return {
        "abs_rel": np.mean(abs(u - v) / v),
        "sq_rel": np.mean((u - v) ** 2 / v),
        "rmse": np.sqrt(np.mean((u - v) ** 2)),
        "mae": np.mean(abs(u - v)),
        "rmse_log": np.sqrt(np.mean(d**2)),
        "si_log": 100 * np.std(d),
        "log10": np.mean(abs(np.log10(u / v))),
        "irmse": 1000 * np.sqrt(np.mean((1 / u - 1 / v) ** 2)),
        "imae": 1000 * np.mean(abs(1 / u - 1 / v)),
        **{f"delta_{k}": 100 * np.mean(np.maximum(u / v, v / u) < 1.25**k) for k in (1, 2, 3)},
    }


@pytest.mark.parametrize(
    ("preset", "shape", "window", "limits"),
    [
        ("kitti-garg", (375, 1242), np.s_[153:371, 44:1197], (1e-3, 80)),
        # The box starts at (23, 13), and its crop is rows 117:321 and columns 43:1172.
        ("kitti-marigold", (375, 1242), np.s_[140:344, 56:1185], (1e-5, 80)),
        ("nyu", (480, 640), np.s_[45:471, 41:601], (1e-3, 10)),
        ("nyu-marigold", (480, 640), np.s_[45:471, 41:601], (1e-3, 10)),
    ],
)
def test_a_preset_has_its_published_crop_range_and_alignment(preset, shape, window, limits):
    prediction, reference = frame(shape, limits[1])
    valid = (reference[window] > limits[0]) & (reference[window] < limits[1])
    u, v = prediction[window][valid], reference[window][valid]
    if "marigold" in preset:
        u = np.polyval(np.polyfit(u, v, 1), u)

    scores = scored(prediction, reference, preset).scores

    assert scores == pytest.approx(published(u.clip(*limits), v), rel=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_range_is_strict(dtype):
    reference = np.array([[0.001, 5, 7]], dtype)
    limits = {"min_depth": 0.001, "max_depth": 10}

    assert scored([[3.0, 6, 8]], reference, "depth-metric", **limits).scores["mae"] == 1
    assert (
        scored([[1.0, 6]], np.array([[10, 5]], dtype), "depth-metric", **limits).scores["mae"] == 1
    )


def test_a_frame_of_another_size_is_not_given_the_nyu_crop():
    with pytest.raises(ShapeMismatch, match="made for 480×640"):
        scored(*frame((960, 1280), 10), "nyu")


def test_millimetres_taken_for_metres_leave_the_run_unranked_and_say_why():
    table = table_of([[2.0, 3]], [[2000.0, 3000]], "depth-metric", max_depth=10)

    summary = suite("depth-metric", max_depth=10).summarize(table)

    assert "No tile's reference has a valid pixel" in summary.unranked
    assert "Are they metres?" in summary.warnings[1]

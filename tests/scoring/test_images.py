"""Image metrics against scikit-image, SciPy, torchmetrics and their formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import color, data, measure, metrics

from tests.scoring import oracle
from tests.scoring.surfaces import holes, scored, suite, tile
from tilescore.errors import MissingExtra, NoDataRange, ShapeMismatch
from tilescore.metrics.builtin import lpips

ASTRONAUT = np.moveaxis(data.astronaut(), -1, 0)
seeds = st.integers(0, 9999)


def pair(seed=0, shape=(45, 70)):
    """An 8-bit colour crop, blurred and noisy, and the crop itself."""
    rng = np.random.default_rng(seed)
    top, left = rng.integers(0, 200, 2)
    reference = ASTRONAUT[:, top : top + shape[0], left : left + shape[1]]
    noisy = ndimage.gaussian_filter(reference * 1.0, (0, 1, 1)) + rng.normal(0, 4, reference.shape)
    return noisy.clip(0, 255).round().astype(np.uint8), reference


def one(metric, prediction, reference, params=None, **settings):
    entry = {"metric": metric, "params": params or {}}
    record = scored(prediction, reference, "image", metrics=[entry], **settings)
    assert record.error is None
    return record.scores[metric]


def skimage_ssim(prediction, reference, data_range, **more):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0, **more}
    sides = prediction.astype(float), reference.astype(float)
    return metrics.structural_similarity(*sides, data_range=data_range, **options)


@given(seeds, st.tuples(st.integers(11, 80), st.integers(11, 80)))
def test_the_image_preset_agrees_with_scikit_image(seed, shape):
    prediction, reference = pair(seed, shape)

    scores = scored(prediction, reference, "image").scores

    assert scores["mse"] == pytest.approx(metrics.mean_squared_error(reference, prediction))
    assert scores["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(reference, prediction))
    assert scores["ssim"] == pytest.approx(skimage_ssim(prediction, reference, 255), abs=1e-6)
    assert scores["l1"] == pytest.approx(abs(prediction - reference.astype(int)).mean())


def test_sam_and_total_variation_agree_with_torchmetrics(perceptual):
    import torch
    from torchmetrics.functional import image

    prediction, reference = (side + 1.0 for side in pair())
    tensors = [torch.tensor(side[None]) for side in (prediction, reference)]
    # torchmetrics sums every difference, so the last row and column must have none.
    edged = np.pad(prediction, ((0, 0), (0, 1), (0, 1)), "edge")
    edged[:, -1], edged[:, :, -1] = 0, 0

    sam = one("sam", prediction, reference)
    variation = one("total_variation", edged, edged, {"anisotropic": True})

    assert sam == pytest.approx(image.spectral_angle_mapper(*tensors).item(), rel=1e-5)
    expected = image.total_variation(torch.tensor(edged[None])).item() / prediction.size
    assert variation == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("levels", [(1e4, 1e4, 1e4), (3e6, 3e6, 3e6), (0, 300, 900)])
def test_ssim_is_accurate_far_from_zero(levels):
    lift = np.array(levels)[:, None, None]
    prediction, reference = (side / 256 for side in pair())
    # Variances do not change with the level, and the brightness term is all but 1 up there.
    expected = skimage_ssim(prediction + lift.clip(0, 1e3), reference + lift.clip(0, 1e3), 1)

    score = one("ssim", prediction + lift, reference + lift, data_range=1)

    assert score == pytest.approx(expected, abs=1e-6)


def test_ssim_counts_only_whole_windows():
    prediction, reference = pair()
    valid = ~holes(0, (45, 70), 0.1)
    full = skimage_ssim(prediction, reference, 255, full=True)[1]

    score = one("ssim", prediction, reference, layers={"mask": valid})

    assert score == pytest.approx(full[:, oracle.inside(valid, 11)].mean(), abs=1e-6)


def test_psnr_is_30_db_macro_and_23_db_micro():
    entries = ["psnr", {"metric": "psnr", "name": "pooled", "aggregate": "micro"}]
    both = suite("image", metrics=entries, data_range=1)
    tiles = [tile(prediction=np.full((4, 4), e), reference=np.zeros((4, 4))) for e in (0.01, 0.1)]

    summary = both.summarize(both.score(tiles)).metrics

    assert summary["psnr"].value == pytest.approx(30)
    assert summary["pooled"].value == pytest.approx(22.967, abs=1e-3)


def test_identical_images_have_the_best_scores():
    reference = pair()[1]

    scores = scored(reference, reference, "image").scores

    assert scores == {"psnr": 120, "ssim": 1, "l1": 0, "mse": 0, "mge": 0, "sam": 0}


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.uint32])
def test_integers_never_wrap(dtype):
    low, high = (np.full((3, 3), end, dtype) for end in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    low[0, 0], high[0, 0] = high[0, 0], low[0, 0]

    assert one("l1", low, high) == pytest.approx(2 ** (8 * low.itemsize) - 1)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_the_data_range_is_never_guessed(dtype):
    with pytest.raises(NoDataRange, match="data_range"):
        scored(np.ones((9, 9), dtype), np.ones((9, 9), dtype), "image")


def test_charbonnier_is_its_formula():
    assert one("charbonnier", [[3.0, 0.0]], [[0.0, 0.0]], {"epsilon": 4}) == (5 + 4) / 2


def test_sam_skips_zero_references_and_punishes_zero_predictions():
    reference = np.array([[1, 1, 0, 1, -0.1], [0, 0, 0, 0, 0]])[:, None]
    prediction = np.array([[7, 1, 5, 0, 0.3], [0, 1, 5, 0, 0]])[:, None]

    score = one("sam", prediction, reference, {"angle": "degrees"})

    assert score == pytest.approx((0 + 45 + 90 + 180) / 4)
    assert one("sam", [[1.0]], [[1.0]]) is None


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("band_mean", [False, True])
def test_mge_agrees_with_scipys_sobel(absolute, band_mean):
    def magnitude(image):
        bands = image.mean(0, keepdims=True) if band_mean else image * 1.0
        squares = [sum(ndimage.sobel(b, k, mode="mirror") ** 2 for k in (0, 1)) for b in bands]
        return np.sqrt(np.add(squares, 1e-6))

    prediction, reference = pair()
    valid = ~holes(3, (45, 70), 0.1)
    gap = abs(magnitude(prediction) - magnitude(reference))
    whole = ndimage.binary_erosion(valid, np.ones((3, 3)), border_value=1)
    params = {"absolute": absolute, "band_mean": band_mean}

    score = one("mge", prediction, reference, params, layers={"mask": valid})

    assert score == pytest.approx((gap[:, whole] ** (2 - absolute)).mean(), rel=1e-5)


def test_total_variation_of_a_ramp_is_its_gradient():
    ramp = np.add.outer(3.0 * np.arange(9), 4.0 * np.arange(7))

    assert one("total_variation", ramp, 0 * ramp) == 5
    assert one("total_variation", ramp, 0 * ramp, {"anisotropic": True}) == 7


@given(seeds, st.tuples(st.integers(5, 80), st.integers(5, 80)))
def test_tbe_is_scikit_images_blur_effect(seed, shape):
    prediction, reference = pair(seed, shape)

    expected = measure.blur_effect(prediction.mean(0))

    assert one("tbe", prediction, reference) == pytest.approx(expected, rel=1e-4)


def test_a_blank_image_is_as_blurred_as_can_be():
    assert one("tbe", np.zeros((20, 20)), np.ones((20, 20))) == 1


@pytest.mark.parametrize("preset", ["sr-basicsr", "sr-matlab"])
def test_super_resolution_is_scored_on_luma_inside_a_border(preset):
    prediction, reference = pair()
    sides = [color.rgb2ycbcr(s, channel_axis=0)[:1, 4:-4, 4:-4] for s in (prediction, reference)]
    sides = [np.floor(side + 0.5 + 1e-9) for side in sides] if preset == "sr-matlab" else sides

    colour = scored(prediction, reference, preset).scores
    unit = scored(prediction / 255, reference / 255, preset, data_range=1).scores
    grey = scored(prediction[0], reference[0], preset, crop_border=0).scores

    assert colour["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(*sides, data_range=255))
    assert colour["ssim"] == pytest.approx(skimage_ssim(*sides, 255))
    assert unit == pytest.approx(colour)
    assert grey["psnr"] == pytest.approx(
        metrics.peak_signal_noise_ratio(reference[0], prediction[0])
    )


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(3, 20, 20), (1, 20, 20)], "3 bands, but its reference has 1"),
        ([(4, 20, 20)] * 2, "luma"),
        ([(3, 8, 20)] * 2, "crop does not fit"),
    ],
)
def test_an_image_that_does_not_fit_is_refused(shapes, message):
    with pytest.raises(ShapeMismatch, match=message):
        scored(*(np.zeros(shape, np.uint8) for shape in shapes), "sr-matlab")


def test_lpips_grows_with_distortion_and_has_a_map(perceptual):
    prediction, reference = pair(1, (37, 50))
    spoilt = reference.copy()
    spoilt[:, :, 35:] = prediction[:, :, 35:]
    only = suite("image", metrics=["lpips"])

    none, some, full = (one("lpips", each, reference) for each in (reference, spoilt, prediction))
    [heat] = only.pixel_map(tile(prediction=spoilt, reference=reference), "lpips")[""]

    assert 0 == none < some < full
    assert heat.mean() == pytest.approx(some)
    assert heat[:, 35:].mean() > 3 * heat[:, :15].mean()


def test_lpips_without_its_extra_is_refused_with_the_protocol(monkeypatch):
    monkeypatch.setattr(lpips, "_PACKAGES", ("a_package_that_is_not_installed",))

    with pytest.raises(MissingExtra, match=r"tilescore\[perceptual\]"):
        suite("image", metrics=[{"metric": "lpips", "name": "refused"}])

"""NIQE, from the user's model or images to a score."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import gamma
from skimage import data

import tilescore
from tilescore.errors import InvalidProtocol
from tilescore.metrics.builtin.niqe import block_features
from tilescore.metrics.resolving import resolve


@pytest.fixture(scope="module")
def good_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    for name in ("astronaut", "coffee", "chelsea", "rocket", "gravel", "grass", "brick", "coins"):
        np.save(folder / f"{name}.npy", getattr(data, name)())
    return folder


def niqe(image, model):
    entry = {"metric": "niqe", "params": {"model": model}}
    return tilescore.score(image, data.camera(), "image", metrics=[entry])


def test_a_sharp_photograph_beats_its_blurred_and_noisy_copies(good_images):
    sharp, noise = data.camera() * 1.0, np.random.default_rng(0).normal(size=(512, 512))
    blurred = [ndimage.gaussian_filter(sharp, sigma) for sigma in (1, 3)]
    noisy = [(sharp + spread * noise).clip(0, 255) for spread in (10, 40)]

    for worsening in ([sharp, *blurred], [sharp, *noisy]):
        scores = [niqe(image, good_images).metrics["niqe"].value for image in worsening]
        assert scores == sorted(scores)


def fitted(values):
    """An asymmetric generalised Gaussian by moments, as in the paper's released code."""
    shapes = np.arange(0.2, 10.001, 0.001)
    ratios = gamma(2 / shapes) ** 2 / (gamma(1 / shapes) * gamma(3 / shapes))
    left, right = (np.sqrt(np.mean(side**2)) for side in (values[values < 0], values[values > 0]))
    skew, ratio = left / right, np.mean(abs(values)) ** 2 / np.mean(values**2)
    a = shapes[abs(ratios - ratio * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2).argmin()]
    left, right = (side * np.sqrt(gamma(1 / a) / gamma(3 / a)) for side in (left, right))
    return [a, (right - left) * gamma(2 / a) / gamma(1 / a), left, right]


def plain_features(image):
    mean, square = (
        ndimage.gaussian_filter(image**k, 7 / 6, radius=3, mode="nearest") for k in (1, 2)
    )
    z = (image - mean) / (np.sqrt(abs(square - mean**2)) + 1)
    shape, _, left, right = fitted(z)
    pairs = [fitted(z * np.roll(z, step, (0, 1))) for step in ((0, 1), (1, 0), (1, 1), (1, -1))]
    return [shape, (left + right) / 2, *np.ravel(pairs)]


def test_a_blocks_features_are_those_of_plain_scipy():
    block = data.grass()[:96, :96] * 1.0
    near, far = abs(np.arange(-3.5, 4)) / 2, abs(np.arange(-3.5, 4)) > 2
    cubic = np.where(
        far, -0.5 * near**3 + 2.5 * near**2 - 4 * near + 2, 1.5 * near**3 - 2.5 * near**2 + 1
    )
    halved = ndimage.correlate(block, np.outer(cubic, cubic) / 4, mode="reflect", origin=-1)[
        ::2, ::2
    ]

    [features], _ = block_features(block[None, None], 255)

    assert features == pytest.approx(plain_features(block) + plain_features(halved), rel=1e-6)


def test_a_model_file_is_found_beside_its_protocol_and_stored_in_it(tmp_path):
    np.savez(tmp_path / "m.npz", mu_pris_param=np.ones((1, 36)), cov_pris_param=np.eye(36))
    (tmp_path / "p.yaml").write_text(
        "kind: image\nmetrics: [{metric: niqe, params: {model: m.npz}}]"
    )
    features = block_features(data.camera()[None, None] * 1.0, 255)[0]
    gap, covariance = 1 - features.mean(0), (np.eye(36) + np.cov(features.T)) / 2

    report = tilescore.score(data.camera(), data.camera(), tmp_path / "p.yaml")

    expected = np.sqrt(gap @ np.linalg.solve(covariance, gap))
    assert report.metrics["niqe"].value == pytest.approx(expected)


def test_a_blank_prediction_is_not_ranked(good_images):
    assert "niqe" in niqe(np.zeros((512, 512)), good_images).unranked


def test_a_model_that_cannot_be_had_is_refused(tmp_path):
    np.save(tmp_path / "small.npy", data.camera()[:200, :200])

    with pytest.raises(InvalidProtocol, match="4 textured blocks"):
        niqe(data.camera(), tmp_path)
    with pytest.raises(InvalidProtocol, match="mu_pris_param"):
        niqe(data.camera(), tmp_path / "small.npy")
    with pytest.raises(InvalidProtocol, match="give its `mean` and `covariance`"):
        resolve("image", {"metrics": [{"metric": "niqe", "params": {"model": "model.npz"}}]})

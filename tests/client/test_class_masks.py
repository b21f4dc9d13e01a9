"""A raster of classes that is given as a mask is refused, and no real mask is."""

import numpy as np
import pytest
from scipy import ndimage

import tilescore
from tests.scoring.surfaces import terrain
from tests.service.terrain import unique
from tilescore.errors import SuspectReference, TilescoreError

PREDICTION, REFERENCE, _ = terrain(0, (96, 128))
SMOOTH = ndimage.gaussian_filter(terrain(1, (96, 128))[1], 2)
COVER = np.digitize(SMOOTH, np.percentile(SMOOTH, [25, 50, 75]))
VALID = COVER > 1
WHITE = 255.0 * VALID
CLASSES = {
    "from 0": COVER,
    "from 1": VALID + 1,
    "tens": (10 * COVER + 10).astype("u1"),
    "floats": np.where(COVER, COVER, np.nan).astype("f4"),
    "with void": np.array([0, 1, 2, 255], "u1")[COVER],
    "with a fill value": np.where(VALID, 1, -9999),
    "speckled": np.random.default_rng(0).integers(0, 3, COVER.shape),
}
MASKS = {
    "booleans": VALID,
    "ones": VALID.astype("u1"),
    "white": WHITE.astype("u1"),
    "white floats": WHITE,
    "alpha": np.array([0, 0, 128, 255], "u1")[COVER],
    "antialiased": ndimage.uniform_filter(WHITE, 2).round().astype("u1"),
    "feathered": ndimage.gaussian_filter(WHITE, 6).round().astype("u1"),
    "percent": ndimage.gaussian_filter(100.0 * VALID, 2).round().astype("u1"),
    "weights": ndimage.gaussian_filter(1.0 * VALID, 2),
    "steps of weight": COVER / 3,
}


def score(**settings):
    settings = {"pixel_size": 1, "metrics": ["rmse"], **settings}
    return tilescore.score(PREDICTION, REFERENCE, "terrain-metric", **settings)


@pytest.mark.parametrize("kind", CLASSES)
def test_classes_are_refused_with_advice(kind):
    with pytest.raises(SuspectReference, match=r"`strata: .*accept: \[mask_classes\]"):
        score(mask=CLASSES[kind])


@pytest.mark.parametrize("kind", MASKS)
def test_masks_are_not(kind):
    assert not score(mask=MASKS[kind]).warnings


def test_once_accepted_all_but_zero_count():
    report = score(mask=COVER, reference_encoding={"accept": ["mask_classes"]})

    assert report.metrics == score(mask=COVER > 0).metrics


def test_a_metrics_own_mask_is_examined_offline_and_in_a_benchmark(embedded, tmp_path):
    settings = {"metrics": [{"metric": "rmse", "inputs": {"mask": "cover"}}], "pixel_size": 1}
    for layer, values in {"reference": REFERENCE, "cover": COVER}.items():
        (tmp_path / layer).mkdir()
        np.save(tmp_path / layer / "a.npy", values)

    with pytest.raises(SuspectReference, match="layer cover"):
        score(cover=COVER, **settings)
    with embedded.client() as client, pytest.raises(TilescoreError, match="layer cover"):
        client.create_benchmark(unique(), tmp_path, "terrain-metric", settings)

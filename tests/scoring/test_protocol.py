import numpy as np
import pytest

from tests.scoring.surfaces import scored, suite
from tilescore.errors import InvalidInput, NoPixelSize, ShapeMismatch
from tilescore.metrics.resolving import resolve
from tilescore.schemas.protocol import Protocol, presets


@pytest.mark.parametrize("name", presets())
def test_a_resolved_protocol_stands_alone(name):
    protocol = resolve(name)

    stored = protocol.model_dump(mode="json")

    assert Protocol.model_validate(stored) == resolve(stored) == protocol
    assert resolve(stored | {"extends": None}).metrics == protocol.metrics


def test_resolving_writes_every_default_out():
    [spec] = resolve("terrain-affine", {"metrics": ["patch_swd"]}).metrics

    assert (spec.name, spec.aggregate) == ("patch_swd", "macro")
    assert spec.params == {"patches": 4096, "center": True}


def test_settings_override_the_file_which_overrides_the_preset():
    source = {"extends": "terrain-affine", "pixel_size": 2, "min_coverage": 0.5}

    protocol = resolve(source, {"pixel_size": np.array([3, 4])})

    assert (protocol.align, protocol.min_coverage, protocol.pixel_size) == ("affine", 0.5, (3, 4))


def test_without_the_presets_ranking_metric_the_first_one_ranks():
    assert resolve("terrain-metric", {"metrics": ["mae", "bias"]}).rank_by == "mae"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extends": "terrain-afine"}, "Did you mean terrain-affine"),
        ({"extends": None}, "needs the setting `kind`"),
        ({"pixelsize": 1}, "no setting `pixelsize`. Did you mean pixel_size"),
        ({"pixel_size": 0}, "bad `pixel_size"),
        ({"pixel_size": float("nan")}, "bad `pixel_size"),
        ({"pixel_size": object()}, "cannot be read"),
        ({"align": "best"}, "'affine'"),
        ({"sun": [10, 95]}, "above the horizon"),
        ({"min_coverage": 90}, "bad `min_coverage`"),
        ({"max_depth": 80}, "would do nothing"),
        ({"rank_by": "psnr"}, "does not score"),
        ({"align_over": "scene"}, "needs an `align`"),
        ({"metrics": [{"metric": "rmse", "slope": [30, 10]}]}, "lesser slope comes first"),
        ({"metrics": [{"metric": "psd_ratio", "slope": [0, 10]}]}, "takes no `slope`"),
        ({"crop": {"rows": [0, 9], "colums": [0, 9]}}, "Did you mean columns"),
        ({"crop": {"rows": [0.1, 0.9], "columns": [0, 9]}}, "unit: fraction"),
        ({"metrics": ["iou"]}, "scores mask, not elevation"),
        ({"metrics": [{"metric": "l1", "reduction": "none"}]}, "Only Python"),
        ({"metrics": [{"metric": "corrected", "params": {"base": "a:B"}}]}, "no metric by path"),
        ({"metrics": []}, "at least 1"),
        ({"metrics": ["rsme"]}, "Did you mean rmse"),
        ({"metrics": ["rmse", "rmse"]}, "its own `name`"),
        ({"metrics": ["os:system"]}, "imports no metric by path"),
        ({"metrics": [{"metric": "rmse", "agregate": "micro"}]}, "Did you mean aggregate"),
        ({"metrics": [{"metric": "ms_ssim_topo", "aggregate": "micro"}]}, "cannot be aggregated"),
        ({"metrics": [{"metric": "patch_swd", "params": {"patch": 9}}]}, "Did you mean patches"),
        ({"metrics": [{"metric": "rmse", "inputs": {"masks": "x"}}]}, "Did you mean mask"),
    ],
)
def test_a_bad_protocol_is_refused_with_the_remedy(settings, message):
    with pytest.raises(InvalidInput, match=message):
        resolve("terrain-metric", settings)


def test_elevation_needs_a_pixel_size():
    with pytest.raises(NoPixelSize, match="--set pixel_size"):
        scored([[1.0]], [[1.0]], pixel_size=None)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"prediction": (1, 8, 1)}, "prediction of tile t is 8×1, but its reference is 8×9"),
        ({"prediction": (3, 8, 9)}, "3 bands, but its reference has 1"),
        ({"reference": (3, 8, 9)}, "3 bands, but elevation has one"),
        ({"ortho": (1, 32, 36)}, "ortho of tile t is 32×36"),
        ({"mask": (2, 8, 9)}, "mask of tile t has 2 bands"),
    ],
)
def test_nothing_is_broadcast(shapes, message):
    layers = {name: np.ones(s) for name, s in ({"reference": (1, 8, 9)} | shapes).items()}

    with pytest.raises(ShapeMismatch, match=message):
        suite().check("t", layers, None)

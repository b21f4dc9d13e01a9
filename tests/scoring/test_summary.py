import numpy as np
import pytest

from tests.scoring.surfaces import stored, suite, terrain, tile
from tilescore.results.table import ResultsTable
from tilescore.schemas.report import TileOutcome


def run(errors, shapes=None, **settings):
    """The summary of tiles that are each off by a constant, after a trip through storage."""
    shapes = shapes or [(8, 8)] * len(errors)
    tiles = [
        tile(f"t{i}", prediction=np.full(shape, error), reference=np.zeros(shape))
        for i, (error, shape) in enumerate(zip(errors, shapes, strict=True))
    ]
    return suite(**settings).summarize(stored(suite(**settings).score(tiles)))


def test_a_summary_gives_the_spread_over_tiles():
    rmse = run([1.0, 2.0, 4.0, 9.0]).metrics["rmse"]

    assert (rmse.value, rmse.mean, rmse.median, rmse.min, rmse.max, rmse.n) == (4, 4, 3, 1, 9, 4)
    assert rmse.std == pytest.approx(np.std([1, 2, 4, 9], ddof=1))
    assert run([3.0]).metrics["rmse"].std == 0


def test_macro_averages_tiles_and_micro_pools_pixels():
    metrics = ["rmse", {"metric": "rmse", "name": "pooled", "aggregate": "micro"}]

    summary = run([1.0, 3.0], [(4, 4), (4, 12)], metrics=metrics)

    assert summary.metrics["rmse"].value == 2
    assert summary.metrics["pooled"].value == pytest.approx(np.sqrt((16 * 1 + 48 * 9) / 64))
    assert summary.metrics["pooled"].mean == 2


def test_pooled_scale_invariant_error_is_that_of_all_pixels_together():
    pairs = [[100 + side for side in terrain(seed)[:2]] for seed in range(3)]
    pairs[1][0] *= 1.2
    pooled = suite("depthfm", align="none", metrics=[{"metric": "si_log", "aggregate": "micro"}])

    records = pooled.score(
        tile(str(n), prediction=p, reference=g) for n, (p, g) in enumerate(pairs)
    )

    expected = 100 * np.std([np.log(p / g) for p, g in pairs])
    assert pooled.summarize(records).metrics["si_log"].value == pytest.approx(expected, rel=1e-5)


def test_opposite_biases_do_not_cancel_in_a_ranking():
    info = suite().metrics["bias"]

    wild, steady = run([5.0, -5.0]).metrics["bias"], run([1.0, 1.0]).metrics["bias"]

    assert (wild.value, steady.value) == (0, 1)
    assert (info.rank_key(wild), info.rank_key(steady)) == (5, 1)


def test_an_undefined_metric_is_null_with_a_reason():
    photo = run([1.0, 2.0]).metrics["photo_consistency"]

    assert (photo.value, photo.n, photo.reason) == (None, 0, "the tile has no ortho")


def test_a_null_tile_is_left_out_of_n():
    prediction, reference, _ = terrain()
    tiles = [tile(str(k), prediction=prediction, reference=k * reference) for k in (0, 1)]
    records = suite().score(tiles)

    metrics = suite().summarize(records).metrics

    assert (metrics["rmse"].n, metrics["abs_rel"].n) == (2, 1)
    assert metrics["abs_rel"].value == list(records)[1].scores["abs_rel"]


def test_missing_and_failed_tiles_unrank_a_run_and_lower_its_coverage():
    good = suite().score([tile("good", prediction=[[1.0]], reference=[[0.0]])])

    bad = ResultsTable([TileOutcome(id="bad", error="It broke.")])

    summary = suite().summarize(ResultsTable.concatenate([good, bad]), ["a", "b"])

    assert summary.coverage == 0.25
    assert summary.metrics["rmse"].n == 1
    assert summary.warnings == [
        "No prediction for 2 tiles (a, b).",
        "Scoring failed for tile bad. It broke.",
    ]
    assert summary.unranked == " ".join(summary.warnings)


def test_one_kind_of_warning_is_given_once():
    references = [np.arange(-k, 9.0)[None] for k in range(1, 4)]
    tiles = [tile(f"t{k}", prediction=g, reference=g) for k, g in enumerate(references)]

    summary = suite("depthfm").summarize(suite("depthfm").score(tiles))

    assert len(summary.warnings) == 1
    assert summary.warnings[0].endswith("Likewise in 2 tiles (t1, t2).")
    assert summary.unranked is None


def test_a_long_run_is_pooled_in_one_pass_and_in_any_order():
    rng, own = np.random.default_rng(0), suite("segmentation", metrics=["miou", "pixel_accuracy"])
    sides = rng.integers(0, 3, (2, 300, 4, 4)) + np.arange(300)[:, None, None] % 5
    tiles = [
        tile(str(k), prediction=p, reference=g) for k, (p, g) in enumerate(zip(*sides, strict=True))
    ]

    summary = own.summarize(own.score(tiles))

    assert summary == own.summarize(own.score(tiles[k] for k in rng.permutation(300)))
    assert summary.metrics["pixel_accuracy"].value == np.mean(sides[0] == sides[1])
    hits, either = ((join(*(sides == 3))).sum() for join in (np.logical_and, np.logical_or))
    assert summary.metrics["miou"].per_class["3"] == hits / either

import json

import numpy as np
import pytest
from scipy import stats

from tests.statistics.made import frame_of, run_with, wobble
from tilescore import Array, Metric
from tilescore.datasets.metadata import TileMetadata
from tilescore.errors import InvalidMetric
from tilescore.evaluation.suite import suite_for
from tilescore.metrics.resolving import resolve
from tilescore.problems import Forbidden
from tilescore.results.statistics import Estimate, Frame, compare, estimate, groups, interval


def kept(frame, scores, metric="rmse", **options):
    """An estimate, after a trip through storage."""
    result = estimate(frame, run_with(frame, scores).table, metric, **options)
    return Estimate.from_json(json.loads(json.dumps(result.to_json(), allow_nan=False)))


@pytest.mark.parametrize("metric", ["rmse", "delta_1", "bias"])
def test_a_runs_interval_is_students_where_there_is_no_skew(metric):
    scores = 10 + wobble(12)

    ends = interval(kept(frame_of(12), scores, metric), 0.9)

    expected = stats.ttest_1samp(scores, 0).confidence_interval(0.9)
    assert (ends.low, ends.high) == pytest.approx(expected)


def test_groups_are_paired_and_follow_their_leader():
    frame, difficulty = frame_of(20), np.linspace(1, 100, 20)
    shifts = [0, 0.02, 0.2, 0.22, 0.22, 1]
    runs = [difficulty + shift + 0.1 * wobble(20, seed) for seed, shift in enumerate(shifts)]

    ranked = [kept(frame, scores) for scores in runs]

    assert list(groups(ranked)) == [1, 1, 2, 2, 2, 3]
    assert interval(ranked[0]).high > interval(ranked[-1]).low


def test_groups_agree_with_comparisons():
    frame, rng = frame_of(30, scene=lambda k: f"s{int(k**0.7)}"), np.random.default_rng(0)
    leader, outcomes = rng.lognormal(size=30), []

    for shift in np.linspace(0, 1, 20):
        scores = leader + shift + rng.normal(size=30)
        change = compare(frame, run_with(frame, scores), run_with(frame, leader, "old"))
        outcomes.append(change.metrics["rmse"].outcome == "worse")
        assert list(groups([kept(frame, leader), kept(frame, scores)])) == [1, 1 + outcomes[-1]]

    assert set(outcomes) == {False, True}


def test_runs_with_other_null_tiles_still_pair_up():
    frame, scores = frame_of(10), 5 + wobble(10) / 10

    assert list(groups([kept(frame, scores), kept(frame, [None, *(scores[1:] + 1)])])) == [1, 2]


def test_too_few_units_give_a_reason_and_no_group():
    frame = frame_of(8, tags=lambda k: {"odd": str(k % 2)})

    ranked = [kept(frame, np.arange(8) + shift, tags={"odd": "1"}) for shift in (0, 100)]

    assert (ranked[0].value, interval(ranked[0]), list(groups(ranked))) == (4, None, [None, None])
    assert "too few independent units (a bound needs 5 tiles" in ranked[0].why_no_interval()
    assert ranked[0].why_no_interval(hidden=True) == "there are too few independent units"


def test_one_scene_that_outweighs_the_rest_gives_no_interval():
    frame = frame_of(100, scene=lambda k: f"s{min(k, 4)}")

    result = kept(frame, 10 + wobble(100))

    assert interval(result) is None
    assert "one of the 5 scenes carries most" in result.why_no_interval()


def test_one_odd_tile_of_five_does_not_carry_the_interval_beyond_itself():
    scores = [31.77, 30.17, 22.1, 31.58, 26.46]  # Set5's PSNR under bicubic enlargement.
    frame = frame_of(5, protocol="image", metrics=["psnr"])

    ends = interval(kept(frame, scores, "psnr"))

    plain = stats.ttest_1samp(scores, 0).confidence_interval()
    assert (ends.low, ends.high) == pytest.approx((22.1, plain.high))


@pytest.mark.parametrize(
    ("metric", "scores", "expected"),
    [
        ("rmse", [5, 6, 7, 8, 160], (0, 160)),
        ("delta_1", [99, 98, 97, 95, 40], (40, 100)),
        ("bias", [5, -6, 7, -8, -160], (0, 160)),
    ],
)
def test_an_interval_stays_inside_the_metrics_range(metric, scores, expected):
    ends = interval(kept(frame_of(5), scores, metric))

    assert (ends.low, ends.high) == pytest.approx(expected)


def test_a_total_and_a_change_stay_inside_what_their_terms_allow():
    frame = frame_of(5, metrics=[{"metric": "delta_1", "weight": 2}])
    new, old = [100, 100, 100, 100, 0], [0, 0, 0, 0, 50]

    change = compare(frame, run_with(frame, new), run_with(frame, old, "old")).metrics["delta_1"]

    assert interval(kept(frame, new, "total")).low == -200
    assert change.interval.high == 100


def test_a_range_that_the_scores_break_is_not_applied():
    scores = 100 + wobble(12)

    ends = interval(kept(frame_of(12), scores, "delta_1"))

    plain = stats.ttest_1samp(scores, 0).confidence_interval()
    assert (ends.low, ends.high) == pytest.approx(plain)


def test_a_plug_in_declares_its_range_and_a_sum_keeps_only_its_sign():
    class Close(Metric):
        best = "max"
        score_range = 0, 1

        def pointwise(self, prediction: Array, reference: Array):
            return abs(prediction - reference) < 1

    class Backwards(Close):
        score_range = 1, 0

    assert Close().describe("close").score_range == (0, 1)
    assert Close().configured("sum").describe("close").score_range == (0, None)
    with pytest.raises(InvalidMetric, match="score_range"):
        Backwards().describe("backwards")


@pytest.mark.parametrize("seed", range(20))
def test_an_interval_holds_students_and_is_at_most_twice_as_wide(seed):
    rng = np.random.default_rng(seed)
    scores = 1000 + rng.choice([-1, 1]) * rng.lognormal(0, 1.5, rng.integers(5, 40))

    ends = interval(kept(frame_of(len(scores)), scores))

    margin = stats.ttest_1samp(scores, 0).confidence_interval().high - scores.mean()
    for distance in (scores.mean() - ends.low, ends.high - scores.mean()):
        assert 1 - 1e-9 <= distance / margin <= 2 + 1e-9


def test_a_null_metric_has_no_estimate():
    frame = frame_of(2)

    assert estimate(frame, run_with(frame, [None, None]).table, "rmse") is None


def test_scenes_nested_in_a_tag_cannot_single_out_a_hidden_tile():
    scenes = ["s1"] * 10 + ["s2"] * 10 + [f"small{k}" for k in range(20)]
    tiles = {
        f"t{k}": TileMetadata(scene=scene, tags={"terrain": "crater" if k < 21 else "plain"})
        for k, scene in enumerate(scenes)
    }
    frame = Frame(suite_for(resolve("depth-metric")), tiles)

    assert frame.select_hidden({"terrain": "crater"}).chosen.sum() == 21
    with pytest.raises(Forbidden, match="subtracting"):
        frame.select_hidden({"scene": "s1"})

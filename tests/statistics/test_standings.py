import numpy as np
import pytest
from scipy import stats

from tests.statistics.made import frame_of, run_with, wobble
from tilescore.datasets.metadata import TileMetadata
from tilescore.evaluation.suite import suite_for
from tilescore.metrics.resolving import resolve
from tilescore.problems import Forbidden
from tilescore.results.statistics import Estimate, Frame, compare, estimate, groups, interval


def kept(frame, scores, metric="rmse", **options):
    """An estimate, after a trip through storage."""
    result = estimate(frame, run_with(frame, scores).table, metric, **options)
    return Estimate.from_json(result.to_json())


@pytest.mark.parametrize("metric", ["rmse", "delta_1", "bias"])
def test_a_runs_interval_is_students_where_there_is_no_skew(metric):
    scores = 10 + wobble(12)

    own = interval(kept(frame_of(12), scores, metric), 0.9)

    expected = stats.ttest_1samp(scores, 0).confidence_interval(0.9)
    assert (own.low, own.high) == pytest.approx(expected)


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


def test_too_few_units_tell_nothing_apart():
    frame = frame_of(8, tags=lambda k: {"odd": str(k % 2)})

    ranked = [kept(frame, np.arange(8) + shift, tags={"odd": "1"}) for shift in (0, 100)]

    assert (ranked[0].value, interval(ranked[0]), list(groups(ranked))) == (4, None, [1, 1])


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

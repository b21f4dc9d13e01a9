"""A short run of the simulation whose full figures are in docs/statistics.md."""

import pytest

from benchmarks.gate_simulation import (
    CLEARLY_BETTER,
    SCENES,
    coverage,
    mosaic_coverage,
    quantile_coverage,
    simulate,
)


@pytest.mark.parametrize("scenes", SCENES)
@pytest.mark.parametrize("sizes", ["equal", "unequal"])
def test_a_model_at_the_margin_rarely_passes_and_a_better_one_mostly_does(sizes, scenes):
    at_the_margin = simulate("normal", sizes, scenes, 1000)

    assert at_the_margin["pass"] <= 0.07
    assert at_the_margin["fail"] <= 0.07
    assert simulate("normal", sizes, scenes, 100, CLEARLY_BETTER)["pass"] >= 0.5


def test_a_pooled_metric_with_a_relative_margin_holds_its_level():
    assert simulate("normal, micro", "unequal", 10, 1000)["pass"] <= 0.07


@pytest.mark.parametrize("scenes", SCENES)
def test_rare_large_regressions_slip_through_less_often_than_with_a_t_bound(scenes):
    shares = simulate("lognormal", "equal", scenes, 600)

    assert shares["pass"] <= 0.75 * shares["t"]


def test_many_unequal_scenes_hold_the_level_against_rare_large_regressions():
    assert simulate("lognormal", "unequal", 50, 600)["pass"] <= 0.05


@pytest.mark.parametrize("sizes", ["equal", "unequal"])
def test_intervals_of_five_normal_scenes_hold_their_level(sizes):
    assert 0.93 <= coverage("normal", sizes, 5, 600)["covers"] <= 0.985


@pytest.mark.parametrize("scores", ["lognormal, σ = 1", "percentages near 100"])
def test_intervals_of_skewed_scores_cover_more_often_than_plain_t(scores):
    shares = coverage(scores, "equal", 10, 600)

    assert shares["covers"] >= shares["t"] + 0.02


def test_intervals_of_a_pooled_quantile_hold_their_level():
    assert quantile_coverage("nmad", 10, 60) >= 0.85


def test_blocks_restore_most_of_the_coverage_that_correlated_tiles_lose():
    shares = mosaic_coverage(16, 1, 300)

    assert shares["tiles"] < 0.55
    assert shares["blocks"] > 0.8

"""A short run of the simulation whose full figures are in docs/statistics.md."""

import pytest

from benchmarks.gate_simulation import CLEARLY_BETTER, SCENES, simulate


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

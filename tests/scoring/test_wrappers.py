import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scoring.surfaces import holes, scored, suite, terrain, tile
from tilescore import Array, Metric
from tilescore.errors import InvalidProtocol, MissingLayer


class Cubed(Metric):
    best = "min"

    def pointwise(self, prediction: Array, reference: Array) -> Array:
        return abs(prediction - reference) ** 3


def wrapped(wrapper, prediction, reference, layers=None, **params):
    entry = {"metric": wrapper, "params": params}
    return scored(prediction, reference, "image", layers=layers, metrics=[entry], data_range=100)


def by_brute_force(prediction, reference, valid, border, power):
    rows, columns = (size - 2 * border for size in valid.shape)
    inner, found = prediction[:, border : border + rows, border : border + columns], []
    for top, left in np.ndindex(2 * border + 1, 2 * border + 1):
        window = np.s_[..., top : top + rows, left : left + columns]
        gap = (reference[window] - inner)[:, valid[window]]
        if gap.size:
            offset = [top - border, left - border]
            found.append(((abs(gap - gap.mean()) ** power).mean(), offset, gap.mean()))
    return min(found)


@given(
    st.integers(0, 999),
    st.sampled_from([0, 1, 3, 4]),
    st.sampled_from([("mse", 2), ("l1", 1), (Cubed, 3)]),
    st.sampled_from([0, 0.3]),
)
def test_corrected_is_the_best_of_every_offset(seed, border, base, share):
    pairs = [terrain(seed + band, (30, 45)) for band in range(2)]
    shift = np.random.default_rng(seed).integers(-3, 4, 2)
    prediction = np.roll([p for p, _, _ in pairs], shift, (1, 2)) + 5000
    reference, valid = np.array([g for _, g, _ in pairs]), ~holes(seed, (30, 45), share)
    score, offset, bias = by_brute_force(prediction, reference, valid, border, base[1])

    record = wrapped(
        "corrected", prediction, reference, {"mask": valid}, base=base[0], border=border
    )

    assert record.scores["corrected"] == pytest.approx(score, rel=1e-3)
    assert record.details["corrected"] == {"offset": offset, "bias": pytest.approx(bias)}


def test_corrected_skips_offsets_that_have_no_valid_pixel():
    prediction, reference, _ = terrain(0, (12, 12))
    corner = np.zeros((12, 12), bool)
    corner[:2, :2] = True
    expected, *_ = by_brute_force(prediction[None], reference[None], corner, 3, 2)

    record = wrapped("corrected", prediction, reference, {"mask": corner}, base="mse")

    assert record.scores["corrected"] == pytest.approx(expected, abs=1e-9)


def test_corrected_takes_on_its_bases_direction_and_pools_as_it_does():
    probav = suite("probav", data_range=1, metrics=[{"metric": "corrected", "aggregate": "micro"}])
    checks = np.indices((10, 10)).sum(0) % 2 * 2.0 - 1
    tiles = [tile(prediction=7 + e * checks, reference=0 * checks) for e in (0.01, 0.1)]

    summary = probav.summarize(probav.score(tiles)).metrics["corrected"]

    assert (probav.metrics["corrected"].best, probav.metrics["corrected"].unit) == ("max", "dB")
    assert (summary.mean, summary.value) == pytest.approx((30, 22.967), abs=1e-3)


@pytest.mark.parametrize(
    ("base", "power", "family"),
    [("l1", 1, "laplace"), ("mse", 2, "gaussian"), (Cubed, 3, "laplace")],
)
def test_uncertainty_is_its_formula(base, power, family):
    prediction, reference, _ = terrain()
    log_var = np.random.default_rng(0).normal(0, 8, reference.shape)
    held = log_var.clip(-14, 14)
    expected = np.mean(abs(prediction - reference) ** power * np.exp(-held) + held)

    record = wrapped(
        "uncertainty", prediction, reference, {"log_var": log_var}, base=base, family=family
    )

    assert record.scores["uncertainty"] == pytest.approx(expected / (1 + (family == "gaussian")))


def test_an_honest_variance_beats_a_huge_one_and_a_tiny_one():
    prediction, reference, _ = terrain()
    honest = np.log(abs(prediction - reference))

    scores = [
        wrapped("uncertainty", prediction, reference, {"log_var": honest + lie}).scores[
            "uncertainty"
        ]
        for lie in (0, 9, -2)
    ]

    assert scores[0] < min(scores[1:])


def test_holes_in_a_models_own_layer_lower_its_coverage():
    prediction, reference, _ = terrain()
    hardest = abs(prediction - reference) > 1

    record = wrapped(
        "uncertainty", prediction, reference, {"log_var": np.where(hardest, np.nan, 0)}
    )

    assert record.coverage == pytest.approx(1 - hardest.mean())


def test_uncertainty_needs_its_layer():
    with pytest.raises(MissingLayer, match="reads the layer log_var"):
        wrapped("uncertainty", [[1.0]], [[1.0]])


@pytest.mark.parametrize(
    ("wrapper", "base", "message"),
    [
        ("uncertainty", "psnr", "not the mean"),
        ("uncertainty", "rmse", "not the mean"),
        ("uncertainty", "nmad", "not the mean"),
        ("uncertainty", "ssim", "map of errors"),
        ("corrected", "uncertainty", "cannot wrap another"),
        ("corrected", "iou", "scores mask"),
        ("corrected", "photo_consistency", "reads other layers"),
    ],
)
def test_a_base_that_cannot_be_wrapped_is_refused(wrapper, base, message):
    with pytest.raises(InvalidProtocol, match=message):
        wrapped(wrapper, [[1.0]], [[1.0]], base=base)


@pytest.mark.parametrize("base", ["mse", "l1"])
def test_gaps_under_the_mask_cannot_pick_the_pixels_that_corrected_scores(base):
    noise, reference = np.random.default_rng(0).normal(size=(2, 20, 20))
    clear = np.zeros((20, 20), bool)
    clear[8:11, 8:11] = True

    honest, gapped = (
        wrapped("corrected", each, reference, {"mask": clear}, base=base)
        for each in (noise, np.where(clear, noise, np.nan))
    )

    assert gapped.scores["corrected"] >= honest.scores["corrected"] > 0
    assert gapped.details["corrected"]["offset"] == [0, 0]


def test_corrected_wraps_a_metric_that_gives_a_bare_number():
    reference = terrain()[1]

    record = wrapped("corrected", np.roll(reference, 2, 1), reference, base="le90")

    assert record.scores["corrected"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("metric", "role"), [("l1", "prediction"), ("uncertainty", "log_var")])
def test_a_layer_in_a_models_role_cannot_abstain_under_another_name(metric, role):
    entry = {"metric": metric, "inputs": {role: "own"}}

    record = scored([[1.0, 9]], [[0.0, 0]], "image", layers={"own": [[1, np.nan]]}, metrics=[entry])

    assert record.coverage == 0.5

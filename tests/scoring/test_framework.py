"""What the base class does for a metric's author."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilescore
from tests.scoring.surfaces import scored, stored, suite, terrain, tile
from tilescore import Array, Metric, Undefined
from tilescore.errors import InvalidInput, MissingLayer, ShapeMismatch
from tilescore.results.table import ResultsTable

PIXELS = (1, 2, 3)


class MapOnly(Metric):
    best = "min"

    def pointwise(self, prediction: Array, reference: Array) -> Array:
        return abs(prediction - reference)


class MapAndFinalize(MapOnly):
    def finalize(self, sum, count):
        return np.sqrt(sum / count)


class ScoreOnly(Metric):
    best = "min"
    uses_reduction = True

    def calculate_score(self, prediction: Array, reference: Array, mask: Array) -> Array:
        return self.reduce(abs(prediction - reference), mask)


class MapAndScore(MapOnly):
    def calculate_score(self, prediction: Array, reference: Array) -> Array:
        return self.pointwise(prediction, reference).max(PIXELS)


class ScoreAndFinalize(Metric):
    best = "min"
    reductions: ClassVar = {"least": "min", "most": "max", "typical": "mean", "each": "cat"}

    def calculate_score(self, prediction: Array, reference: Array, mask: Array) -> dict:
        errors = [error[own] for error, own in zip(abs(prediction - reference), mask, strict=True)]
        parts = {"least": np.min, "most": np.max, "typical": np.mean, "total": np.sum}
        return {"each": errors} | {n: [reduce(e) for e in errors] for n, reduce in parts.items()}

    def finalize(self, least, most, typical, total, each):
        return least + 10 * most + 100 * typical + 1000 * total + np.median(each) / 10


class AllThree(ScoreAndFinalize, MapOnly):
    aggregations = ("macro", "micro")


def protocol(*metrics, **settings):
    return suite({"kind": "image", "metrics": list(metrics)}, **settings)


def summary(own, *errors, **layers):
    tiles = [
        tile(str(k), prediction=[e], reference=[[0.0] * len(e)], **layers)
        for k, e in enumerate(errors)
    ]
    return own.summarize(own.score(tiles))


@pytest.mark.parametrize(
    ("entry", "first", "run"),
    [
        ({"metric": MapOnly}, 2, (2 + 8) / 2),
        ({"metric": MapOnly, "aggregate": "micro"}, 2, 12 / 3),
        ({"metric": MapOnly, "reduction": "sum"}, 4, 12 / 2),
        ({"metric": MapOnly, "reduction": "sum", "aggregate": "micro"}, 4, 12),
        ({"metric": "l1", "reduction": "sum"}, 4, 12 / 2),
        ({"metric": MapAndFinalize}, 2**0.5, 4**0.5),
        ({"metric": MapAndFinalize, "aggregate": "macro"}, 2**0.5, (2**0.5 + 8**0.5) / 2),
        ({"metric": ScoreOnly}, 2, 5),
        ({"metric": ScoreOnly, "reduction": "sum"}, 4, 6),
        ({"metric": MapAndScore}, 3, 5.5),
        ({"metric": ScoreAndFinalize}, 4231.2, 1 + 80 + 500 + 12_000 + 0.3),
        ({"metric": AllThree}, 4231.2, (4231.2 + 8888.8) / 2),
    ],
)
def test_each_combination_of_stages(entry, first, run):
    result = summary(protocol(entry | {"name": "m"}), [1.0, 3.0], [8.0]).metrics["m"]

    assert (result.min, result.value) == pytest.approx((first, run))


@given(st.permutations(range(6)), st.lists(st.integers(1, 5), max_size=3))
def test_any_split_across_batches_and_workers_gives_the_same_run(order, cuts):
    own = protocol(
        *(MapOnly, MapAndFinalize, ScoreOnly, ScoreAndFinalize, "ssim", "corrected"),
        {"metric": "psnr", "aggregate": "micro", "weight": 1},
        data_range=100,
    )
    pairs = [terrain(seed, (16, 20 + seed // 4)) for seed in range(6)]
    tiles = [tile(str(k), prediction=p, reference=g) for k, (p, g, _) in enumerate(pairs)]
    whole = own.summarize(own.score(tiles)).metrics

    shares = (stored(own.score(tiles[k] for k in share)) for share in np.split(order, sorted(cuts)))
    split = own.summarize(ResultsTable.concatenate(shares)).metrics

    for name, metric in whole.items():
        assert split[name].model_dump() == pytest.approx(metric.model_dump()), name


def test_a_score_without_a_mask_is_null_on_a_tile_with_holes():
    result = summary(protocol(MapAndScore, ScoreOnly), [1.0, 9.0], mask=[[1, 0]]).metrics

    assert "takes no mask" in result["MapAndScore"].reason
    assert result["ScoreOnly"].value == 1


def test_a_one_band_mask_serves_all_bands():
    prediction = np.array([[[1.0, 100]], [[3.0, 100]]])
    layers = {"mask": [[1, 0]]}

    record = scored(prediction, 0 * prediction, "image", layers=layers, metrics=[MapOnly, "l1"])

    assert record.scores == {"MapOnly": 2, "l1": 2}


def test_eroding_keeps_only_the_centres_of_whole_windows():
    mask = np.ones((1, 1, 5, 7), bool)
    mask[..., 0, 0] = False

    assert np.argwhere(Metric.erode_mask(mask, 5)[0, 0]).tolist() == [[2, 3], [2, 4]]
    assert not Metric.erode_mask(mask, 7).any()


def test_plug_ins_see_true_heights_and_cannot_disturb_each_other():
    class Vandal(Metric):
        best = "min"

        def pointwise(self, prediction: Array, reference: Array) -> Array:
            prediction *= 0
            return reference

    record = scored([[3_396_000.26]], [[3_396_000.25]], metrics=[Vandal, MapOnly])

    assert record.scores == pytest.approx({"Vandal": 3_396_000.25, "MapOnly": 0.01}, rel=1e-7)


class Weighted(Metric):
    best = "min"

    def pointwise(self, prediction: Array, weights: Array | None = None) -> Array:
        return prediction * (1 if weights is None else weights)


def test_inputs_are_bound_by_name_and_can_be_rebound():
    own = protocol(
        Weighted,
        {"metric": Weighted, "name": "by_area", "inputs": {"weights": "area"}},
        {"metric": "l1", "name": "clear", "inputs": {"mask": "clear"}},
        {"metric": "l1", "name": "to_other", "inputs": {"reference": "area"}},
        "l1",
    )

    result = summary(own, [1.0, 2.0, 6.0], area=[[10, 20, np.nan]], clear=[[0, 1, 1]]).metrics

    expected = {"Weighted": 3, "by_area": 25, "clear": 4, "to_other": 13.5, "l1": 3}
    assert {name: metric.value for name, metric in result.items()} == expected


def test_a_benchmark_must_bring_the_layers_that_decide_what_is_right():
    own = protocol({"metric": "l1", "inputs": {"mask": "clear"}})

    with pytest.raises(MissingLayer, match="clear"):
        own.check("t", {"reference": np.ones((1, 2, 2))}, None)


class Ratio(Metric):
    best = "min"

    def calculate_score(self, prediction: Mapping[str, Array], mask: Mapping[str, Array]) -> Array:
        first, second = (self.reduce(prediction[band], mask[band]) for band in sorted(prediction))
        return first / second


def bands(fine, coarse):
    return {"10m": np.full((4, 4), fine), "20m": np.full((2, 2), coarse)}


def test_named_bands_are_scored_one_by_one_or_all_at_once():
    own = protocol("l1", {"metric": "rmse", "aggregate": "micro"}, Ratio)
    tiles = [tile(str(k), prediction=bands(k, 4.0), reference=bands(0, 0)) for k in (1.0, 7.0)]

    records = own.score(tiles)

    assert next(iter(records)).scores == {"l1": 2.5, "rmse": 2.5, "Ratio": 0.25}
    assert own.summarize(records).metrics["rmse"].value == (5 + 4) / 2


def test_a_mapping_gets_unnamed_bands_by_number():
    prediction = np.array([[[1.0]], [[4.0]]])

    assert scored(prediction, prediction, "image", metrics=[Ratio]).scores == {"Ratio": 0.25}


def test_a_band_with_no_value_fails_its_tile():
    record = scored(bands(1, np.nan), bands(0, 0), "image", metrics=["l1"])

    assert "of band 20m" in record.error


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        ({"10m": np.ones((4, 4)), "60m": np.ones((2, 2))}, "bands 10m, 60m, but .* bands 10m, 20m"),
        (np.ones((4, 4)), "no named bands, but its reference has the bands"),
        ({"10m": np.ones((4, 4)), "20m": np.ones((4, 4))}, r"\(band 20m\) is 4×4, but .* 2×2"),
    ],
)
def test_a_missing_or_misshapen_band_is_an_error(prediction, message):
    with pytest.raises(ShapeMismatch, match=message):
        scored(prediction, bands(0, 0), "image", metrics=["l1"])


def test_total_is_signed_so_that_lower_is_better():
    entries = [{"metric": m, "weight": w} for m, w in (("l1", 2), ("psnr", 0.1), ("bias", 3))]
    own = protocol(*entries, "mse", data_range=10, rank_by="total")

    total = summary(own, [1.0], [-1.0]).metrics["total"]

    assert total.value == total.max == pytest.approx(2 * 1 - 0.1 * 20 + 3 * 1)
    assert own.metrics["total"].description == "2 · l1 − 0.1 · psnr + 3 · |bias − 0|"


def test_total_is_null_when_a_term_is():
    own = protocol({"metric": "l1", "weight": 1}, {"metric": "sam", "weight": 1})

    total = summary(own, [1.0]).metrics["total"]

    assert (total.value, total.reason, total.n) == (None, "sam is null", 0)


@pytest.mark.parametrize("metric", [MapOnly, ScoreOnly, "l1"])
def test_reduction_none_gives_the_map_at_the_tiles_size(metric):
    prediction = np.arange(20.0).reshape(4, 5)
    entry = {"metric": metric, "name": "m", "reduction": "none"}

    report = tilescore.score(prediction, 0 * prediction, "image", metrics=[entry], crop_border=1)

    expected = np.pad(prediction[1:-1, 1:-1], 1, constant_values=np.nan)
    np.testing.assert_array_equal(report.maps["m"]["tile"], [expected])
    assert report.metrics["m"].value == 9.5


class Picky(Metric):
    best = "min"

    def pointwise(self, prediction: Array) -> Array:
        if (prediction == 13).any():
            raise RuntimeError("unlucky")
        if (prediction == 7).any():
            raise Undefined("it is seven")
        return prediction


def test_a_metric_that_raises_affects_its_own_tile_alone():
    tiles = [tile(str(value), prediction=[[value]], reference=[[0]]) for value in (1, 13, 7, 3)]

    good, failed, null, other = protocol(Picky).score(tiles)

    assert failed.error == "The metric Picky failed. RuntimeError: unlucky"
    assert (null.error, null.scores) == (None, {"Picky": None})
    assert (good.scores, other.scores) == ({"Picky": 1}, {"Picky": 3})


def test_a_prediction_that_makes_a_metric_infinite_unranks_its_run():
    class Inverse(Metric):
        best = "min"

        def pointwise(self, prediction: Array) -> Array:
            return 1 / (prediction - 5)

    assert "nothing for Inverse to score in tile 1" in summary(protocol(Inverse), [6], [5]).unranked


def define(base=Metric, **members):
    return type(base)(
        "Faulty", (base,), {"__module__": __name__, "__qualname__": "Faulty", **members}
    )


def unannotated(self, prediction, reference: Array): ...
def with_mask(self, prediction: Array, mask: Array): ...
def of_mappings(self, prediction: Mapping[str, Array]): ...


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (define(best="min"), "Write `pointwise` or `calculate_score`"),
        (define(pointwise=MapOnly.pointwise), "Set `best`"),
        (define(MapOnly, best="lowest"), "does not say what is best"),
        (define(MapOnly, pointwise=unannotated), "`prediction: tilescore.Array`"),
        (define(MapOnly, pointwise=with_mask), "use it in `calculate_score`"),
        (define(MapOnly, pointwise=of_mappings), "Write `calculate_score` instead"),
        (define(ScoreOnly, aggregations=("micro",)), "write `finalize`"),
        (define(MapAndFinalize, reductions={"sum": "median"}), "Choose from: sum, mean"),
        ({"metric": ScoreOnly, "aggregate": "micro"}, "write `finalize`"),
        ({"metric": MapAndFinalize, "reduction": "sum"}, "would do nothing"),
        ({"metric": "psnr", "reduction": "sum"}, "would do nothing"),
        ({"metric": MapAndFinalize, "weight": 1}, "only reported"),
        ({"metric": MapOnly, "params": {"power": 2}}, "no option `power`"),
        ({"metric": Weighted, "inputs": {"wieghts": "w"}}, "Did you mean weights"),
        ({"metric": "l1", "name": "total", "weight": 1}, "More than one metric is called total"),
        (define(MapOnly, finalize=lambda self, total, n: 0), r"finalize\(self, sum, count\)"),
        ("no_such_module:Metric", "cannot be imported"),
        ("os.path:join", "not a subclass"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_with_the_remedy(entry, message):
    with pytest.raises(InvalidInput, match=message):
        protocol(entry)


def test_a_map_of_the_wrong_shape_fails_instead_of_broadcasting():
    def squeezed(self, prediction: Array) -> Array:
        return prediction.mean(1)

    record = scored([[1.0]], [[1.0]], "image", metrics=[define(MapOnly, pointwise=squeezed)])

    assert "keepdims" in record.error


def test_a_redefined_class_is_not_confused_with_its_namesake():
    def times(factor):
        def pointwise(self, prediction: Array) -> Array:
            return factor * prediction

        return define(MapOnly, pointwise=pointwise)

    assert [summary(protocol(times(k)), [1.0]).metrics["Faulty"].value for k in (2, 3)] == [2, 3]


def test_a_bare_score_is_averaged_for_finalize():
    def root(self, score):
        return score**0.5

    result = summary(protocol(define(ScoreOnly, finalize=root)), [1.0], [7.0]).metrics

    assert result["Faulty"].value == 2


def test_a_plug_in_that_declines_a_prediction_unranks_its_run():
    assert "nothing for Picky" in summary(protocol(Picky), [1], [7]).unranked


def test_an_instance_keeps_its_options_and_is_refused_if_it_has_other_state():
    class Scaled(MapOnly):
        factor: float = 1
        _secret: float = 1

        def pointwise(self, prediction: Array) -> Array:
            return prediction * self.factor * self._secret

    stateful = Scaled()
    stateful._secret = 2

    assert summary(protocol({"metric": Scaled(factor=3), "name": "m"}), [1]).metrics["m"].value == 3
    with pytest.raises(InvalidInput, match="Declare it as a field"):
        protocol(stateful)


def test_a_map_with_other_bands_than_the_reference_fails():
    layers = {"weights": np.ones((3, 1, 1))}

    record = scored([[1.0]], [[1.0]], "image", layers=layers, metrics=[Weighted])

    assert "3 bands, but the reference has 1" in record.error

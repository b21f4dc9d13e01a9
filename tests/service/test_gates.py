"""Comparisons, gates and aliases, on both deployments."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from scipy import stats
from sqlalchemy import update

from tests.service import direct
from tests.service.releases import TILES, USUAL, WOBBLE, enter, gate, promote, scenes
from tests.service.terrain import new_token, ok, open_run, publish, references, refused
from tilescore.problems import StillScoring
from tilescore.schemas.verdicts import NotComparable, Policy
from tilescore.service.aliases import service as alias_service
from tilescore.service.gates import service as gate_service
from tilescore.service.requests import NewPromotion
from tilescore.service.tables import Run

POINT_VALUES = Policy(
    baseline="production", confidence=None, rules=[{"metric": "rmse", "max_regression": 0}]
)


@pytest.fixture
def bench(http):
    return scenes(http)


@pytest.fixture
def old(http, bench):
    return ok(promote(http, bench, enter(http, bench, USUAL)))["run"]


def compare(http, run, **query):
    return http.get(f"/v1/runs/{run}/comparison", params={"baseline": "production", **query})


def test_a_comparison_pairs_tiles_and_takes_scenes_as_units(http, bench, old):
    new = enter(http, bench, USUAL + WOBBLE + 0.25, version="2")

    change = ok(compare(http, new, limit=2))["metrics"]["rmse"]

    low, high = stats.ttest_1samp(WOBBLE[::2] + 0.25, 0).confidence_interval()
    assert change["interval"] == pytest.approx({"low": low, "high": high})
    assert (change["change"], change["units"], change["won"]) == (0.25, 10, 10)
    assert [tile["id"] for tile in change["regressed"]] == ["t00", "t01"]
    one_scene = ok(compare(http, new, baseline=old, slice="scene=s1", metric="bias"))["metrics"]
    assert {name: own["change"] for name, own in one_scene.items()} == {"bias": -0.25}
    refused(compare(http, new, slice="terrain=crate"), 422, "invalid_input", "crater")
    refused(compare(http, new, baseline="prod"), 422, "missing_baseline")
    refused(compare(http, old), 422, "not_comparable", "own baseline")


def test_a_verdict_is_stored_once_with_its_policy_and_runs(http, bench, old):
    new = enter(http, bench, USUAL + 1, version="2")

    failed = ok(gate(http, new))
    passed = ok(gate(http, new, {"metric": "rmse", "slice": {"terrain": "crater"}, "max": 3.3}))

    assert (failed["status"], passed["status"]) == ("fail", "pass")
    assert failed["baselines"] == {"production": old}
    assert failed["policy"]["rules"] == [{"metric": "rmse", "max_regression": "2%"}]
    assert ok(gate(http, new)) == failed
    assert ok(http.get(f"/v1/runs/{new}/gates"))["items"] == [passed, failed]


def test_nothing_passes_by_accident(http, bench, old):
    lenient, good = {"metric": "rmse", "max": 100}, enter(http, bench, USUAL - 1)
    unfinished = open_run(http, bench).rpartition("/")[2]

    refused(gate(http, unfinished, lenient), 409, "conflict", "open")
    ok(http.post(f"/v1/runs/{unfinished}/cancel"))
    for run in (unfinished, enter(http, bench, [0], partial=True)):
        assert ok(gate(http, run, lenient))["status"] == "fail"
        assert ok(gate(http, good, baseline=run))["status"] == "fail"
        refused(promote(http, bench, run), 409, "conflict", "ranked")
    assert ok(gate(http, good, lenient | {"slice": {"terrain": "dune"}}))["status"] == "fail"
    refused(gate(http, good, baseline="staging"), 422, "missing_baseline")
    assert ok(gate(http, good, baseline="staging", allow_no_baseline=True))["status"] == "pass"
    refused(gate(http, old), 422, "not_comparable")
    refused(gate(http, good, {"metric": "rsme", "max": 1}), 422, "unknown_metric", "rmse")
    refused(gate(http, good, {"metric": "rmse", "maxx": 1}), 422, "invalid_input", "maxx")


def test_of_racing_promotions_only_one_wins(http, bench, old):
    runs = [enter(http, bench, USUAL, version=str(k)) for k in range(4)]

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda run: promote(http, bench, run, expect_current=old), runs))

    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]
    [winner] = [answer.json()["run"] for answer in answers if answer.is_success]
    refused(promote(http, bench, old, expect_current="none"), 409, "alias_moved", winner)
    refused(promote(http, bench, old, alias=old), 422, "invalid_input")
    path = f"/v1/benchmarks/{bench}/aliases/production"
    refused(http.delete(f"/v1/runs/{winner}"), 409, "conflict", "production")
    assert http.delete(path).is_success
    assert http.delete(f"/v1/runs/{winner}").is_success
    refused(http.get(path), 404, "not_found")
    assert [move["run"] for move in ok(http.get(f"{path}/history"))["items"]] == [None, winner, old]


def test_an_alias_follows_its_run_to_a_new_revision(http, bench, old):
    on_first = enter(http, bench, USUAL - 1, version="2")
    publish(http, references(TILES[:8]), bench)
    new = enter(http, bench, USUAL[:8] - 1, version="3")

    verdict = ok(gate(http, new, wait=170))

    rescored = ok(http.get(f"/v1/runs/{verdict['baselines']['production']}"))
    assert (verdict["status"], rescored["rescored_from"]) == ("pass", old)
    assert ok(http.get(f"/v1/benchmarks/{bench}/aliases/production"))["run"] == rescored["id"]
    assert ok(gate(http, on_first))["baselines"] == {"production": old}
    refused(gate(http, new, baseline=old), 422, "not_comparable", "revision")

    # An alias that has no run on this revision is not a missing one.
    assert http.delete(f"/v1/runs/{rescored['id']}").is_success
    refused(gate(http, new, allow_no_baseline=True), 422, "not_comparable")

    # What passed on the old references must be scored on the new ones first.
    refused(promote(http, bench, on_first), 409, "conflict", "tilescore rescore")
    on_second = ok(http.post(f"/v1/runs/{on_first}/rescore?wait=170"))["id"]
    refused(http.delete(f"/v1/runs/{old}"), 409, "conflict", "promoted run")
    ok(promote(http, bench, on_second, expect_current=old))
    assert http.delete(f"/v1/benchmarks/{bench}@1?with_runs=true").is_success
    assert ok(gate(http, new, wait=170))["checks"][0]["regression"] == 0
    again = ok(http.post(f"/v1/runs/{on_second}/rescore?wait=170"))["id"]
    refused(gate(http, again), 422, "not_comparable", "the same predictions")
    assert http.delete(f"/v1/benchmarks/{bench}?with_runs=true").is_success
    assert ok(http.get(f"/v1/benchmarks/{scenes(http, bench)}/aliases"))["items"] == []


def test_a_gate_needs_runs_that_are_scored_with_todays_metrics(service):
    old, caller = direct.submit(service, offset=2), direct.admin(service)
    direct.drain(service)
    alias_service.promote(service, caller, "b", "production", NewPromotion(run=old))
    new = direct.submit(service, offset=1, version="2")

    def outdate(run):
        with service.database.write() as session:
            session.execute(update(Run).where(Run.id == run).values(metric_versions={"rmse": 0}))

    def status():
        return gate_service.gate(service, caller, new, POINT_VALUES, allow_no_baseline=True).status

    with pytest.raises(StillScoring):
        status()
    direct.drain(service)
    assert status() == "pass"
    outdate(old)
    with pytest.raises(NotComparable):
        status()
    outdate(new)
    assert status() == "fail"


def test_a_hidden_benchmark_shows_verdicts_and_values_only(server, http):
    bench = scenes(http, hidden=True)
    ok(promote(http, bench, enter(http, bench, USUAL)))
    with server.http(new_token(http, "submit")["token"]) as owner:
        new = enter(owner, bench, USUAL + WOBBLE * 8, version="2")
        bias = {"metric": "bias", "max": 1}

        ok(gate(http, new, {"metric": "rmse", "worst_tile": True, "max": 1}))
        verdict = ok(gate(owner, new, {"metric": "rmse", "max_regression": "2%"}, bias))
        change = ok(compare(owner, new))["metrics"]
        board = ok(owner.get(f"/v1/benchmarks/{bench}/leaderboard?slice=terrain=plain"))["items"]

        whole = ok(http.get(f"/v1/runs/{new}/gates"))["items"][0]
        assert [check["status"] for check in verdict["checks"]] == ["inconclusive", "fail"]
        assert whole["checks"][0]["worst_tiles"]
        assert ok(owner.get(f"/v1/runs/{new}/gates"))["items"] == [verdict]
        for check in verdict["checks"]:
            assert not any(map(str.isdigit, check["message"]))
            assert {key for key, value in check.items() if value} <= {
                *("rule", "name", "metric", "status", "message", "baseline")
            }
        shown = {key for key, value in change["rmse"].items() if value}
        assert shown == {"best", "unit", "value", "baseline_value", "change", "outcome", "reason"}
        assert (change["rmse"]["outcome"], change["bias"]["value"]) == ("unclear", None)
        assert board[0]["metrics"]["bias"] == {"value": USUAL[10:].mean()}
        assert board[0]["interval"] is None
        for rule in ({"worst_tile": True}, {"slice": {"scene": "s1"}}):
            refused(gate(owner, new, bias | rule), 403, "forbidden")
        refused(compare(owner, new, slice="scene=s1"), 403, "forbidden")
        refused(owner.get(f"/v1/benchmarks/{bench}/leaderboard?slice=scene=s1"), 403, "forbidden")

        ok(gate(owner, new, *[bias] * 198))
        refused(gate(owner, new, bias | {"max": 2}), 429, "quota_exceeded", "200 checks")

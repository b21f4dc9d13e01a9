"""What stands between a run and an alias: its latest gate, and the token's scope."""

import pytest

from tests.service.releases import TILES, USUAL, WOBBLE, enter, gate, promote, scenes
from tests.service.terrain import new_token, ok, open_run, publish, references, refused

LENIENT, STRICT = {"metric": "rmse", "max": 100}, {"metric": "rmse", "max": 0.1}


@pytest.fixture
def bench(http):
    return scenes(http)


def history(http, bench):
    moves = ok(http.get(f"/v1/benchmarks/{bench}/aliases/production/history"))["items"]
    return [(move["run"], move["gate"], move["forced"]) for move in reversed(moves)]


def rescored(http, run, **query):
    return ok(http.post(f"/v1/runs/{run}/rescore", params={"wait": 170, **query}))["id"]


@pytest.mark.parametrize(("change", "status"), [(1, "fail"), (WOBBLE + 0.125, "inconclusive")])
def test_only_force_promotes_past_a_gate_and_the_history_says_so(http, bench, change, status):
    old, new = enter(http, bench, USUAL), enter(http, bench, USUAL + change, version="2")
    ok(promote(http, bench, old))
    verdict = ok(gate(http, new))

    refused(promote(http, bench, new), 409, "gate_not_passed", "--force")
    ok(promote(http, bench, new, force=True))
    ok(promote(http, bench, new))  # A retry moves nothing.
    ok(promote(http, bench, old, force=True))

    assert verdict["status"] == status
    assert history(http, bench) == [
        (old, None, False),
        (new, verdict["id"], True),
        (old, None, False),
    ]


def test_a_repeated_gate_is_the_latest_again(http, bench):
    run = enter(http, bench, USUAL)
    passed, _ = ok(gate(http, run, LENIENT)), ok(gate(http, run, STRICT))
    refused(promote(http, bench, run), 409, "gate_not_passed")

    ok(gate(http, run, LENIENT))
    ok(promote(http, bench, run))
    ok(gate(http, run, STRICT))

    refused(promote(http, bench, run, "staging"), 409, "gate_not_passed")
    assert history(http, bench) == [(run, passed["id"], False)]


@pytest.mark.parametrize("query", [{}, {"encoding": "offset=-1"}])
def test_a_rescoring_inherits_a_failure_and_not_a_pass(http, bench, query):
    run = enter(http, bench, USUAL)
    ok(gate(http, run, STRICT))
    again = rescored(http, run, **query)

    refused(promote(http, bench, again), 409, "gate_not_passed", run, f"Gate {again} first")
    ok(gate(http, run, LENIENT))
    ok(promote(http, bench, again))
    ok(gate(http, again, LENIENT))
    ok(gate(http, run, STRICT))
    ok(promote(http, bench, again, "staging"))

    assert history(http, bench) == [(again, None, False)]


def test_a_forced_alias_follows_revisions_and_spends_no_quota_of_its_promoter(server, http):
    bench = scenes(http, hidden=True)
    with server.http(new_token(http, "release")["token"]) as pipeline:
        run = enter(pipeline, bench, USUAL)
        ok(gate(pipeline, run, STRICT))
        ok(promote(pipeline, bench, run, force=True))
        for _ in range(3):
            open_run(pipeline, bench)

        publish(http, references(TILES[:8]), bench)

        alias = ok(pipeline.get(f"/v1/benchmarks/{bench}/aliases/production"))
        assert (alias["benchmark"], len(history(http, bench))) == (f"{bench}@2", 1)
        open_run(pipeline, bench)


def test_a_release_token_has_only_its_own_runs(server, http, bench):
    theirs = enter(http, bench, USUAL)

    with server.http(new_token(http, "release")["token"]) as pipeline:
        assert ok(pipeline.get("/v1/runs"))["items"] == []
        for response in (
            promote(pipeline, bench, theirs),
            gate(pipeline, theirs, LENIENT),
            pipeline.get(f"/v1/runs/{theirs}"),
        ):
            refused(response, 403, "forbidden", "another token")

"""Lists whose rows come and go while they are read, and repeats after a new revision."""

import base64
import random

import pytest

from tests.service import direct
from tests.service.releases import gate, promote, receiving
from tests.service.terrain import (
    new_token,
    ok,
    open_run,
    predictions,
    publish,
    references,
    refused,
    submit,
    unique,
)
from tilescore.service.paging import Paging
from tilescore.service.runs import predictions as uploading
from tilescore.service.runs import queries
from tilescore.service.runs import service as run_service


def walk(http, path, key, meanwhile, **query):
    """The `key` of each row, read two at a time, with `meanwhile` called on each."""
    seen, query = [], {"limit": 2, **query}
    while True:
        page = ok(http.get(path, params=query))
        for row in page["items"]:
            seen.append(row[key])
            meanwhile(row[key])
        if page["next"] is None:
            return seen
        query["cursor"] = page["next"]


def assert_sees_all(http, path, key, meanwhile, **query):
    whole = [row[key] for row in ok(http.get(path, params=query | {"limit": 10_000}))["items"]]

    assert len(whole) >= 5
    assert walk(http, path, key, meanwhile, **query) == whole


def deleting(http, prefix):
    return lambda name: http.delete(f"{prefix}/{name}").raise_for_status()


def five_versions(http, bench):
    # Rasters that another test also sends could be refused while these are being freed.
    rare = random.Random(bench).random()
    errors = {"1": 2, "2": 1, "3": 2, "4": 3, "5": 2}
    for version, error in errors.items():
        ok(submit(http, bench, predictions(dict.fromkeys("abc", error + rare)), version=version))
    ok(submit(http, bench, predictions({"a": rare}), version="unranked", partial=True))


def test_runs(http, bench):
    for _ in range(10):
        open_run(http, bench)

    assert_sees_all(http, "/v1/runs", "id", deleting(http, "/v1/runs"), benchmark=bench)


def test_benchmarks(http):
    made = {publish(http, references([unique()]))["id"] for _ in range(5)}
    delete = deleting(http, "/v1/benchmarks")

    assert_sees_all(http, "/v1/benchmarks", "id", lambda name: name in made and delete(name))


@pytest.mark.parametrize("path", ["leaderboard", "leaderboard/history"])
def test_leaderboards(http, bench, path):
    five_versions(http, bench)

    assert_sees_all(http, f"/v1/benchmarks/{bench}/{path}", "run", deleting(http, "/v1/runs"))


def test_a_hidden_leaderboard(server, http):
    five_versions(http, bench := publish(http, hidden=True)["name"])

    with server.http(new_token(http, "read")["token"]) as reader:
        path = f"/v1/benchmarks/{bench}/leaderboard"
        assert_sees_all(reader, path, "run", deleting(http, "/v1/runs"))


def test_aliases_and_their_moves(http, bench):
    runs = [ok(submit(http, bench, references(), version=version))["id"] for version in "12"]
    path, turns = f"/v1/benchmarks/{bench}/aliases", iter(runs * 10)
    for alias in "edcba":
        ok(promote(http, bench, runs[0], alias))
        ok(promote(http, bench, next(turns)))

    def move(_):
        ok(promote(http, bench, next(turns)))

    assert_sees_all(http, f"{path}/production/history", "at", move)
    assert_sees_all(http, path, "alias", deleting(http, path))


def test_verdicts_deliveries_and_webhooks(server, http, bench):
    run, limits = ok(submit(http, bench, references()))["id"], iter(range(100))

    def decide(_=None):
        ok(gate(http, run, {"metric": "rmse", "max": next(limits)}))

    with receiving(server) as receiver:
        hook = ok(http.post("/v1/webhooks", json={"url": receiver.url}))["id"]
        for _ in range(5):
            decide()
        assert_sees_all(http, f"/v1/runs/{run}/gates", "id", decide)
        assert_sees_all(http, f"/v1/webhooks/{hook}/deliveries", "id", decide)
        for _ in range(4):
            ok(http.post("/v1/webhooks", json={"url": receiver.url}))
        assert_sees_all(http, "/v1/webhooks", "id", deleting(http, "/v1/webhooks"))


def test_the_worst_tiles_of_a_run_that_is_being_scored(service):
    caller = direct.admin(service)
    run = run_service.open_run(service, caller, direct.new_run(direct.publish(service, "abcde")))

    def add(tiles, error):
        uploading.upload(service, caller, run, direct.stored(service, tiles, "prediction", error))
        direct.drain(service)

    def page(cursor):
        visible = queries.visible(service, caller, run)
        return queries.results(service, caller, visible, Paging.of(cursor, 1), worst="rmse")

    add("ab", 2)
    add("c", float("nan"))
    add("d", 1)
    pages = [page("0")]
    add("e", 3)
    while pages[-1].next:
        pages.append(page(pages[-1].next))

    assert [tile.id for each in pages for tile in each.items] == list("abdc")


@pytest.mark.parametrize(
    "key", [b"", b"[", b"[1]", b'["2020-01-01T00:00:00Z", "\\u0000"]', b"[1e99, 1e99]"]
)
def test_a_made_up_cursor_is_refused(http, bench, key):
    cursor = "k" + base64.urlsafe_b64encode(key).decode().rstrip("=")

    for path in ("runs", "benchmarks", "tokens", f"benchmarks/{bench}/leaderboard"):
        refused(http.get(f"/v1/{path}", params={"cursor": cursor}), 422, "invalid_input", "cursor")


def test_a_repeat_after_a_new_revision_returns_the_first_run(http, bench):
    def both(label):
        http.headers["Idempotency-Key"] = f"{key} whole"
        whole = submit(http, label, references())
        http.headers["Idempotency-Key"] = f"{key} open"
        return whole, http.post("/v1/runs", json={"benchmark": label, "model": "m", "version": "2"})

    key = unique()
    first = [ok(response)["id"] for response in both(bench)]
    publish(http, references("xy"), bench)

    assert [ok(response)["id"] for response in both(bench)] == first
    refused(both(f"{bench}@2")[1], 422, "invalid_input", first[1])
    assert ok(http.get("/v1/runs", params={"benchmark": bench}))["items"] == []

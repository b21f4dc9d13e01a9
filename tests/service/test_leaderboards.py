import numpy as np
import pytest

from tests.service.terrain import (
    SHAPE,
    TILES,
    npy,
    ok,
    open_run,
    predictions,
    publish,
    refused,
    submit,
)


def enter(http, bench, model, offsets, **query):
    files = predictions(dict(zip(TILES, offsets, strict=False)))
    return ok(submit(http, bench, files, model=model, **query))["id"]


def board(http, bench, **query):
    return ok(http.get(f"/v1/benchmarks/{bench}/leaderboard", params=query))


def places(page):
    return [(entry["rank"], entry["model"]) for entry in page["items"]]


def test_any_metric_ranks_in_its_own_direction(http, bench):
    enter(http, bench, "swings", [-8, 8, 0])  # its biases cancel, which must not help it
    enter(http, bench, "low", [-20, -20, -20])
    enter(http, bench, "high", [1, 1, 1])

    for sort in ("rmse", "bias", "delta_1"):
        assert places(board(http, bench, sort=sort)) == [(1, "high"), (2, "swings"), (3, "low")]
    assert board(http, bench)["sort"] == "rmse"
    refused(
        http.get(f"/v1/benchmarks/{bench}/leaderboard?sort=psnr"), 422, "unknown_metric", "rmse"
    )


def test_ranks_use_full_precision_and_ties_share_one(http):
    bench = publish(http, {"a.npy": npy(np.zeros(SHAPE))})["name"]
    for model, error in [("last", 1.000002), ("first", 1.0), ("tied", 1.0)]:
        ok(submit(http, bench, {"a.npy": npy(np.full(SHAPE, error))}, model=model))

    first = board(http, bench, limit=2)

    assert places(first) == [(1, "first"), (1, "tied")]
    assert places(board(http, bench, cursor=first["next"])) == [(3, "last")]


def test_a_versions_row_is_its_latest_ranked_run(http, bench):
    enter(http, bench, "m", [1, 1, 1])
    latest = enter(http, bench, "m", [5, 5, 5])
    enter(http, bench, "m", [0], partial=True)
    enter(http, bench, "m", [0], partial=True, version="2")
    open_run(http, bench, version="3")

    ranked, unranked = board(http, bench)["items"]

    assert (ranked["rank"], ranked["run"], ranked["reason"]) == (1, latest, None)
    assert ranked["metrics"]["rmse"]["value"] == pytest.approx(5)
    assert (unranked["rank"], unranked["version"]) == (None, "2")
    assert "b, c" in unranked["reason"]


def test_a_null_value_is_not_ranked(http):
    bench = publish(http, settings={"metrics": ["rmse", "photo_consistency"]})["name"]
    enter(http, bench, "m", [1, 1, 1])

    [entry] = board(http, bench, sort="photo_consistency")["items"]

    assert entry["rank"] is None
    assert "photo_consistency" in entry["reason"]


def test_rows_can_be_cut_down_to_some_metrics(http, bench):
    ok(submit(http, bench, predictions({"a": 1, "b": 2, "c": 3})))
    path = f"/v1/benchmarks/{bench}/leaderboard"
    [whole] = ok(http.get(path))["items"]

    [cut] = ok(http.get(path, params={"metric": "delta_1"}))["items"]

    assert cut == whole | {"metrics": {n: whole["metrics"][n] for n in ("rmse", "delta_1")}}
    refused(http.get(path, params={"metric": "rmes"}), 422, "unknown_metric", "rmse")

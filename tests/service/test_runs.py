from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.service.terrain import (
    SHAPE,
    TILES,
    form,
    heights,
    npy,
    ok,
    open_run,
    predictions,
    publish,
    references,
    refused,
    submit,
    unique,
    zipped,
)

WAIT = {"wait": 170}


def put(http, run, tile, offset=1.0):
    return http.put(f"{run}/tiles/{tile}", content=npy(heights(tile, offset)))


def finished(http, run, **query):
    ok(http.post(f"{run}/finish", params=query))
    return ok(http.get(run, params=WAIT))


def test_streamed_tiles_are_scored_at_once_and_pooled_at_the_end(http, bench):
    run = open_run(http, bench, metadata={"commit": "abc"})
    ok(put(http, run, "a", 1))

    assert ok(http.get(f"{run}/tiles/a", params=WAIT))["scores"]["rmse"] == pytest.approx(1)
    view = ok(http.get(run))
    assert (view["status"], view["metrics"]) == ("open", {})
    assert view["progress"] == {"total": 3, "missing": 2, "queued": 0, "scored": 1, "failed": 0}
    assert ok(http.get(f"{run}/missing"))["items"] == [{"id": "b"}, {"id": "c"}]
    refused(http.get(f"{run}/tiles/b"), 404, "not_scored")

    ok(http.post(f"{run}/tiles", files=form(predictions({"b": 2, "c": 6}))))
    view = finished(http, run)

    assert (view["status"], view["unranked"], view["coverage"]) == ("done", None, 1)
    assert view["metadata"] == {"commit": "abc"}
    assert view["metric_versions"].keys() == view["metrics"].keys()
    assert view["metrics"]["rmse"] == pytest.approx(
        {"value": 3, "mean": 3, "std": 7**0.5, "median": 2, "min": 1, "max": 6, "n": 3}
    )


def test_an_archive_of_exact_names_is_taken_whole_or_not_at_all(http, bench):
    run, good = open_run(http, bench), {f"prediction/{t}": npy(heights(t, 2)) for t in TILES}

    def send(entries):
        return http.put(f"{run}/tiles", content=zipped(entries))

    refused(send(good | {"prediction/c": npy(np.ones((3, 3)))}), 422, "shape_mismatch", "tile c")
    refused(send({"prediction/a_pred": good["prediction/a"]}), 404, "unknown_tile")
    refused(send({"a.npy": good["prediction/a"]}), 422, "invalid_layout", "LAYER/TILE")
    refused(send({"mask/a": good["prediction/a"]}), 422, "invalid_layout", "mask")
    assert ok(http.get(run))["progress"]["missing"] == 3

    assert ok(send(good)) == {"tiles": 3}
    assert finished(http, run)["metrics"]["rmse"]["value"] == pytest.approx(2)


@pytest.mark.parametrize("packed", [False, True])
def test_a_whole_run_fits_in_one_call(http, bench, packed):
    files = predictions({"a": 1, "b": 2, "c": 3})
    if packed:
        nested = {f"out/{name}": data for name, data in files.items()}
        files = {"all.zip": zipped(nested | {"out/.DS_Store": b"\0", "out/notes.txt": b"hello"})}

    assert ok(submit(http, bench, files))["metrics"]["rmse"]["value"] == pytest.approx(2)


def test_worst_and_best_follow_each_metrics_direction(http, bench):
    run = "/v1/runs/" + ok(submit(http, bench, predictions({"a": 2, "b": -30, "c": 9})))["id"]

    def order(**query):
        return [tile["id"] for tile in ok(http.get(f"{run}/tiles", params=query))["items"]]

    assert order() == ["a", "b", "c"]
    assert order(worst="rmse") == order(worst="bias") == order(worst="delta_1") == ["b", "c", "a"]
    assert order(best="bias", limit=2) == ["a", "c"]
    refused(http.get(f"{run}/tiles?worst=rmsee"), 422, "unknown_metric", "rmse?")
    refused(http.get(f"{run}/tiles?worst=rmse&best=rmse"), 422, "invalid_input")


@pytest.mark.parametrize(("query", "expected"), [({}, "abc"), ({"worst": "rmse"}, "cba")])
def test_pages_join_up(http, bench, query, expected):
    run = ok(submit(http, bench, predictions({"a": 1, "b": 2, "c": 3})))["id"]

    first = ok(http.get(f"/v1/runs/{run}/tiles", params=query | {"limit": 2}))
    second = ok(http.get(f"/v1/runs/{run}/tiles", params=query | {"cursor": first["next"]}))

    assert "".join(tile["id"] for tile in first["items"] + second["items"]) == expected
    assert second["next"] is None
    assert "parts" not in first["items"][0]


def test_bad_uploads_are_explained_and_the_run_stays_usable(http, bench):
    run = open_run(http, bench)

    refused(http.put(f"{run}/tiles/a", content=b"<html>oops</html>"), 422, "not_a_raster", "tile a")
    refused(http.put(f"{run}/tiles/a", content=b""), 422, "not_a_raster", "empty")
    refused(
        http.put(f"{run}/tiles/a", content=npy(np.ones((5, 7)))),
        422,
        "shape_mismatch",
        "5×7",
        "12×16",
    )
    refused(put(http, run, "z"), 404, "unknown_tile", "z", "a, b, c")
    refused(
        http.put(f"{run}/tiles/a", files={"file": npy(heights("a"))}),
        422,
        "invalid_input",
        "curl -T",
    )
    refused(http.post(f"{run}/tiles", content=npy(heights("a"))), 422, "invalid_input", "curl -F")
    refused(http.post(f"{run}/finish"), 409, "missing_tiles", "a, b, c", "partial")

    for tile in TILES:
        ok(put(http, run, tile))
    assert finished(http, run)["unranked"] is None


@pytest.mark.parametrize(
    ("change", "status", "code", "mention"),
    [
        ({"c.npy": b"rubbish"}, 422, "not_a_raster", "c.npy"),
        ({"c.npy": npy(np.ones((3, 3)))}, 422, "shape_mismatch", "tile c"),
        ({"c.npy": npy(heights("c")), "z.npy": npy(heights("z"))}, 422, "invalid_layout", "z"),
        ({"rest.zip": zipped(references("c"))[:-30]}, 422, "invalid_layout", "archive"),
        ({}, 409, "missing_tiles", "c"),
    ],
    ids=["rubbish", "shape", "extra", "truncated", "missing"],
)
def test_a_refused_submission_leaves_no_run(http, bench, change, status, code, mention):
    refused(submit(http, bench, references("ab") | change), status, code, mention)

    assert ok(http.get("/v1/runs", params={"benchmark": bench}))["items"] == []


def test_the_same_bytes_succeed_again_and_other_bytes_conflict(http, bench):
    run = open_run(http, bench)
    for tile in TILES * 2:
        ok(put(http, run, tile))
    refused(put(http, run, "a", 2), 409, "conflict", "tile a")
    view = finished(http, run)

    ok(put(http, run, "a"))
    refused(put(http, run, "a", 2), 409, "conflict", "done")
    assert finished(http, run) == view
    assert view["metrics"]["rmse"]["n"] == 3


def test_a_failed_tile_can_be_replaced(http, bench):
    run = open_run(http, bench)
    ok(http.put(f"{run}/tiles/a", content=npy(np.full(SHAPE, np.nan))))
    assert "no value" in ok(http.get(f"{run}/tiles/a", params=WAIT))["error"]
    assert [tile["id"] for tile in ok(http.get(f"{run}/tiles?failed=true"))["items"]] == ["a"]

    for tile in TILES:
        ok(put(http, run, tile))
    view = finished(http, run)

    assert (view["unranked"], view["progress"]["scored"]) == (None, 3)


def test_a_partial_run_is_done_but_unranked(http, bench):
    run = open_run(http, bench)
    ok(put(http, run, "a"))

    view = finished(http, run, partial=True)

    assert "b, c" in view["unranked"]
    assert view["coverage"] == pytest.approx(1 / 3)
    refused(put(http, run, "b"), 409, "conflict")


def test_end_states_never_change(http, bench):
    cancelled = open_run(http, bench)
    done = "/v1/runs/" + ok(submit(http, bench, references()))["id"]

    assert ok(http.post(f"{cancelled}/cancel"))["status"] == "cancelled"
    assert ok(http.post(f"{cancelled}/cancel")) == ok(http.get(cancelled, params=WAIT))
    refused(put(http, cancelled, "a"), 409, "conflict", "cancelled")
    refused(http.post(f"{cancelled}/finish?partial=true"), 409, "conflict")
    refused(http.post(f"{done}/cancel"), 409, "conflict", "done")


@pytest.mark.parametrize("layer", ["reference", "mask", "ortho", "anything"])
def test_a_run_cannot_supply_the_benchmarks_layers(http, bench, layer):
    response = http.put(f"{open_run(http, bench)}/tiles/a?layer={layer}", content=npy(heights("a")))

    refused(response, 422, "invalid_layout", layer)


def test_references_and_masks_in_a_submission_change_no_score(http, bench):
    files = {}
    for name, data in predictions(dict.fromkeys(TILES, 4)).items():
        files |= {f"prediction/{name}": data, f"reference/{name}": data}
        files[f"mask/{name}"] = npy(np.zeros(SHAPE, bool))

    view = ok(submit(http, bench, {"all.zip": zipped(files)}))

    assert view["metrics"]["rmse"]["value"] == pytest.approx(4)


def test_an_idempotency_key_makes_one_run(http, bench):
    new = {"benchmark": bench, "model": "m", "version": "1"}
    headers = {"Idempotency-Key": unique()}

    with ThreadPoolExecutor(6) as pool:
        runs = pool.map(lambda _: ok(http.post("/v1/runs", json=new, headers=headers)), range(6))

    assert len({run["id"] for run in runs}) == 1
    other = http.post("/v1/runs", json=new | {"version": "2"}, headers=headers)
    refused(other, 422, "invalid_input", "Idempotency-Key")
    revised = {"benchmark": publish(http, references("ab"), bench)["id"]}
    refused(http.post("/v1/runs", json=new | revised, headers=headers), 422, "invalid_input")


def test_a_submission_honours_its_idempotency_key(http, bench):
    http.headers["Idempotency-Key"] = unique()

    assert ok(submit(http, bench, references())) == ok(submit(http, bench, references()))
    refused(submit(http, bench, predictions(dict.fromkeys(TILES, 1))), 422, "invalid_input")


def test_racing_uploads_and_finishes_score_each_tile_once(http):
    tiles = [f"t{index}" for index in range(20)]
    run = open_run(http, publish(http, references(tiles))["id"])
    attempts = [(tile, offset) for tile in tiles for offset in (1, 1, 2)]

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(lambda attempt: put(http, run, *attempt).status_code, attempts))
        views = list(pool.map(lambda _: finished(http, run), range(3)))

    winners = {attempt for attempt, status in zip(attempts, statuses, strict=True) if status == 202}
    assert set(statuses) == {202, 409}
    assert len(winners) == views[0]["metrics"]["rmse"]["n"] == 20
    assert views[0]["metrics"]["rmse"]["value"] == pytest.approx(np.mean([o for _, o in winners]))
    assert views[0] == views[1] == views[2]

"""Nothing of a hidden benchmark's references leaves: not in text, and not by a free yes or no."""

import html
import re
from itertools import product

import numpy as np
import pytest

from tests.service import leaks, servers
from tests.service.leaks import BENCHMARKS, ENCODINGS, FILES, QUERIES, TILES, geotiff, watched
from tests.service.releases import gate, promote, receiving
from tests.service.terrain import (
    PROTOCOL,
    SHAPE,
    form,
    new_token,
    npy,
    ok,
    open_run,
    publish,
    refused,
    submit,
    unique,
    write,
    zipped,
)


@pytest.fixture
def http(embedded):
    with embedded.http() as http:
        yield http


@pytest.fixture
def outsider(embedded, http):
    """Makes the watched client of a new token, which has a quota of its own."""
    clients = []

    def make(scope="submit"):
        clients.append(watched(embedded.http(new_token(http, scope)["token"])))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


def hidden(http, name):
    protocol, reference = BENCHMARKS[name]
    return publish(http, leaks.folder(reference), protocol=protocol, hidden=True)["name"]


def outcomes(caller, bench, encoding):
    """What opening a run, and then sending each of `FILES` as a tile, are answered with."""
    new = {"benchmark": bench, "model": "m", "version": "1", "encoding": encoding}
    if not (opened := caller.post("/v1/runs", json=new)).is_success:
        return opened.json()
    run, answers = f"/v1/runs/{opened.json()['id']}", {}
    for tile, (name, data) in zip(TILES, FILES.items(), strict=True):
        answers[name] = caller.put(f"{run}/tiles/{tile}", content=data).json()
    # Cancelling would free these rasters just as the next run sends them.
    ok(caller.post(f"{run}/finish?partial=true"))
    return answers


@pytest.mark.parametrize("name", BENCHMARKS)
def test_no_upload_is_answered_with_a_secret(http, outsider, name):
    bench = hidden(http, name)

    answers = [outcomes(outsider(), bench, encoding) for encoding in ENCODINGS]

    assert answers[0]["plain"] == {"tiles": 1}
    caller = outsider()
    run = open_run(caller, bench)
    for tile, data in zip(TILES, FILES.values(), strict=True):
        caller.put(f"{run}/tiles", content=zipped({f"prediction/{tile}": data}))
        caller.post(f"{run}/tiles", files=form({f"{tile}.tif": data}))
        caller.put(f"{run}/tiles/{tile}?layer=jabberwok", content=data)
        caller.put(f"{run}/scenes/quixot", content=data)
        submit(caller, bench, {f"{tile}.tif": data}, wait=0)


@pytest.mark.parametrize("protocol", [PROTOCOL, PROTOCOL | {"resample": "bilinear"}, leaks.IMAGE])
def test_references_that_differ_only_in_secret_get_the_same_answers(http, outsider, protocol):
    heights = leaks.heights("a") - 73_000
    twins = [
        geotiff(heights),
        geotiff(np.uint8(heights), west=111_111, crs="EPSG:32633+5773", south_up=True, unit="ft"),
        npy(np.int16(heights)),
    ]
    answers = []

    for reference in twins:
        files = {f"{tile}.tif": reference for tile in TILES}
        bench = publish(http, files, protocol=protocol, hidden=True)["name"]
        answers.append([outcomes(outsider(), bench, encoding) for encoding in ENCODINGS[:2]])

    assert answers[0] == answers[1] == answers[2]


def test_a_submitter_is_told_of_its_own_faults_and_an_admin_of_the_rest(http, outsider):
    caller = outsider()
    run = open_run(caller, hidden(http, "terrain"))

    def put(name):
        return caller.put(f"{run}/tiles/t00", content=FILES[name])

    refused(put("smaller"), 422, "shape_mismatch", "t00", "6×8", "12×16")
    refused(put("five bands"), 422, "shape_mismatch", "5 bands")
    refused(put("no raster"), 422, "not_a_raster")
    refused(caller.put(f"{run}/tiles/t99", content=FILES["plain"]), 404, "unknown_tile", "t00")
    ok(put("elsewhere"))
    assert "a coordinate" in leaks.leaks(ok(http.get(f"{run}/tiles/t00?wait=170"))["error"])


def test_a_hidden_run_waits_for_its_other_layers(http, outsider):
    protocol = PROTOCOL | {"metrics": ["uncertainty"]}
    bench = publish(http, {"a.npy": FILES["plain"]}, protocol=protocol, hidden=True)["name"]
    run = open_run(caller := outsider(), bench)

    for layer, missing in (("prediction", 1), ("log_var", 0)):
        ok(caller.put(f"{run}/tiles/a?layer={layer}", content=FILES["plain"]))
        assert ok(caller.get(run))["progress"]["missing"] == missing


def test_each_try_at_a_hidden_scene_costs_a_run(embedded, http, outsider, tmp_path):
    ground = np.tile(leaks.heights("a"), (3, 2))
    with embedded.client() as client:
        folder = write(tmp_path, {"gale.tif": geotiff(ground)})
        protocol = PROTOCOL | {"resample": "bilinear"}
        bench = client.create_benchmark(unique(), folder, protocol, tile_size=16, hidden=True).name
    caller, fitting = outsider(), geotiff(ground + 2)

    def put(run, data):
        return caller.put(f"{run}/scenes/gale", content=data)

    run = open_run(caller, bench)
    refused(put(run, npy(ground.T)), 422, "shape_mismatch", "36×32")
    assert ok(put(run, fitting)) == ok(put(run, fitting)) == {"tiles": 6}
    refused(
        caller.put(f"{run}/tiles/gale__r00000_c00000", content=fitting), 409, "conflict", "final"
    )
    ok(caller.post(f"{run}/finish"))
    assert ok(caller.get(f"{run}?wait=170"))["metrics"]["rmse"] == {"value": 2}
    refusals = set()
    for name in ("elsewhere", "on Mars", "south up", "elsewhere and finer"):
        run = open_run(caller, bench)
        refused(
            caller.put(f"{run}/scenes/gale?layer=x", content=FILES[name]), 422, "invalid_layout"
        )
        refused(response := put(run, FILES[name]), 422, "invalid_input", "does not fit")
        refusals.add(response.text)
        refused(put(run, fitting), 409, "conflict", "final")
        ok(caller.post(f"{run}/cancel"))

    assert len(refusals) == 1
    new = {"benchmark": bench, "model": "m", "version": "1"}
    refused(caller.post("/v1/runs", json=new), 429, "quota_exceeded")


def browse(caller, paths, names):
    """All that the caller gets from every GET route, and from the pages that those link to."""
    pages = [f"/benchmarks/{names['benchmark']}", f"/runs/{names['run']}"]
    pages += [f"{pages[1]}/{tail}" for tail in ("progress", "tiles/t00", "compare/production")]
    calls = [path.format_map(names) for path, methods in paths.items() if "get" in methods]
    # Lists of all benchmarks also have those of other tests, which are not hidden.
    calls = [path for path in calls if names["benchmark"] in path or names["run"] in path]
    texts, links = [], set()
    for path, query in product(calls + pages, QUERIES):
        response = caller.get(path, params={"baseline": "production", "tag": "scene"} | query)
        texts.append(leaks.transcript(response))
        if not query:
            links |= set(re.findall(r'(?:href|src)="(/(?:v1|runs|benchmarks)/[^"#?]*)', texts[-1]))
    return "\n".join(texts + [leaks.transcript(caller.get(html.unescape(to))) for to in links])


def test_no_result_page_export_or_webhook_holds_a_secret(embedded, http, outsider):
    bench, pipeline = hidden(http, "terrain"), outsider("release")
    ok(http.patch(f"/v1/benchmarks/{bench}", json={"public": True}))
    anyone = watched(embedded.http())
    del anyone.headers["Authorization"]

    def enter(version, error, **replaced):
        # Errors of both signs, so that the distance of `bias` equals no value that is shown.
        ripple = np.resize([4, -4], SHAPE)
        files = {t: npy(leaks.heights(t) + ripple + error * (-1) ** k) for k, t in enumerate(TILES)}
        files = {f"{tile}.npy": data for tile, data in (files | replaced).items()}
        return ok(submit(pipeline, bench, files, version=version))["id"]

    with receiving(embedded) as receiver, anyone:
        ok(http.post("/v1/webhooks", json={"url": receiver.url}))
        old, new = enter("1", 1), enter("2", leaks.DISTANCE)
        failed = enter("3", 1, t01=FILES["elsewhere"], t02=FILES["holes"])
        ok(promote(pipeline, bench, old))
        rules = [{"metric": "bias", "max": 1}, {"metric": "bias", "max_regression": 0}]
        for run in (new, failed):
            ok(
                gate(
                    http, run, *rules, {"metric": "rmse", "max": 1, "slice": {"scene": "quixote1"}}
                )
            )
            assert ok(gate(pipeline, run, *rules))["status"] != "pass"
            assert promote(pipeline, bench, run).status_code == 409
            gate(pipeline, run, rules[0] | {"slice": {"xylophon": "marzipa"}})
        servers.until(lambda: len(receiver.received) == 7)

        paths = ok(http.get("/openapi.json"))["paths"]
        names = {"benchmark": bench, "alias": "production", "tile": "t00", "name": "error"}
        names |= {"webhook": 0}
        for caller in (pipeline, outsider("read"), anyone):
            for run, layer in ((new, "reference"), (failed, "jabberwok")):
                browse(caller, paths, names | {"run": run, "layer": layer})
        for path in ("/", "/v1/runs", "/v1/benchmarks?limit=1"):
            pipeline.get(path).raise_for_status()

    assert not leaks.leaks(str(receiver.received))
    # The search does find what there is to find.
    runs = (names | {"run": run, "layer": "reference"} for run in (new, failed))
    shown = leaks.leaks("\n".join(browse(http, paths, each) for each in runs))
    assert shown.keys() >= leaks.SECRETS.keys() - {"a unit", "a CRS", "a height"}

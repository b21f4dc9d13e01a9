"""Drawing takes bounded memory, gives it back at once, and holds up no other request."""

import gc
import tracemalloc
from threading import Event

import numpy as np
import pytest

from tests.service import direct
from tests.service.asgi import Call, application, asynchronous, until
from tilescore.batches.batch import Batch
from tilescore.batches.tile import Tile
from tilescore.evaluation.maps import TileMaps
from tilescore.evaluation.suite import suite_for
from tilescore.metrics.resolving import resolve
from tilescore.service.http.bulkheads import Bulkhead
from tilescore.web import drawing_threads, warming
from tilescore.web.views.tile import figures


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setattr(warming, "begin", lambda: None)
    with direct.deployment(tmp_path) as service:
        yield service


@pytest.fixture
def runs(service):
    runs = [direct.submit(service, offset=offset, version=str(offset)) for offset in (3, 1)]
    direct.drain(service)
    return runs


@pytest.fixture
def live():
    """Counts the maps and batches that have been made and not freed, with the collector off."""

    def count():
        return sum(type(thing) in (TileMaps, Batch) for thing in gc.get_objects())

    gc.collect()
    gc.disable()
    before = count()
    yield lambda: count() - before
    gc.enable()


def drawn_requests(run, baseline):
    maps = f"GET /v1/runs/{run}/tiles/a/maps"
    pages = [f"GET /runs/{run}/tiles/a", f"GET /runs/{run}/compare/{baseline}"]
    return [f"{maps}/error.png", f"{maps}/rmse.tif", f"{maps}/reference.values", *pages]


def terrain_maps(side, **settings):
    prediction, reference, ortho = np.random.default_rng(0).random((3, 1, side, side), np.float32)
    layers = {"prediction": prediction, "reference": reference, "ortho": np.uint8(255 * ortho)}
    return TileMaps(suite_for(resolve("terrain-affine", settings)), Tile("t", layers, (1.0, 1.0)))


@asynchronous
async def test_no_request_leaves_its_tile_to_the_garbage_collector(service, runs, live):
    app, maps = application(service), f"GET /v1/runs/{runs[0]}/tiles/a/maps"
    refused = {f"{maps}/nothing.png": 404, f"{maps}/error.png?min=1&max=0": 422}
    for line, status in (dict.fromkeys(drawn_requests(*runs), 200) | refused).items():
        assert ((await Call(app, line)).status, live()) == (status, 0), line


def test_nor_does_any_map_of_a_metric(live):
    maps = terrain_maps(
        64, metrics=["rmse", "photo_consistency", {"metric": "mae", "slope": [0, 30]}]
    )
    assert all(maps.get(name).values.shape == (1, 64, 64) for name in maps.names)
    del maps

    assert live() == 0


def test_all_of_a_tiles_figures_take_no_more_memory_than_one_map():
    figures(terrain_maps(64), lambda *_: "", 16)  # Loads the kernels.
    maps = terrain_maps(1024)
    tracemalloc.start()
    try:
        figures(maps, lambda *_: "", 256)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak / 1024**2 < 66  # Bytes a pixel, besides the tile's own 9.


@pytest.mark.parametrize(("large_values", "at_once"), [(10_000, 2), (100, 1)])
@asynchronous
async def test_requests_that_wait_to_be_drawn_hold_no_thread_or_connection(
    service, runs, monkeypatch, large_values, at_once
):
    queued, reading, go_on, draw = [], [], Event(), drawing_threads.draw
    monkeypatch.setattr(drawing_threads, "_DRAWING", Bulkhead("drawing", 2))
    monkeypatch.setattr(drawing_threads, "LARGE_VALUES", large_values)
    monkeypatch.setattr(drawing_threads, "draw", lambda *a: queued.append(a) or draw(*a))
    app = application(
        direct.meddled(service, lambda raster: reading.append(raster) or go_on.wait(60))
    )
    calls = [Call(app, line) for line in 20 * drawn_requests(*runs)]
    await until(lambda: len(queued) == 100 and len(reading) >= at_once)

    assert (await Call(app, f"GET /v1/runs/{runs[0]}")).status == 200
    await until(lambda: service.database.engine.pool.checkedout() == 0)
    assert len(reading) == at_once

    for call in calls[5:]:
        call.leave()
    assert {(await call).status for call in calls[5:]} == {499}
    go_on.set()
    assert {(await call).status for call in calls[:5]} == {200}
    assert len(reading) < 100  # Drawing for all would have read over 400 rasters.

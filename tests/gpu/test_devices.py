"""Everything around the kernels, on a stand-in for a GPU; and the whole, on a real one."""

import numpy as np
import pytest

from benchmarks.workloads import WORKLOADS, disagreements, workload
from tests.gpu import pretend
from tests.plugins.example import tilescore_example
from tests.rasters.files import npy
from tilescore import Array, Metric
from tilescore.backends import devices
from tilescore.datasets.files import TileFiles
from tilescore.errors import NoGpu
from tilescore.evaluation.suite import Suite
from tilescore.evaluation.tiles import score_tiles
from tilescore.metrics import registry
from tilescore.metrics.resolving import resolve
from tilescore.testing import Trial


@pytest.fixture
def stand_in(cuda_packages, monkeypatch):
    pretend.install(monkeypatch)
    return devices.Cuda()


@pytest.fixture
def card():
    try:
        return devices.choose("cuda")
    except NoGpu as error:
        pytest.skip(str(error))


def test_the_workloads_use_every_metric():
    protocols = [workload(name, 0, (1, 1), holes=False)[0] for name in WORKLOADS]

    used = {spec.metric for protocol in protocols for spec in (*protocol.metrics, *protocol.curves)}

    assert used | {"lpips"} == set(registry.BUILT_IN)


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize(("device", "shape"), [("stand_in", (45, 67)), ("card", (201, 333))])
def test_a_gpu_agrees_with_the_cpu(device, shape, name, holes, request):
    gpu = request.getfixturevalue(device)
    protocol, tiles = workload(name, 3, shape, holes=holes)

    expected, found = (list(Suite(protocol, each).score(tiles)) for each in (devices.CPU, gpu))

    assert [record.error for record in expected] == [None] * 3
    assert list(disagreements(expected, found)) == []
    assert (expected[0].device, found[0].device) == ("cpu", "cuda")


@pytest.mark.parametrize("holes", [False, True])
def test_the_host_waits_neither_per_tile_nor_per_metric(stand_in, holes):
    def waits(count, repeats):
        protocol, tiles = workload("terrain", count, (40, 40), holes=holes)
        specs = [spec.model_dump() for spec in protocol.metrics]
        more = [
            spec | {"name": f"{spec['name']}{k}"} for spec in specs[:-2] for k in range(repeats)
        ]
        pretend.events.clear()
        list(Suite(resolve(protocol, {"metrics": specs + more}), stand_in).score(tiles))
        return pretend.events["waits"]

    assert waits(2, 0) == waits(9, 0) == waits(2, 2)


class OnArrays(Metric):
    best = "min"

    def pointwise(self, prediction: Array, reference: Array) -> Array:
        return np.sqrt(np.where(prediction > reference, 2, 1) * abs(prediction - reference))


class OnTheHost(Metric):
    best = "min"
    cpu_only = True

    def pointwise(self, prediction: Array, reference: Array) -> Array:
        return np.asarray(prediction) - np.asarray(reference)


def test_plug_ins_run_unchanged_or_on_the_host(stand_in):
    protocol, tiles = workload("terrain", 2, (20, 20), holes=True)
    protocol = resolve(protocol, {"metrics": [OnArrays, OnTheHost], "rank_by": ""}, imports=True)

    expected, found = (list(Suite(protocol, each).score(tiles)) for each in (devices.CPU, stand_in))

    assert None not in found[0].scores.values()
    assert list(disagreements(expected, found)) == []


def test_a_batch_that_runs_out_of_memory_is_halved_for_good(stand_in, monkeypatch):
    protocol, tiles = workload("depth", 16, (10, 10), holes=False)
    sizes, stack = [], stand_in.stack

    def cramped(layers):
        sizes.append(len(layers))
        if len(layers) > 5:
            raise MemoryError
        return stack(layers)

    monkeypatch.setattr(stand_in, "stack", cramped)

    found = list(Suite(protocol, stand_in).score(tiles))
    sizes.clear()
    list(Suite(protocol, stand_in).score(tiles))

    assert list(disagreements(Suite(protocol).score(tiles), found)) == []
    assert set(sizes) == {4}


def test_tiles_are_decoded_ahead_and_come_back_in_order(stand_in):
    stand_in.batch_values = 40
    sides = [npy(np.full((4, 4), 1.0 + k)) for k in range(9)]
    sides[4] = b"no raster"
    tiles = [
        TileFiles(str(k), {"prediction": npy(np.ones((4, 4))), "reference": side})
        for k, side in enumerate(sides)
    ]

    records = list(score_tiles(Suite(resolve("depth-metric"), stand_in), tiles))

    assert [record.scores.get("mae") for record in records] == [0, 1, 2, 3, None, 5, 6, 7, 8]
    assert "not a raster" in records[4].error


def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_an_error():
    if devices.choose("auto") is not devices.CPU:
        pytest.skip("this machine has a GPU")

    with pytest.raises(NoGpu, match=r"No GPU can be used: .* --device cpu"):
        devices.choose("cuda")


@pytest.mark.parametrize("metric", ["VolumeError", "Brier", "Detail", "BendError"])
def test_a_plug_in_gets_its_inputs_on_the_gpu(stand_in, metric):
    trial = Trial.of(getattr(tilescore_example, metric), (6, 7), 2, {})
    tile = trial.tile(0)
    if "lr" in tile.layers:
        tile.layers["lr"][0, 2, 3] = np.nan

    [record] = Suite(trial.suite.protocol, stand_in).score([tile])

    assert record.error is None
    assert record.scores[metric] == pytest.approx(trial.score(tile))

"""Folders as data sets and models name them, through the client and as plain archives."""

import shutil

import numpy as np
import pytest

from tests.service.servers import PATIENCE
from tests.service.terrain import unique

VALID = np.tri(8)
TILES = ["hall/00_depth", "hall/01_depth", "yard/00_depth"]


def saved(folder, arrays):
    for name, values in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, values)
    return folder


@pytest.fixture
def sides(tmp_path):
    depths = {tile: np.where(VALID, 2.0 + n, 40) for n, tile in enumerate(TILES)}
    masks = {f"{tile}_mask": VALID for tile in TILES}
    outputs = {
        t.replace("depth", "pred"): np.full((8, 8), 3 + 1.5 * n) for n, t in enumerate(TILES)
    }
    return saved(tmp_path / "p", outputs), saved(tmp_path / "r", depths | masks)


def post(http, path, folder):
    with open(shutil.make_archive(folder, "zip", folder.parent, folder.name), "rb") as archive:  # noqa: PTH123
        return http.post(path, files={"files": ("files.zip", archive)})


def test_the_client_pairs_names_and_finds_masks(embedded, sides):
    with embedded.client() as client:
        name = client.create_benchmark(unique(), sides[1], "depth-metric").name
        view = client.submit(sides[0], name, model="m", version=1).wait(PATIENCE)

        assert [tile.id for tile in client.tiles(name)] == [t.replace("/", "__") for t in TILES]
    assert view.metrics["abs_rel"].value == pytest.approx(0.5)


def test_archives_do_too_even_one_tile_at_a_time(embedded, sides, tmp_path):
    with embedded.client() as client, embedded.http() as http:
        draft = http.post("/v1/benchmarks", json={"name": unique(), "protocol": "depth-metric"})
        path = f"/v1/benchmarks/{draft.json()['id']}"
        post(http, f"{path}/tiles", sides[1]).raise_for_status()
        run = client.run(http.post(f"{path}/publish").json()["name"], model="m", version=1)
        for n, file in enumerate(sides[0].rglob("*.npy")):
            batch = saved(tmp_path / f"batch{n}", {file.relative_to(sides[0]): np.load(file)})
            post(http, f"/v1/runs/{run.id}/tiles", batch).raise_for_status()
        run.finish()

        assert run.wait(PATIENCE).metrics["abs_rel"].value == pytest.approx(0.5)


@pytest.mark.parametrize("names", [["b.xyz"], ["b.dat"], ["b", "b.hdr"], ["b.gpkg"]])
def test_a_raster_that_the_server_cannot_read_is_not_left_out(embedded, tmp_path, names):
    folder = saved(tmp_path / "r", {"a": VALID})
    for name in names:
        (folder / name).write_text("0 0 1")
    with embedded.http() as http:
        draft = http.post("/v1/benchmarks", json={"name": unique(), "protocol": "depth-metric"})
        answer = post(http, f"/v1/benchmarks/{draft.json()['id']}/tiles", folder)

    assert f"{names[0]} is in no format that the server reads" in answer.text

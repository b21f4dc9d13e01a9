"""The folder and the server that the manual's examples take for granted."""

import shutil

import numpy as np
import pytest
import rasterio
from scipy.ndimage import gaussian_filter

from tests.docs.manual import PAGES
from tests.service import servers
from tests.service.conftest import embedded  # noqa: F401

TILES = ["gale", *(f"t{k:03}" for k in range(11, 22))]


def terrain(seed, size=48):
    noise = np.random.default_rng(seed).normal(size=(size, size))
    return (500 + 100 * gaussian_filter(noise, 3) + 0.1 * noise).astype(np.float32)


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        return np.save(path, values)
    grid = {"crs": "EPSG:32636", "transform": rasterio.Affine(1, 0, 5e5, 0, -1, 4e6)}
    with rasterio.open(path, "w", "GTiff", *values.shape, 1, dtype=values.dtype, **grid) as file:
        return file.write(values, 1)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for seed, tile in enumerate(TILES):
        heights = terrain(seed)
        save(folder / f"references/reference/{tile}.tif", heights)
        save(folder / f"references/ortho/{tile}.tif", np.gradient(heights)[1])
        save(folder / f"predictions/{tile}.npy", gaussian_filter(heights, 0.7))
        save(folder / f"released/{tile}.npy", gaussian_filter(heights, 1.5))
    rows = (f"{tile},{'plain' if k % 2 else 'crater'}\n" for k, tile in enumerate(TILES))
    (folder / "references/tiles.csv").write_text("id,terrain\n" + "".join(rows))
    save(folder / "hirise/reference/scene.tif", scene := terrain(0, 600))
    save(folder / "prediction.tif", gaussian_filter(scene, 1))
    shutil.make_archive(folder / "predictions", "zip", folder, "predictions")
    (folder / "gate.yaml").write_text(PAGES["gates"].blocks("yaml")[0])
    return folder


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    """The working folder: a copy of the examples' files."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    return tmp_path / "work"


@pytest.fixture
def variables(embedded, folder):  # noqa: F811
    """They lead to the benchmark `mars`, which has a released run and a better one, `RUN`."""
    with embedded.client() as client:
        client.create_benchmark("mars", "references", "terrain-affine")
        released, run = (
            client.submit(name, "mars", model="depthfm", version=name)
            for name in ("released", "predictions")
        )
        for each in (released, run):
            each.wait(servers.PATIENCE)
        for alias in ("production", "v1-anchor"):
            released.promote(alias)
        yield {
            "TILESCORE_URL": embedded.url,
            "TILESCORE_TOKEN": embedded.token,
            "TILESCORE_DATA": str(embedded.folder / "data"),
            "RUN": run.id,
        }
        client.delete_benchmark("mars", with_runs=True)

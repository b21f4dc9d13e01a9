"""Strata from files of polygons, against the pixels that the polygons were drawn around."""

import numpy as np
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from rasterio import Affine

import tilescore
from tests.service.servers import PATIENCE
from tests.service.terrain import unique
from tilescore.errors import GridMismatch, InvalidProtocol

UTM, GRID = "EPSG:32633", Affine(10, 0, 500_000, 0, -10, 5_000_000)
REFERENCE = np.add.outer(np.arange(48.0), np.arange(64.0))
ERROR = np.random.default_rng(0).normal(size=REFERENCE.shape)
BOXES = [("basalt", 0, 0, 30, 40), ("schist", 20, 30, 48, 64), ("basalt", 40, 0, 48, 10)]
BOXES += [(None, 0, 0, 5, 5)]
"""A class, and its top, left, bottom and right in pixels."""
UNITS = np.zeros(REFERENCE.shape, object)
for name, top, left, bottom, right in BOXES[:3]:
    UNITS[top:bottom, left:right] = name


def save_pair(folder, crs=UTM, grid=GRID, rows=1):
    profile = {"height": 48, "width": 64, "count": 1, "dtype": "float64", "crs": crs}
    for name, values in (("p.tif", REFERENCE + ERROR), ("r.tif", REFERENCE)):
        transform = grid if rows == 1 else grid @ Affine(1, 0, 0, 0, -1, 48)
        with rasterio.open(folder / name, "w", transform=transform, **profile) as file:
            file.write(values[::rows], 1)
    return folder / "p.tif", folder / "r.tif"


def save_polygons(path, crs=UTM, boxes=BOXES, drawn_in=UTM, grid=GRID, **options):
    move = pyproj.Transformer.from_crs(drawn_in, crs or drawn_in, always_xy=True).transform
    shapes = [shapely.box(*grid @ (x0, y0), *grid @ (x1, y1)) for _, y0, x0, y1, x1 in boxes]
    wkb = shapely.to_wkb(shapely.transform(shapes, move, interleaved=False))
    names = np.array([box[0] for box in boxes], object)
    pyogrio.raw.write(path, wkb, [names], ["name"], crs=crs, geometry_type="Polygon", **options)
    return path


def save_protocol(folder, file):
    (folder / "protocol.yaml").write_text(
        f"extends: terrain-metric\nmetrics: [rmse]\nstrata: {{unit: {{of: {file}, field: name}}}}"
    )
    return folder / "protocol.yaml"


def assert_by_unit(strata):
    assert list(strata["unit"]) == ["basalt", "schist"]
    for name, result in strata["unit"].items():
        errors = ERROR[name == UNITS]
        assert result.pixels == len(errors)
        assert result.metrics["rmse"].value == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-5)


@pytest.mark.parametrize(
    ("file", "crs", "tile_size", "rows"),
    [
        ("units.gpkg", UTM, None, 1),
        ("units.gpkg", "EPSG:3035", 16, -1),
        ("units.shp", "EPSG:32632", None, -1),
        ("units.geojson", "EPSG:4326", 32, 1),
    ],
)
def test_a_class_has_the_pixels_of_its_polygons_and_the_last_wins(
    tmp_path, file, crs, tile_size, rows
):
    save_polygons(tmp_path / file, crs)
    protocol = save_protocol(tmp_path, file)

    report = tilescore.score(*save_pair(tmp_path, rows=rows), protocol, tile_size=tile_size)

    assert_by_unit(report.strata)


@pytest.mark.parametrize(
    ("crs", "west", "drawn_west", "file_crs"),
    [
        ("EPSG:4326", 200, -160, "EPSG:4326"),
        ("EPSG:4326", -160, 200, "EPSG:4326"),
        ("EPSG:4326", 179.97, 179.97, "EPSG:32660"),
        ("IAU_2015:49900", 200, -160, "IAU_2015:49900"),
    ],
)
def test_longitudes_may_start_anywhere(tmp_path, crs, west, drawn_west, file_crs):
    grid, drawn = (Affine(0.001, 0, x, 0, -0.001, 40) for x in (west, drawn_west))
    save_polygons(tmp_path / "units.gpkg", file_crs, drawn_in=crs, grid=drawn)

    report = tilescore.score(*save_pair(tmp_path, crs, grid), save_protocol(tmp_path, "units.gpkg"))

    assert_by_unit(report.strata)


@pytest.mark.parametrize("tile_size", [None, 32])
def test_a_benchmark_has_them_burnt_in(embedded, tmp_path, tile_size):
    save_polygons(tmp_path / "units.geojson", "EPSG:4326")
    (prediction, reference), protocol = (
        save_pair(tmp_path),
        save_protocol(tmp_path, "units.geojson"),
    )

    with embedded.client() as client, embedded.http() as http:
        made = client.create_benchmark(unique(), reference, protocol, tile_size=tile_size)
        run = client.submit(prediction.replace(reference), made.name, model="m", version=1)
        run.wait(PATIENCE)
        query = {"slice": "unit=schist", "metric": "rmse"}
        board = http.get(f"/v1/benchmarks/{made.name}/leaderboard", params=query).json()

    assert str(tmp_path) not in made.model_dump_json()
    expected = np.sqrt(np.mean(ERROR[UNITS == "schist"] ** 2))
    assert board["items"][0]["metrics"]["rmse"]["value"] == pytest.approx(expected, 1e-5)


def test_a_server_opens_no_file_that_a_protocol_names(embedded, tmp_path):
    strata = {"unit": {"of": str(save_polygons(tmp_path / "units.gpkg")), "field": "name"}}
    new = {"name": unique(), "protocol": "terrain-metric", "settings": {"strata": strata}}

    with embedded.http() as http:
        response = http.post("/v1/benchmarks", json=new)

    assert response.is_client_error
    assert "opens no file" in response.text


MANY = [(str(n), 0, 0, 9, 9) for n in range(257)]


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("saved", "stratum", "error", "cause"),
    [
        ({}, {"field": "nmae"}, InvalidProtocol, "no field nmae.*name"),
        ({}, {"of": "absent.gpkg"}, InvalidProtocol, "no file of polygons"),
        ({}, {"of": __file__}, InvalidProtocol, "cannot be read as polygons"),
        ({}, {"layer": "faults"}, InvalidProtocol, "has the layers units"),
        ({}, {"edges": [0, 1]}, InvalidProtocol, "nothing else"),
        ({"crs": None}, {}, InvalidProtocol, "has no CRS"),
        ({"crs": "EPSG:4326", "drawn_in": "EPSG:4326"}, {}, InvalidProtocol, "not degrees"),
        ({"boxes": MANY}, {}, InvalidProtocol, "257 different values"),
        ({"boxes": BOXES[3:]}, {}, InvalidProtocol, "no polygon with a value"),
        ({"boxes": [("far", 900, 0, 999, 9)]}, {}, GridMismatch, "lies on any tile"),
        ({"crs": "IAU_2015:49910", "drawn_in": "IAU_2015:49910"}, {}, GridMismatch, "converted"),
    ],
)
def test_polygons_that_cannot_be_used_are_refused(tmp_path, saved, stratum, error, cause):
    stratum = {"of": save_polygons(tmp_path / "units.gpkg", **saved), "field": "name", **stratum}

    with pytest.raises(error, match=cause):
        tilescore.score(*save_pair(tmp_path), "terrain-metric", strata={"unit": stratum})


def test_references_need_georeferencing(tmp_path):
    strata = {"unit": {"of": save_polygons(tmp_path / "units.shp"), "field": "name"}}

    with pytest.raises(GridMismatch, match="no georeferencing"):
        tilescore.score(REFERENCE, REFERENCE, "terrain-metric", pixel_size=1, strata=strata)

import pytest

from tilescore.datasets.metadata import TileMetadata
from tilescore.datasets.tiles_csv import read_table
from tilescore.errors import InvalidLayout

CLEAN = (
    "id,scene,pixel_size,sun_azimuth,sun_incidence,terrain\n007,gale,0.5,282.5,57,cratère\nb,,,,,\n"
)
EXPECTED = {
    "007": TileMetadata(
        scene="gale", pixel_size=(0.5, 0.5), sun=(282.5, 57), tags={"terrain": "cratère"}
    ),
    "b": TileMetadata(),
}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("0.5", '"0,5"').replace("282.5", '"282,5"'),
        "Gale tiles,,\n\n" + CLEAN.replace("\n", ",,\n") + ",,,,,\n\n",
        CLEAN.replace("id", "ID").replace("pixel_size", "Pixel size (m)"),
        CLEAN.replace("007", "007.tif").replace("è", "e\u0300").replace("b,,,,,", "b,,NA"),
    ],
)
def test_tables_as_people_save_them(text):
    assert read_table(text.encode()) == EXPECTED


@pytest.mark.parametrize("cell", ["92.6 71", '"[92.6, 71]"', "92.6x71", '"92.6,71.0"', "92.6;71"])
def test_two_pixel_sizes_in_one_cell(cell):
    assert read_table(f"id,pixel_size\na,{cell}".encode())["a"].pixel_size == (92.6, 71)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (b"", "no `id` column"),
        (b"name,scene\na,b", "no `id` column"),
        (b"id,pixelsize\na,1", "Name it pixel_size"),
        (b"id,pixel_size (km)\na,1", "Name it pixel_size"),
        (b"id,Scene ID\na,gale", "Name it scene"),
        (b"id,scene\na,gale\nb,Gale", "line 3: the scene Gale is gale above"),
        (b"id,scene,Scene\na,b,c", "two columns"),
        (b"id\na\na.tif", "line 3: tile a has a row"),
        (b"id,scene\n,gale", "line 2: the id is empty"),
        (b"id,pixel_size\na,0,5", "3 cells under 2"),
        (b"id,pixel_size,\na,1,5", "3 cells under 2"),
        (b'id,pixel_size\na,"30,20"', "more than one way"),
        (b"id;pixel_size\na;1,250", "more than one way"),
        (b'id,pixel_size\na,"1,200.5"', "more than one way"),
        (b"id;pixel_size\na;1 200,5", "more than one way"),
        (b"id,pixel_size\na,0", "above 0"),
        (b"id,pixel_size\na,25 cm", "without a unit"),
        (b"id,sun_azimuth\na,20", "both or neither"),
        (b"id,sun_azimuth,sun_incidence\na,45,282", "0 to 90"),
        (b'id,scene\na,"gale\nb,jezero', "quotation marks"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(data, cause):
    with pytest.raises(InvalidLayout, match=cause):
        read_table(data)


def test_a_scene_is_never_a_mere_tag():
    with pytest.raises(ValueError, match="the field `scene`"):
        TileMetadata(tags={"scene": "gale"})

import pytest
import rasterio.shutil
from hypothesis import given
from hypothesis import strategies as st

from tests.rasters.files import UTM, every_reading, noise, pds3, write, writing
from tilescore.rasters.units import Unit, parse_unit, unit_name

SPELLINGS = {
    1: "m|M|Meters|metre|metres above sea level|m a.s.l.|masl|m (EGM96)|meters_above_geoid|[m]|"
    "m AMSL|Elevation (m)|height in metres|m NAVD88|meter relative to the areoid|1 m",
    1000: "KILOMETER|<KM>|km|kms|Kilometres|1e3 m|km above datum",
    0.3048: "ft|FEET|foot|international feet|International_Foot|feet (NAVD 88)|ft.",
    1200 / 3937: "US survey foot|ftUS|Foot_US|feet (US)|us-ft|U.S. Survey Feet|US_survey_feet|"
    "ft (US)|foot_survey_us|survey feet",
    0.1: "dm|decimeter|Decimetres|0.1 m|0.1m|10 cm",
    0.001: "mm|MILLIMETERS",
    1e-6: "µm|um|microns",
    1.8288: "fathom|Fathoms|fath",
    0.0254: "inch|inches|in",
    0.9144: "yards|yd",
    1852: "nautical miles",
    0.3047972654: "Clarke's foot",
}


@pytest.mark.parametrize("metres", SPELLINGS)
def test_a_length_is_read_in_any_spelling(metres):
    names = SPELLINGS[metres].split("|")

    assert {name: parse_unit(name) for name in names} == dict.fromkeys(names, Unit(metres))


@pytest.mark.parametrize(
    "name", ["m/s", "m s-1", "m2", "m^2", "m-1", "1/m", "ms", "K", "cubits", "degrees", "0 m", "%"]
)
def test_anything_else_is_unknown(name):
    assert parse_unit(name) == Unit(unknown=name)


@pytest.mark.parametrize(
    "name", ["", " ", "N/A", '"N/A"', "UNK", "unknown", "None", "DN", "1", "-"]
)
def test_a_placeholder_declares_nothing(name):
    assert parse_unit(name) == Unit()


@given(st.floats(1e-12, 1e12))
def test_every_length_has_a_name(metres):
    assert parse_unit(unit_name(metres)).metres == metres


def declaring(folder, place, unit):
    path, values = folder / "a.tif", noise(4, 4)
    if place.startswith("PDS3"):
        keywords = {"UNIT": f'"{unit}"'} if place == "PDS3" else {"SCALING_FACTOR": f"2 <{unit}>"}
        return pds3(folder / "a.LBL", values, **keywords)
    if place in ("data units", "z units"):
        write(folder / "a.dat", values, "ENVI")
        with (folder / "a.hdr").open("a") as header:
            header.write(f"{place} = {unit}\n")
        return folder / "a.dat"
    if place == "prj":
        (folder / "a.prj").write_text(f"Projection UTM\nZone 33\nZunits {unit}\nUnits METERS\n")
        return write(folder / "a.asc", values, "AAIGrid", transform=UTM["transform"])
    with writing(path, values, **UTM) as dataset:
        if place == "tag":
            dataset.update_tags(units=unit)
        else:
            dataset.units = [unit]
    if place == "PDS4":
        rasterio.shutil.copy(path, path := folder / "b.xml", place)
    return path


@pytest.mark.parametrize(
    "place", ["band", "tag", "PDS3", "PDS3 scale", "PDS4", "data units", "z units", "prj"]
)
@pytest.mark.parametrize(
    ("unit", "expected"), [("Fathoms", (1.8288, None)), ("cubit", (None, "cubit"))]
)
def test_a_unit_is_found_wherever_it_is_declared_and_survives(tmp_path, place, unit, expected):
    for raster in every_reading(declaring(tmp_path, place, unit)):
        assert (raster.header.metres_per_unit, raster.header.unknown_unit) == expected


def test_bands_in_different_units_have_no_known_unit(tmp_path):
    with writing(tmp_path / "a.tif", noise(2, 4, 4)) as dataset:
        dataset.units = ["m", "ft"]

    for raster in every_reading(tmp_path / "a.tif"):
        assert raster.header.metres_per_unit is None
        assert "ft" in raster.header.unknown_unit


def test_metres_below_sea_level_are_not_heights(tmp_path):
    heights = every_reading(
        write(tmp_path / "b.tif", noise(4, 4), **UTM | {"crs": "EPSG:32633+5714"})
    )

    for raster in every_reading(declaring(tmp_path, "band", "metres below sea level")):
        assert raster.header.metres_per_unit == 1
        assert raster.header.grid.vertical_mismatch(heights[0].header.grid)

"""Nodata in all its forms is a hole, and real pixels near it are not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rasterio import Affine

from tests.rasters.files import every_reading, pds3, plain, write, writing
from tilescore.rasters import Header, read_header


def assert_holes(path, holes, data):
    for raster in every_reading(path):
        assert_array_equal(np.isnan(plain(raster.values))[0, 0], [1] * len(holes) + [0] * len(data))


@pytest.mark.parametrize(
    ("dtype", "keywords", "holes", "data"),
    [
        ("i2", {"NULL": -9999, "INVALID_CONSTANT": -9998}, [-9999, -9998], [0, -9997]),
        ("i2", {"CORE_NULL": -32768, "CORE_HIGH_INSTR_SATURATION": -32765}, [-32765], [-32766]),
        ("i2", {"MISSING_CONSTANT": "16#8001#", "LOW_REPR_SATURATION": 7}, [-32767, 7], [0, 1]),
        ("i2", {"MISSING_CONSTANT": '"N/A"'}, [], [0, 1]),
        ("i2", {"MISSING_CONSTANT": "-9999 <m>"}, [-9999], [0]),
        ("u1", {"VALID_MINIMUM": 0}, [], [0, 1]),
        ("u2", {"NULL": 65535}, [65535], [0, 1]),
        ("u1", {"CORE_NULL": 0, "CORE_HIGH_REPR_SATURATION": 255}, [0, 255], [1, 254]),
        ("f4", {"NULL": "16#C61C3C00#", "INVALID_CONSTANT": -999.9}, [-9999, -999.9], [0, -999]),
        ("f4", {"CORE_NULL": "16#FF7FFFFB#", "VALID_MINIMUM": "16#FF7FFFFA#"}, [-3.4e38], [0]),
        ("i2", {"VALID_MINIMUM": 0, "VALID_MAXIMUM": 9000}, [-1, 9001], [0, 9000]),
        ("i2", {"VALID_MINIMUM": -32752, "SCALING_FACTOR": 0.5}, [-32764], [-32752, 0]),
        ("i2", {"VALID_MINIMUM": -32752, "SCALING_FACTOR": 2, "OFFSET": 9}, [-32753], [-32752]),
        # Limits that are statistics, rounded or scaled.
        ("f4", {"VALID_MINIMUM": -4473.12, "VALID_MAXIMUM": -4438.5}, [0], [-4473.127, -4438.46]),
        ("f4", {"VALID_MINIMUM": -4473, "VALID_MAXIMUM": -4439}, [-9999], [-4473.9, -4438.2]),
        ("i2", {"VALID_MINIMUM": -50, "VALID_MAXIMUM": 90, "SCALING_FACTOR": 0.1}, [], [-504, 904]),
        ("u2", {"VALID_MINIMUM": 120.5, "OFFSET": 120, "SCALING_FACTOR": 0.1}, [], [5, 9000]),
        ("f4", {"VALID_MINIMUM": 1737000.5, "OFFSET": 1737400}, [], [-399.5, 20]),
    ],
)
def test_pds3_special_values(tmp_path, dtype, keywords, holes, data):
    path = pds3(tmp_path / "a.LBL", np.array([holes + data], dtype), **keywords)

    assert_holes(path, holes, data)


def test_a_pds3_label_in_latin_1(tmp_path):
    path = pds3(tmp_path / "a.LBL", np.array([[7, 0]], "i2"), NOTE='"45°"', UNIT="KM", NULL=7)
    path.write_text(path.read_text(), "latin-1")

    assert_holes(path, [7], [0])
    assert read_header(path).metres_per_unit == 1000


def test_pds4_special_constants(tmp_path):
    holes, data = [-9999, -9998, 32767, -5000], [0, -4000]
    path = write(tmp_path / "a.xml", np.array([holes + data], "i2"), "PDS4", nodata=-9999)
    constants = (
        "<invalid_constant>-9998</invalid_constant><valid_minimum>-4000</valid_minimum>"
        "<high_instrument_saturation>0x7FFF</high_instrument_saturation></Special_Constants>"
    )
    path.write_text(path.read_text().replace("</Special_Constants>", constants))

    assert_holes(path, holes, data)


@pytest.mark.parametrize(
    ("dtype", "nodata", "holes", "data"),
    [
        ("f8", -9999.9, [-9999.9, np.float32(-9999.9)], [-9999.89, -9999.901]),
        ("f8", float(np.float32(-9999.9)), [-9999.9, np.float32(-9999.9)], [-9999.89]),
        ("f8", -9999.900391, [np.float32(-9999.9)], [-9999.89]),
        ("f8", 0.1, [np.float32(0.1)], [0.1000001]),
        ("f4", -1234.57, [-1234.5678], [-1234.55]),
        ("f4", -100000, [-99999.99], [-99999]),
        ("f4", 1.17549e-38, [np.finfo("f4").tiny], [0]),
        ("f8", 0, [0], [1e-60]),
        ("f4", -9999, [-9999], [-9999.001]),
        ("i4", -2.14748e9, [-(2**31)], [-2_000_000_000]),
        ("i4", 999999, [999999], [999998]),
        ("u4", 2**32 - 1, [2**32 - 1], [2**32 - 2]),
    ],
)
def test_nodata_that_was_rounded(tmp_path, dtype, nodata, holes, data):
    values = np.array([[float(value) for value in holes + data]]).astype(dtype)

    assert_holes(write(tmp_path / "a.tif", values, nodata=nodata), holes, data)


@pytest.mark.parametrize("driver", ["GTiff", "ENVI"])
@pytest.mark.parametrize(
    ("dtype", "nodata", "scale", "expected"),
    [
        ("i2", 7, 1, 7),
        ("f4", 7, 1, 7),
        ("u1", 0, 1, 0),
        ("i2", 7, 2, None),
        ("f4", np.nan, 1, None),
    ],
)
def test_the_header_keeps_an_unscaled_nodata(tmp_path, driver, dtype, nodata, scale, expected):
    with writing(tmp_path / "a", np.array([[0, 7, 9]], dtype), driver, nodata=nodata) as dataset:
        dataset.scales = [scale]

    assert [raster.header.nodata for raster in every_reading(tmp_path / "a")] == [expected] * 4


def test_a_header_without_the_newer_fields_loads(tmp_path):
    stored = (
        '{"shape":[1,2,2],"dtype":"uint8","format":"GeoTIFF","grid":{"transform":[2,0,5,0,-2,9],'
        '"crs":null},"palette_bands":0,"metres_per_unit":null,"zero_is_hole":false,'
        '"picture":null,"bands":null,"resampled":null}'
    )
    path = write(tmp_path / "a", np.ones((2, 2), "u1"), transform=Affine(2, 0, 5, 0, -2, 9))

    assert Header.model_validate_json(stored) == read_header(path)

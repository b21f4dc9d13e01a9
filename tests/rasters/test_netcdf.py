import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

from tests.rasters.files import every_reading, plain
from tilescore.errors import NotARaster
from tilescore.rasters import read_header

LATITUDES, LONGITUDES = 59.5 + np.arange(3) / 2, 250 + np.arange(4) / 2
CF = {"lat": (LATITUDES, "degrees_north"), "lon": (LONGITUDES, "degrees_east")}


def classic(path, axes, values, **attributes):
    with scipy.io.netcdf_file(path, "w") as file:
        for name, (coordinates, unit) in axes.items():
            file.createDimension(name, len(coordinates))
            axis = file.createVariable(name, "d", (name,))
            axis[:], axis.units = coordinates, unit
        variable = file.createVariable("z", values.dtype, tuple(axes))
        variable[:] = values
        for key, value in attributes.items():
            setattr(variable, key, value)
    return path


def hdf5(path, axes, values, **attributes):
    with h5py.File(path, "w") as file:
        variable = file.create_dataset("z", data=values)
        variable.attrs.update(
            {k: np.bytes_(v) if isinstance(v, str) else v for k, v in attributes.items()}
        )
        for dimension, (name, (coordinates, unit)) in zip(variable.dims, axes.items(), strict=True):
            axis = file.create_dataset(name, data=np.array(coordinates, float))
            axis.attrs["units"] = np.bytes_(unit)
            axis.make_scale(name)
            dimension.attach_scale(axis)
    return path


@pytest.mark.parametrize("save", [classic, hdf5])
@pytest.mark.parametrize(
    "axes",
    [
        CF,
        {"lat": (LATITUDES[::-1], "degree_N"), "lon": (LONGITUDES - 360, "degreesE")},
        {"time": ([0], "days since 2000-01-01"), **CF},
        {"y": CF["lat"], "x": CF["lon"]},
        {"latitude": (LATITUDES, "degrees"), "longitude": (LONGITUDES[::-1], "degrees")},
        {"lon": CF["lon"], "lat": CF["lat"]},
    ],
    ids=["plain", "descending", "time", "units alone", "names alone", "longitude first"],
)
def test_each_value_lies_at_its_latitude_and_longitude(tmp_path, save, axes):
    values = sum(np.meshgrid(*(np.mod(c, 360) ** 2 for c, _ in axes.values()), indexing="ij"))

    for raster in every_reading(save(tmp_path / "a.nc", axes, values)):
        rows, columns = np.indices(raster.header.shape[1:]) + 0.5
        x, y = Affine(*raster.header.grid.transform) @ (columns, rows)
        assert_allclose(raster.values[0], (x % 360) ** 2 + y**2)
        # A degree of WGS 84 at 60° is 111,412 m of latitude and 55,800 m of longitude.
        assert sorted(raster.header.pixel_size) == pytest.approx([27_900, 55_706], rel=1e-4)


def test_other_coordinates_get_no_crs(tmp_path):
    axes = {"y": (LATITUDES, "m"), "x": (LONGITUDES, "m")}

    grid = read_header(classic(tmp_path / "a.nc", axes, np.ones((3, 4)))).grid

    assert not (grid and grid.crs)


@pytest.mark.parametrize("save", [classic, hdf5])
@pytest.mark.parametrize(
    ("attributes", "holes"),
    [
        ({"_FillValue": np.int16(2), "missing_value": np.array([3, 5], "i2")}, [2, 3, 5]),
        ({"valid_range": np.array([2, 10], "i2")}, [0, 1, 11]),
        ({"valid_range": np.array([101, 105], "f4")}, [0, 1, 11]),
        ({"valid_min": np.int16(1)}, [0]),
        ({"valid_max": np.float32(104.5)}, [10, 11]),
    ],
)
def test_packed_values_and_their_holes(tmp_path, save, attributes, holes):
    stored = np.arange(12, dtype="i2").reshape(3, 4)
    path = save(
        tmp_path / "a.nc", CF, stored, units="km", scale_factor=0.5, add_offset=100.0, **attributes
    )

    expected = np.where(np.isin(stored, holes), np.nan, stored / 2 + 100)[::-1]
    for raster in every_reading(path):
        assert_array_equal(plain(raster.values)[0], expected)
        assert raster.header.metres_per_unit == 1000


def test_positive_down_differs_from_positive_up(tmp_path):
    up = read_header(classic(tmp_path / "up.nc", CF, np.ones((3, 4)), positive="up")).grid

    for raster in every_reading(classic(tmp_path / "a.nc", CF, np.ones((3, 4)), positive="down")):
        assert raster.header.grid.vertical_mismatch(up) == ("positive down", "positive up")


@pytest.mark.parametrize("save", [classic, hdf5])
def test_a_truncated_file_is_refused(tmp_path, save):
    path = save(tmp_path / "a.nc", CF, np.ones((3, 4)))
    path.write_bytes(path.read_bytes()[:-20])

    with pytest.raises(NotARaster):
        read_header(path)

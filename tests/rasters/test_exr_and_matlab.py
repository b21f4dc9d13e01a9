import h5py
import numpy as np
import OpenEXR
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from tests.rasters.files import every_reading, noise, plain
from tilescore.errors import NotARaster, TooLarge
from tilescore.rasters import raster as limits
from tilescore.rasters import read_header, read_raster

RGB = noise(3, 20, 30)
CLASSES = {"float64": "double", "float32": "single", "bool": "logical", "complex128": "double"}


def exr(path, channels, **header):
    channels = {name: np.ascontiguousarray(values) for name, values in channels.items()}
    OpenEXR.File({"type": OpenEXR.scanlineimage, **header}, channels).write(str(path))
    return path


def mat5(path, variables):
    scipy.io.savemat(path, variables)
    return path


def mat7(path, variables):
    scipy.io.savemat(path, variables, do_compression=True)
    return path


def mat73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            is_text = isinstance(value, str)
            values = np.atleast_2d(np.array([*map(ord, value)], "u2") if is_text else value)
            matlab_class = "char" if is_text else CLASSES.get(values.dtype.name, values.dtype.name)
            file[name] = values.T.astype("u1") if values.dtype == bool else values.T
            file[name].attrs["MATLAB_class"] = np.bytes_(matlab_class)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(124) + b"\0\2IM")
    return path


def assert_reads(path, expected, dtype):
    for raster in every_reading(path):
        assert_array_equal(plain(raster.values), expected.astype(float), strict=True)
        assert raster.values.dtype == raster.header.dtype == dtype


@pytest.mark.parametrize("name", ["Y", "Z", "R", "A", "depth", "ViewLayer.Depth.Z"])
@pytest.mark.parametrize(
    ("stored", "dtype"), [("f2", "float32"), ("f4", "float32"), ("u4", "uint32")]
)
def test_an_exr_of_one_channel(tmp_path, name, stored, dtype):
    values = RGB[:1].astype(stored)

    assert_reads(exr(tmp_path / "a.exr", {name: values[0]}), values, dtype)


@pytest.mark.parametrize("layer", ["", "Combined."])
def test_exr_colours_are_in_order_and_alpha_is_holes(tmp_path, layer):
    alpha = (RGB[0] > 50).astype("f2")
    channels = {layer + name: band for name, band in zip("RGBA", [*RGB, alpha], strict=True)}

    assert_reads(exr(tmp_path / "a.exr", channels), np.where(alpha, RGB, np.nan), "float32")


def test_an_exrs_data_lies_in_its_display_window(tmp_path):
    windows = {"dataWindow": ((-2, 3), (27, 22)), "displayWindow": ((0, 0), (39, 24))}
    windows = {key: tuple(np.array(corners, "i4")) for key, corners in windows.items()}
    expected = np.full((1, 25, 40), np.nan)
    expected[0, 3:23, :28] = RGB[0, :, 2:]

    assert_reads(exr(tmp_path / "a.exr", {"Z": RGB[0]}, **windows), expected, "float32")


def test_an_exr_of_colour_and_depth_is_refused_with_its_channels(tmp_path):
    with pytest.raises(NotARaster, match=r"B, G, R.* Z"):
        read_header(exr(tmp_path / "a.exr", dict(zip("RGBZ", [*RGB, RGB[0]], strict=True))))


@pytest.mark.parametrize("save", [mat5, mat7, mat73])
@pytest.mark.parametrize(
    ("stored", "expected", "dtype"),
    [
        (RGB[0].astype(float), RGB[:1], "float64"),
        (RGB.transpose(1, 2, 0), RGB, "float32"),
        (RGB[0].astype("u2"), RGB[:1].astype("u2"), "uint16"),
        (RGB[0] > 99, RGB[:1] > 99, "uint8"),
    ],
)
def test_the_one_raster_among_matlabs_variables(tmp_path, save, stored, expected, dtype):
    variables = {"scale": 2.0, "x": np.arange(30.0), "note": "a text", "depth": stored}

    assert_reads(save(tmp_path / "a.mat", variables), expected, dtype)


@pytest.mark.parametrize("save", [mat7, mat73])
@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"depth": RGB[0], "rawDepth": RGB[1]}, "depth.* rawDepth"),
        ({"note": "a text"}, "no numeric.*note"),
        ({"wave": RGB[0].astype(complex) * 1j}, "not real"),
    ],
)
def test_a_matlab_file_without_exactly_one_raster_is_refused(tmp_path, save, variables, cause):
    with pytest.raises(NotARaster, match=cause):
        read_raster(save(tmp_path / "a.mat", variables))


@pytest.mark.parametrize("save", [exr, mat5, mat7, mat73])
def test_refusals_of_uploads_truncation_and_size(tmp_path, monkeypatch, save):
    data = (path := save(tmp_path / "a", {"Z": RGB[0]})).read_bytes()

    with pytest.raises(NotARaster, match="cannot be uploaded as they are"):
        read_header(data)
    for kept in 40, 140, len(data) - 100:
        (tmp_path / "cut").write_bytes(data[:kept])
        with pytest.raises(NotARaster, match="truncated"):
            read_raster(tmp_path / "cut")
    monkeypatch.setattr(limits, "MAX_LOCAL_VALUES", 599)
    with pytest.raises(TooLarge):
        read_header(path)

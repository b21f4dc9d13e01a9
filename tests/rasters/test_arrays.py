import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.rasters.files import noise, npy, npz, plain
from tilescore.errors import NotARaster, TooLarge
from tilescore.rasters import Window, from_array, read_header, read_raster, to_bytes

RGB = noise(3, 20, 30)
TYPES = ["<f2", ">f2", "<f4", ">f4", ">f8", "g", "u1", "i1", ">u2", "<i2", ">i4", "<u8", "?"]


@pytest.mark.parametrize(
    ("given_as", "expected"),
    [
        (RGB[0], RGB[:1]),
        (RGB[:1], RGB[:1]),
        (RGB[0, :, :, None], RGB[:1]),
        (RGB, RGB),
        (RGB[None], RGB),
        (RGB.transpose(1, 2, 0), RGB),
        (np.ascontiguousarray(RGB.transpose(1, 2, 0))[None], RGB),
        (np.asfortranarray(RGB), RGB),
        (noise(100, 32, 32), noise(100, 32, 32)),
        (noise(100, 32, 32).transpose(1, 2, 0), noise(100, 32, 32)),
    ],
)
def test_axes_become_bands_rows_columns(given_as, expected):
    assert_array_equal(from_array(given_as).values, expected, strict=True)
    assert_array_equal(read_raster(npy(given_as)).values, expected, strict=True)
    assert read_header(npy(given_as)).shape == expected.shape


@given(st.sampled_from(TYPES), st.integers(1, 9), st.integers(1, 9))
def test_any_real_type_keeps_its_values_in_a_native_type(dtype, rows, columns):
    values = (noise(rows, columns) // 2).astype(dtype)

    for raster in from_array(values), read_raster(npy(values)), read_raster(npz(a=values)):
        assert_array_equal(raster.values[0], values)
        assert raster.values.dtype == np.dtype(raster.header.dtype)
        assert raster.header.dtype not in ("float16", "float128", "bool")


def test_arrays_and_uploaded_npy_are_not_copied():
    data = npy(RGB)

    assert np.shares_memory(from_array(RGB).values, RGB)
    assert np.shares_memory(read_raster(data).values, np.frombuffer(data, "u1"))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_masked_arrays_keep_their_holes_and_stay_untouched(dtype):
    masked = np.ma.masked_equal(np.array([[1, 2], [3, 4]], dtype), 2)

    values = from_array(masked).values

    assert_array_equal(plain(values), [[[1, np.nan], [3, 4]]])
    assert (values.dtype, masked.data[0, 1]) == (dtype, 2)


def test_tensors_are_detached_moved_and_widened():
    class Tensor:
        def __init__(self, *obstacles):
            self.obstacles = set(obstacles)
            self.dtype = "torch.bfloat16" if "bfloat" in obstacles else "torch.float32"

        def detach(self):
            return Tensor(*self.obstacles - {"grad"})

        def cpu(self):
            return Tensor(*self.obstacles - {"cuda"})

        def float(self):
            return Tensor(*self.obstacles - {"bfloat"})

        def numpy(self):
            assert not self.obstacles
            return RGB

    assert_array_equal(from_array(Tensor("grad", "cuda", "bfloat")).values, RGB)


def test_huge_values_in_npy_are_holes():
    values = np.array([[1, 1e32], [-3.4e38, np.inf]], "f4")

    assert_array_equal(read_raster(npy(values)).values, [[[1, np.nan], [np.nan, np.nan]]])


@pytest.mark.parametrize(
    "array", [np.zeros(5), np.zeros((0, 4)), np.zeros((2, 1, 4, 4)), [[1, 2], [3]], None, 1j * RGB]
)
def test_what_is_not_one_real_raster_is_refused(array):
    with pytest.raises(NotARaster):
        from_array(array)


@pytest.mark.parametrize(("order", "scale"), [("<", b"-1.0"), (">", b"1.000000")])
@pytest.mark.parametrize(("magic", "values"), [(b"Pf", RGB[:1]), (b"PF", RGB), (b"PF", RGB[:, :2])])
def test_pfm_runs_from_the_bottom_up(order, scale, magic, values):
    pixels = values.transpose(1, 2, 0)[::-1].astype(f"{order}f4").tobytes()
    data = b"%s\n%d %d\n%s\n" % (magic, 30, values.shape[1], scale) + pixels

    assert_array_equal(read_raster(data).values, values, strict=True)
    with pytest.raises(NotARaster, match="truncated"):
        read_header(data[:-1])


def test_npz_holds_one_array_or_named_bands(tmp_path):
    (tmp_path / "a.npz").write_bytes(npz(np.savez_compressed, depth=RGB))

    assert_array_equal(read_raster(tmp_path / "a.npz").values, RGB)
    banded = npz(fine=RGB, coarse=RGB[0, :2])
    assert_array_equal(read_raster(banded).bands["coarse"].values[0], RGB[0, :2])
    assert read_header(banded) == read_raster(banded).header
    assert read_header(banded).bands["fine"].shape == RGB.shape


def test_pickles_are_never_loaded():
    with pytest.raises(NotARaster, match="pickled"):
        read_raster(npy(np.array([[{}, {}]]), allow_pickle=True))


@pytest.mark.parametrize(
    ("shape", "error"), [((200_000, 200_000), TooLarge), ((8000, 8000), NotARaster)]
)
def test_a_header_is_not_believed_before_its_bytes_are_there(shape, error):
    file, packed = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"shape": shape, "fortran_order": False, "descr": "<f8"}
    )
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("a.npy", file.getvalue())

    for data in file.getvalue(), packed.getvalue():
        with pytest.raises(error):
            read_raster(data)


def test_arrays_and_npy_never_load_gdal(tmp_path):
    np.save(tmp_path / "a.npy", RGB)
    program = (
        "import pathlib, sys, tilescore.evaluation.offline, tilescore.rasters as rasters;"
        "path = pathlib.Path(sys.argv[1]); rasters.read_raster(rasters.portable(path));"
        "print('rasterio' in sys.modules)"
    )

    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.npy"])

    assert printed.strip() == b"False"


@pytest.mark.parametrize(
    ("shape", "bands_last"),
    [
        ((20, 16), None),
        ((24, 20, 16), True),
        ((3, 20, 16), False),
        ((20, 16, 1), True),
        ((1, 24, 20, 16), False),
        ((1, 150, 40, 30), False),
        ((1, 8, 6, 3), True),
        ((1, 40, 50, 6), True),
        ((1, 32, 32, 13), True),
    ],
)
def test_the_guess_of_the_band_axis_is_recorded(shape, bands_last):
    values = noise(*shape)

    assert from_array(values).header.bands_last == bands_last
    assert read_header(npy(values)).bands_last == bands_last
    assert read_raster(npz(a=values)).header.bands_last == bands_last


@given(
    st.lists(st.sampled_from([1, 3, 5, 18, 24]), min_size=3, max_size=3),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["as guessed", "other layout", "cut"]),
)
def test_an_upload_has_the_layout_that_the_array_had(shape, is_batch, has_holes, change):
    values = noise(*[1] * is_batch, *shape, dtype="uint8")
    raster = from_array(np.ma.masked_less(values, 30) if has_holes else values)
    if change == "other layout":
        raster = raster.other_layout()
    elif change == "cut":
        raster = raster.window(Window(0, 0, *(min(n, 4) for n in raster.header.shape[1:])))

    uploaded = read_raster(to_bytes(raster))

    assert_array_equal(plain(uploaded.values), plain(raster.values), strict=True)
    assert change == "cut" or uploaded.header.bands_last == raster.header.bands_last

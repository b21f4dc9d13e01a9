import numpy as np
import pytest
from PIL import Image

from tests.rasters.files import every_reading, noise
from tilescore.rasters import read_header

PIXELS = noise(16, 24, dtype="uint8")


def saved(path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS).save(path, exif=exif, quality=100, lossless=True)
    return path


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "expected"), [(1, 1), (3, 3), (6, 6), (0, 1), (9, 1)])
def test_orientation_is_recorded_and_not_applied(tmp_path, extension, orientation, expected):
    for raster in every_reading(saved(tmp_path / f"a.{extension}", orientation)):
        assert raster.header.orientation == expected
        np.testing.assert_allclose(raster.values[0], PIXELS.astype(float), atol=2)


def test_a_pngs_exif_may_follow_its_pixels(tmp_path):
    data = saved(tmp_path / "a.png", 8).read_bytes()
    exif, pixels, end = (data.index(name) - 4 for name in (b"eXIf", b"IDAT", b"IEND"))

    moved = data[:exif] + data[pixels:end] + data[exif:pixels] + data[end:]

    assert read_header(moved).orientation == 8

"""Makes raster files for tests."""

import io
import warnings
from contextlib import contextmanager

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning

from tilescore.rasters import SceneFile, Window, portable, read_header, read_raster, to_bytes
from tilescore.rasters.scenes import SceneFiles
from tilescore.rasters.uploads import portable_scene

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000)}


@contextmanager
def writing(path, values, driver="GTiff", **profile):
    """Writes [rows, columns] or [bands, rows, columns], and yields the dataset for more edits."""
    values = values.reshape(-1, *values.shape[-2:])
    size = dict(zip(("count", "height", "width"), values.shape, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(path, "w", driver, dtype=values.dtype, **size, **profile) as dataset:
            dataset.write(values)
            yield dataset


def write(path, values, driver="GTiff", **profile):
    with writing(path, values, driver, **profile):
        return path


def npy(values, **options):
    file = io.BytesIO()
    np.save(file, values, **options)
    return file.getvalue()


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def noise(*shape, dtype="float32", seed=0):
    return (np.random.default_rng(seed).random(shape) * 200 + 1).astype(dtype)


def plain(values):
    """As float64, with NaN for every hole."""
    return np.ma.filled(values.astype(float), np.nan)


def every_reading(path):
    """A file as it is read here, uploaded, uploaded once decoded, and uploaded as a scene."""
    local = read_raster(path)
    assert read_header(path) == local.header
    scene = portable_scene(path, path.with_name("converted-scene.tif"))
    with SceneFiles() as files:
        sealed = files.open(SceneFile(scene, sealed=True))
        whole = sealed.window(Window(0, 0, *sealed.header.shape[1:]))
    return [local, read_raster(portable(path)), read_raster(to_bytes(local)), whole]


def pds3(path, values, **keywords):
    """A detached label beside little-endian values."""
    values.tofile(path.with_suffix(".IMG"))
    sample_type = {"f": "PC_REAL", "i": "LSB_INTEGER", "u": "LSB_UNSIGNED_INTEGER"}
    image = {
        "LINES": len(values),
        "LINE_SAMPLES": len(values[0]),
        "SAMPLE_TYPE": sample_type[values.dtype.kind],
        "SAMPLE_BITS": 8 * values.itemsize,
        **keywords,
    }
    path.write_text(
        f"PDS_VERSION_ID = PDS3\nRECORD_TYPE = FIXED_LENGTH\nRECORD_BYTES = {values[0].nbytes}\n"
        f'^IMAGE = "{path.stem}.IMG"\nOBJECT = IMAGE\n'
        + "".join(f"  {key} = {value}\n" for key, value in image.items())
        + "END_OBJECT = IMAGE\nEND\n"
    )
    return path

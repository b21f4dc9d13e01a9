"""Opens files with GDAL: uploads sealed off from every other file, a user's own with sidecars."""

import multiprocessing
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError, RasterioIOError
from rasterio.io import DatasetReader, MemoryFile

from tilescore.errors import NotARaster
from tilescore.rasters import tiff
from tilescore.rasters.nodata import Declarations
from tilescore.rasters.raster import AnySource, content, damaged, is_sealed

DRIVERS = {"GeoTIFF": "GTiff", "PNG": "PNG", "JPEG": "JPEG"}

# Without these, a truncated PNG, JPEG or raw (PDS, ISIS) file decodes to made-up pixels.
_STRICT = {
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",
    "GDAL_ONE_BIG_READ": "NO",
}
# Both set the same keys, because the main thread's options are every other thread's defaults.
_SEALED = {**_STRICT, "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}
# Sidecars are looked up by name: listing the folder for each of its files would be quadratic.
_LOCAL = {**_STRICT, "GDAL_DISABLE_READDIR_ON_OPEN": "YES", "GDAL_PAM_ENABLED": "YES"}
# A forked process inherits GDAL's pool without its threads, and would wait for them for ever.
_IN_A_CHILD = {"GDAL_NUM_THREADS": "1", "VRT_NUM_THREADS": "1"}

_known_crs: dict[bytes, tuple[str | None, tuple[str, ...]]] = {}


class Dataset(DatasetReader):  # type: ignore[misc]
    """A dataset that parses its CRS only when it is new: that costs more than decoding a tile."""

    crs_key: bytes | None = None
    orientation = 1
    """Of a TIFF."""
    declared: Declarations | None = None
    """Kept here once they are parsed, for the next window."""

    def read_crs(self) -> None:
        """Called by rasterio while opening; `crs_and_units` does the work instead."""

    def crs_and_units(self) -> tuple[str | None, tuple[str, ...]]:
        """The CRS as WKT, and the names of the bands' units, which GDAL may take from it."""
        if self.crs_key and (known := _known_crs.get(self.crs_key)):
            return known
        crs = super().read_crs()
        described = crs.to_wkt() if crs else None, tuple(dict.fromkeys(filter(None, self.units)))
        if self.crs_key:
            if len(_known_crs) >= 256:
                _known_crs.clear()
            _known_crs[self.crs_key] = described
        return described


@contextmanager
def opened(source: AnySource, kind: str | None) -> Iterator[Dataset]:
    """The dataset in a file, for reading within the block."""
    with ExitStack() as stack:
        path_or_bytes = content(source)
        if isinstance(path_or_bytes, bytes):
            name = stack.enter_context(MemoryFile(path_or_bytes, filename="upload")).name
        else:
            name = str(path_or_bytes.absolute())
        with guarded(source, kind, name), open_dataset(source, kind, name) as dataset:
            yield dataset


@contextmanager
def guarded(source: AnySource, kind: str | None, name: str) -> Iterator[None]:
    """Must be around every use of a dataset. GDAL's errors become `NotARaster`."""
    ignore_missing_georeferencing()
    threads = _IN_A_CHILD if multiprocessing.parent_process() else {}
    with rasterio.Env(**(_SEALED if is_sealed(source) else _LOCAL), **threads):
        try:
            yield
        except (RasterioError, CPLE_BaseError, CRSError, UnicodeDecodeError) as error:
            cause = str(error.__cause__ or error).replace(name, Path(name).name)
            raise damaged(kind or "raster", cause) from None


def open_dataset(source: AnySource, kind: str | None, name: str) -> Dataset:
    """A file of format `kind`, or of any that GDAL knows if that is None."""
    crs_key, orientation = tiff.inspect(source) if kind == "GeoTIFF" else (None, 1)
    if crs_key and not is_sealed(source) and _has_crs_sidecar(name):
        crs_key = None
    # A TIFF can name any other file as its overviews.
    pinned = {"driver": DRIVERS[kind], "OVERVIEW_LEVEL": "NONE"} if kind else None
    dataset = Dataset(name, **pinned) if pinned else _any_format(name)
    dataset.crs_key, dataset.orientation = crs_key, orientation
    return dataset


def _has_crs_sidecar(name: str) -> bool:
    stem = os.path.splitext(name)[0]  # noqa: PTH122 - `Path` would take longer than GDAL does
    sidecars = f"{name}.aux.xml", f"{name}.aux", f"{stem}.aux", f"{stem}.tab", f"{stem}.xml"
    return any(os.access(sidecar, os.F_OK) for sidecar in sidecars)


def _any_format(name: str) -> Dataset:
    """Opens a file, or the detached PDS or ISIS label that lies beside it."""
    labels = (Path(name).with_suffix(suffix) for suffix in (".lbl", ".LBL", ".xml"))
    for candidate in (name, *(str(label) for label in labels if label.is_file())):
        try:
            dataset = Dataset(candidate)
        except RasterioIOError:
            continue
        if dataset.driver != "netCDF":
            return dataset
        # GDAL would compare packed values with a range that is in unpacked units.
        dataset.close()
        return Dataset(candidate, driver="netCDF", HONOUR_VALID_RANGE="NO")
    raise NotARaster(
        "This is not a raster in any format that GDAL reads, or its label or data file is "
        "missing. Save it as GeoTIFF, NPY or PNG."
    )


def ignore_missing_georeferencing() -> None:
    """Silences rasterio's warning about bare images, for calls made from this package only."""
    # `catch_warnings` is not thread-safe, and adding a filter again briefly removes it.
    for action, _, category, module, _ in warnings.filters:
        if action == "ignore" and category is NotGeoreferencedWarning and module:
            return
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"tilescore\.")

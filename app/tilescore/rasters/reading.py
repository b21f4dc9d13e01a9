"""Chooses a file's format from its first bytes, never from its name, and reads it."""

import io
import re
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np

from tilescore.errors import NotARaster
from tilescore.rasters import arrays
from tilescore.rasters.raster import (
    AnySource,
    Header,
    Raster,
    Source,
    binary,
    check_size,
    is_sealed,
)

_SIGNATURES = {
    "NPY": re.compile(rb"\x93NUMPY"),
    "GeoTIFF": re.compile(rb"II[*+]\x00|MM\x00[*+]"),
    "PNG": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "JPEG": re.compile(rb"\xff\xd8\xff"),
    "NPZ": re.compile(rb"PK\x03\x04"),
    "PFM": re.compile(rb"P[Ff]\s"),
}
_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_DECODED_WHOLE = {
    "EXR": re.compile(rb"^v/1\x01"),
    "MATLAB": re.compile(rb"^MATLAB \d\.\d MAT-file"),
}
WHOLE_FORMATS = tuple(_DECODED_WHOLE)
"""Those of a user's own files that GDAL does not read, and that cannot be read by windows."""
_LOCAL_ONLY = {
    **_DECODED_WHOLE,
    "netCDF": re.compile(rb"^CDF[\x01\x02\x05]"),
    "HDF5 and netCDF-4": re.compile(rb"^\x89HDF"),
    "PDS": re.compile(rb"PDS_VERSION_ID|ODL_VERSION_ID"),
    "ISIS3": re.compile(rb"IsisCube"),
    "VRT": re.compile(rb"<VRTDataset"),
    "JPEG 2000": re.compile(rb"jP  \r\n|^\xff\x4f\xff\x51"),
}


def read_header(source: Source) -> Header:
    """A file's shape, type and grid. Refuses one that is too large or cut short."""
    kind = file_format(source)
    if kind in arrays.FORMATS:
        return arrays.read_header(source, kind)
    if kind in WHOLE_FORMATS:
        return _reader(kind).read_header(source)
    from tilescore.rasters import datasets

    if kind in _ENDINGS and not _bytes(source, -8).endswith(_ENDINGS[kind]):
        # Cut short, or followed by something else: only decoding tells which.
        return datasets.read_raster(source, kind).header
    return datasets.read_header(source, kind)


def read_raster(source: Source) -> Raster:
    """A file's values, with scale and offset applied and holes marked."""
    kind = file_format(source)
    if kind in arrays.FORMATS:
        return arrays.read_raster(source, kind)
    if kind in WHOLE_FORMATS:
        return _reader(kind).read_raster(source)
    from tilescore.rasters import datasets

    return datasets.read_raster(source, kind)


def portable(path: Path) -> bytes:
    """What to upload for a user's file, so that a server reads what `read_raster(path)` does.

    That is the file itself, unless its format or its sidecars call for a conversion to GeoTIFF.
    """
    kind = file_format(path)
    if kind in arrays.FORMATS:
        check_size(arrays.read_header(path, kind).shape, b"")
        return path.read_bytes()
    if kind in WHOLE_FORMATS:
        check_size(_reader(kind).read_header(path).shape, b"")
        return to_bytes(read_raster(path))
    from tilescore.rasters import datasets, writing

    own = datasets.interpretation(path, kind)
    check_size(own[0].shape, b"")
    if kind and datasets.interpretation(data := path.read_bytes(), kind) == own:
        return data
    return writing.to_geotiff(read_raster(path))


def to_bytes(raster: Raster) -> bytes:
    """What to upload for a decoded raster, keeping its type, its holes and its header."""
    header = raster.header
    file = io.BytesIO()
    if raster.bands:
        if any(np.ma.is_masked(band.values) for band in raster.bands.values()):
            raise NotARaster("Named bands of integers cannot have holes. Give floats, with NaN.")
        bands: dict[str, Any] = {}
        for name, band in raster.bands.items():
            bands[name] = band.values if (array := arrays.to_array(band)) is None else array
        np.savez(file, **bands)
    elif (
        np.ma.is_masked(raster.values)
        or header.grid
        or header.metres_per_unit
        or header.unknown_unit
        or header.nodata is not None
        or header.orientation != 1
        or header.palette_bands
        or header.resampled
        or (array := arrays.to_array(raster)) is None
    ):
        from tilescore.rasters import writing

        return writing.to_geotiff(raster)
    else:
        np.save(file, array)
    return file.getvalue()


def file_format(source: AnySource) -> str | None:
    """One of the upload formats or `WHOLE_FORMATS`, or None for a user's file in any other."""
    head = _bytes(source, 512)
    for kind, signature in _SIGNATURES.items():
        if signature.match(head):
            return kind
    if not head:
        raise NotARaster("The file is empty. Write or copy it again.")
    if head.startswith(b"version https://git-lfs"):
        raise NotARaster("The file is a Git LFS pointer. Fetch its content with `git lfs pull`.")
    if not is_sealed(source):
        return next((k for k, signature in _DECODED_WHOLE.items() if signature.match(head)), None)
    for kind, signature in _LOCAL_ONLY.items():
        if signature.search(head):
            raise NotARaster(
                f"{kind} files cannot be uploaded as they are. Send it with the tilescore "
                "command or the Python client, which convert it, or save it as GeoTIFF."
            )
    raise NotARaster(
        f"This is not a raster: it starts with {head[:16]!r}. "
        f"Send the bytes of one {', '.join(list(_SIGNATURES)[:-1])} or PFM file."
    )


class _Reader(Protocol):
    def read_header(self, path: Any, /) -> Header: ...

    def read_raster(self, path: Any, /) -> Raster: ...


def _reader(kind: str) -> _Reader:
    return cast(_Reader, import_module(f"tilescore.rasters.{kind.lower()}"))


def _bytes(source: AnySource, count: int) -> bytes:
    """The first `count` bytes, or the last if it is negative."""
    if isinstance(source, bytes):
        return source[:count] if count > 0 else source[count:]
    try:
        with binary(source) as file:
            if count < 0:
                file.seek(count, 2)
            return file.read(abs(count))
    except OSError as error:
        raise NotARaster(f"The file cannot be read: {error.strerror}. Check its path.") from None

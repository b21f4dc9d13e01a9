"""The orientation in which a picture asks to be shown."""

import re
import struct
from typing import IO

from tilescore.rasters.gdal import Dataset
from tilescore.rasters.raster import AnySource, binary
from tilescore.rasters.tiff import ORIENTATION_TAG

_TAIL_BYTES = 2**14
_MAX_CHUNKS = 256
_CHUNK = re.compile(rb"(?:eXIf|EXIF....)((?:Exif\0\0)?(?:II\*\0|MM\0\*).*)", re.DOTALL)


def orientation(dataset: Dataset, source: AnySource) -> int:
    """From 1 to 8, as EXIF numbers them. 1 is as stored."""
    value: object = dataset.orientation
    if dataset.driver == "JPEG":
        value = dataset.get_tag_item("EXIF_Orientation")
    elif dataset.driver in ("PNG", "WEBP"):
        with binary(source) as file:
            block = (dataset.driver == "PNG" and _before_pixels(file)) or _after_pixels(file)
        value = block and _parsed(block)
    return int(str(value)) if re.fullmatch("[1-8]", str(value)) else 1


def _before_pixels(png: IO[bytes]) -> bytes | None:
    png.seek(8)
    for _ in range(_MAX_CHUNKS):
        length, name = struct.unpack(">I4s", png.read(8).ljust(8))
        if name == b"IDAT":
            break
        if name == b"eXIf":
            return png.read(min(length, 2**16))
        png.seek(length + 4, 1)
    return None


def _after_pixels(file: IO[bytes]) -> bytes | None:
    """Where WebP and some writers of PNG put it. Stepping through the pixels' chunks is slow."""
    is_png = file.seek(0) == 0 and file.read(4) == b"\x89PNG"
    file.seek(max(file.seek(0, 2) - (_TAIL_BYTES if is_png else 8 * _TAIL_BYTES), 0))
    tail = file.read()
    match = _CHUNK.search(tail) if (b"eXIf" if is_png else b"EXIF") in tail else None
    return match[1] if match else None


def _parsed(block: bytes) -> object:
    from PIL import Image

    exif = Image.Exif()
    try:
        exif.load(block)
        return exif.get(ORIENTATION_TAG)
    except (SyntaxError, ValueError, OSError, struct.error):  # Viewers ignore it too.
        return None

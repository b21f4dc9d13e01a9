"""What GDAL does not tell about a TIFF: whether it is whole, its raw CRS keys, its orientation."""

import re
import struct

import numpy as np

from tilescore.rasters.raster import AnySource, binary, damaged

ORIENTATION_TAG = 274
_BLOCK_TAGS = ((273, 279), (324, 325))  # offsets and byte counts, of strips and of tiles
_CRS_TAGS = (34735, 34736, 34737)
_METADATA_TAG = 42112  # GDAL's own, which can override the CRS and the unit
_WANTED = {*_BLOCK_TAGS[0], *_BLOCK_TAGS[1], *_CRS_TAGS, _METADATA_TAG, ORIENTATION_TAG}
_ITEM_BYTES = {3: 2, 4: 4, 12: 8, 16: 8}
_MAX_DIRECTORIES = 64


def inspect(source: AnySource) -> tuple[bytes | None, int]:
    """Refuses a truncated TIFF.

    Returns bytes that files share only with their CRS and unit, and the orientation.
    """
    with binary(source) as file:
        size = file.seek(0, 2)

        def read(offset: int, count: int) -> bytes:
            if offset + count > size:
                raise damaged("GeoTIFF", f"it has {size:,} of at least {offset + count:,} bytes")
            file.seek(offset)
            return file.read(count)

        head = read(0, 16)
        order = "<" if head[:2] == b"II" else ">"
        big = b"+" in head[2:4]
        pointer = struct.Struct(order + ("Q" if big else "I"))
        counter = struct.Struct(order + ("Q" if big else "H"))
        entry = struct.Struct(order + ("HHQ8s" if big else "HHI4s"))
        (at,) = pointer.unpack_from(head, pointer.size)
        key: bytes | None = None
        orientation = 1
        # Later directories hold the internal mask, which GDAL drops silently when it is cut off.
        for directory in range(_MAX_DIRECTORIES):
            (count,) = counter.unpack(read(at, counter.size))
            table = read(at + counter.size, min(count, 2**16) * entry.size + pointer.size)
            entries = {row[0]: row[1:] for row in entry.iter_unpack(table[: -pointer.size])}
            tags: dict[int, tuple[bytes, int]] = {}
            for tag in _WANTED & entries.keys():
                kind, items, field = entries[tag]
                width = _ITEM_BYTES.get(kind, 1)
                if items * width > pointer.size:
                    field = read(pointer.unpack(field)[0], items * width)
                tags[tag] = field[: items * width], width
            for pair in _BLOCK_TAGS:
                if pair[0] in tags and pair[1] in tags:
                    starts, counts = (
                        np.frombuffer(tags[t][0], f"{order}u{tags[t][1]}") for t in pair
                    )
                    if len(starts) == len(counts) > 0:
                        read(int(np.add(starts, counts, dtype=np.float64).max()), 0)
            if directory == 0:
                metadata, _ = tags.get(_METADATA_TAG, (b"", 1))
                overrides = metadata if re.search(rb"(?i)xml:|unittype", metadata) else None
                key = repr([order, overrides, *(tags.get(tag) for tag in _CRS_TAGS)]).encode()
                if turn := tags.get(ORIENTATION_TAG):
                    orientation = int.from_bytes(turn[0][:8], "little" if order == "<" else "big")
            (at,) = pointer.unpack(table[-pointer.size :])
            if not at:
                break
    return (key if key and len(key) < 2**14 else None), orientation

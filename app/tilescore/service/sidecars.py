"""Refuses files that change how a raster is read offline, since the server never opens one."""

import re

from tilescore.errors import InvalidLayout

_SIDECAR = re.compile(
    r"\.(aux\.xml|aux|msk|tab|wld|tfw|tifw|tiffw|gfw|cgw|pgw|pngw|jgw|jpgw|jpegw)$", re.IGNORECASE
)
_JUNK = re.compile(r"(^|/)(\.[^./]|__MACOSX/)")
_ELEMENT = re.compile(rb"<([A-Za-z]\w*)")
_STATISTICS = frozenset(
    b"""PAMDataset PAMRasterBand Metadata MDI Histograms HistItem HistMin HistMax BucketCount
    IncludeOutOfRange Approximate HistCounts""".split()
)


def refuse_sidecar(name: str, data: bytes) -> None:
    """Raise if the file is a sidecar whose loss could change a score."""
    if _SIDECAR.search(name) and not _JUNK.search(name) and not _only_statistics(data):
        raise InvalidLayout(
            f"{name} is a sidecar, which can hold a raster's nodata, mask, scale or grid, and the "
            "server reads none. Send the files with the tilescore command or the Python client, "
            "which apply it, or fold it into a GeoTIFF with `gdal_translate`."
        )


def _only_statistics(data: bytes) -> bool:
    """QGIS and `gdalinfo -stats` leave such a file beside every raster that they open."""
    plain = data.startswith(b"<PAMDataset>") and b"NODATA_VALUES" not in data.upper()
    return plain and all(element[1] in _STATISTICS for element in _ELEMENT.finditer(data))

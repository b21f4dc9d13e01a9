"""Files in, arrays out. GDAL is loaded only when a file needs it."""

from tilescore.rasters.arrays import from_array
from tilescore.rasters.grid import Grid, Window
from tilescore.rasters.raster import (
    MAX_LOCAL_VALUES,
    MAX_UPLOAD_VALUES,
    Header,
    Raster,
    SceneFile,
    Source,
)
from tilescore.rasters.reading import read_header, read_raster
from tilescore.rasters.uploads import portable, to_bytes

__all__ = [
    "MAX_LOCAL_VALUES",
    "MAX_UPLOAD_VALUES",
    "Grid",
    "Header",
    "Raster",
    "SceneFile",
    "Source",
    "Window",
    "from_array",
    "portable",
    "read_header",
    "read_raster",
    "to_bytes",
]

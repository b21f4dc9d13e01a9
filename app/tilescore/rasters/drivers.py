"""What the installed GDAL has drivers for."""

from functools import cache

from rasterio.drivers import raster_driver_extensions


@cache
def raster_extensions() -> frozenset[str]:
    """The extensions that GDAL's raster drivers claim, in lower case and without a dot."""
    return frozenset(extension.lower() for extension in raster_driver_extensions())

"""Where true north lies on a raster."""

from tilescore.rasters.raster import Header


def true_north(header: Header) -> float:
    """Degrees clockwise from the top of the raster, once `Grid.steps` has turned it north up."""
    return 0.0

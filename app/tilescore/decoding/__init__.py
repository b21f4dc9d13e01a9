"""From a tile's rasters to its layers as arrays: on one grid, and in the protocol's units."""

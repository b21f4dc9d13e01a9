"""A small benchmark with strata, whose errors differ from class to class."""

import numpy as np

from tests.service.terrain import SHAPE, npy

TILES = [f"t{k}" for k in range(6)]
MARKUP = "=1+1 <b>rock"
COVER = np.uint8(np.mgrid[: SHAPE[0], : SHAPE[1]][1] >= 4)
"""Ice in the first four columns, and rock in the other twelve."""
PROTOCOL = {
    "kind": "elevation",
    "pixel_size": 20.0,
    "aggregate": "micro",
    "metrics": ["rmse", "bias", "nmad"],
    "curves": ["error_distribution"],
    "strata": {
        "slope": {"of": "slope", "edges": [0, 10, 25, 90]},
        "cover": {"of": "landcover", "names": {"0": "ice", "1": MARKUP}},
    },
}


def ground(tile):
    return np.float32(np.random.default_rng(list(tile.encode())).integers(0, 50, SHAPE))


def references():
    rows = "".join(f"{tile},{'north' if k < 2 else 'south'}\n" for k, tile in enumerate(TILES))
    files = {"tiles.csv": f"id,side\n{rows}".encode()}
    for tile in TILES:
        files |= {f"reference/{tile}.npy": npy(ground(tile)), f"landcover/{tile}.npy": npy(COVER)}
    return files


def predictions(on_ice=1):
    """Too high by `on_ice` metres on ice, and on the rock of tile k by k + 2."""
    return {
        f"{tile}.npy": npy(ground(tile) + np.float32(np.where(COVER, k + 2, on_ice)))
        for k, tile in enumerate(TILES)
    }

"""Seeded terrain, and a short way to score arrays."""

import numpy as np
from scipy import ndimage

from benchmarks.harness import fractal
from tilescore.batches.tile import Tile
from tilescore.evaluation.suite import suite_for
from tilescore.metrics.resolving import resolve
from tilescore.results import arrow


def terrain(seed=0, shape=(64, 80), beta=3.5):
    """A blurred, noisy prediction, its reference (10 m of spread about 0) and an ortho."""
    rng = np.random.default_rng(seed)
    size = max(64, *shape)
    reference, noise, albedo = (fractal(rng, (size, size), b) for b in (beta, 3, 2))
    prediction = ndimage.gaussian_filter(reference, 1) + 0.1 * noise
    ortho = 100 + 200 * np.gradient(reference, axis=1) + 3 * albedo
    crop = slice(shape[0]), slice(shape[1])
    return 10 * prediction[crop], 10 * reference[crop], ortho[crop]


def holes(seed, shape, share=0.2):
    """True in a few blobs that cover `share` of the tile."""
    size = max(64, *shape)
    blobs = fractal(np.random.default_rng(seed), (size, size), 3)[: shape[0], : shape[1]]
    return blobs < np.quantile(blobs, share)


def tile(tile_id="t", **layers):
    return Tile(tile_id, {name: _layer(own) for name, own in layers.items() if own is not None})


def _layer(given):
    if isinstance(given, dict):
        return {band: _layer(own) for band, own in given.items()}
    array = np.asanyarray(given)
    return array if array.ndim == 3 else array[None]


def suite(protocol="terrain-metric", **settings):
    if isinstance(protocol, str) and protocol.startswith("terrain"):
        settings.setdefault("pixel_size", 1.0)
    return suite_for(resolve(protocol, settings, imports=True))


def table_of(prediction, reference, protocol="terrain-metric", *, layers=None, **settings):
    """One tile's results table."""
    given = tile(prediction=prediction, reference=reference, **(layers or {}))
    return suite(protocol, **settings).score([given])


def scored(*arguments, **settings):
    """One tile's result."""
    [result] = table_of(*arguments, **settings)
    return result


def stored(table):
    """A results table after a trip through storage."""
    return arrow.from_bytes(arrow.to_bytes(table))

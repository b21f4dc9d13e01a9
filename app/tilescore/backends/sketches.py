"""Quantile sketches: a bounded summary of a tile's values, from which pooled quantiles follow.

The sorted values are cut into buckets, each of which keeps its count and its mean. As in DDSketch
(Masson et al. 2019), buckets widen in proportion to their distance from a centre. That centre is
the tile's median, so a large bias costs no accuracy. No bucket holds over a 512th of the values
either, which keeps a second mode sharp. A mean is exact where values are equal, as integers are.
"""

import numpy as np

from tilescore.backends.arrays import Array

_EQUAL_SHARES = 512
_GAPS = 256
_DISTANCES = (2 ** (np.arange(32 * 64) / 64) - 1) / 4
"""Of the buckets' edges from the centre, in units of half the interquartile range: 64 an octave."""


def sketch(values: Array) -> tuple[Array, Array]:
    """The means and the counts of the buckets of float32 values with holes."""
    ordered = np.sort(values, axis=None)
    ordered = ordered[: ordered.searchsorted(np.float32(np.nan))]
    if not (size := len(ordered)):
        return ordered, np.zeros(0, np.int32)
    lower, centre, upper = ordered[[size // 4, size // 2, 3 * size // 4]].tolist()
    spread = (upper - lower) / 2 or float(ordered[-1] - ordered[0]) / 2**16
    edges = (centre + spread * np.concatenate([-_DISTANCES, _DISTANCES])).astype(np.float32)
    shares = np.arange(_EQUAL_SHARES + 1) * size // _EQUAL_SHARES
    # Where values are sparse, one of them can decide a quantile, so the widest gaps are kept too.
    gaps = np.diff(ordered)
    widest = 1 + gaps.argpartition(-_GAPS)[-_GAPS:] if len(gaps) > _GAPS else shares
    cuts = np.unique(np.concatenate([ordered.searchsorted(edges), shares, widest]))
    counts = np.diff(cuts).astype(np.int32)
    return (np.add.reduceat(ordered, cuts[:-1], dtype=float) / counts).astype(np.float32), counts


def quantile(means: Array, counts: Array, share: float) -> float:
    """The quantile of any number of sketches together, interpolated as `numpy.quantile` does."""
    order = means.argsort()
    ranks = counts[order].cumsum(dtype=np.int64)
    position = (ranks[-1] - 1) * share
    below, above = means[
        order[ranks.searchsorted([np.floor(position), np.ceil(position)], "right")]
    ]
    return float(below) + (float(above) - float(below)) * float(position % 1)

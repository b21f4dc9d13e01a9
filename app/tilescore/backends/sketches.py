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
_THINNED_SIZE = 8192
_SORTED_WHOLE = 500_000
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
    position = (int(counts.sum(dtype=np.int64)) - 1) * share
    if len(means) > _SORTED_WHOLE:
        means, counts, position = _around(means, counts, share, position)
    below, above = _at_ranks(means, counts, np.array([np.floor(position), np.ceil(position)]))
    return float(below) + (float(above) - float(below)) * float(position % 1)


def thinned(means: Array, counts: Array) -> tuple[Array, Array]:
    """Many sketches as one of bounded size, by keeping the values at evenly spaced ranks."""
    if len(means) <= _THINNED_SIZE:
        return means, counts
    cuts = np.arange(_THINNED_SIZE + 1) * counts.sum(dtype=np.int64) // _THINNED_SIZE
    return _at_ranks(means, counts, (cuts[:-1] + cuts[1:]) // 2), np.diff(cuts)


def _at_ranks(means: Array, counts: Array, ranks: Array) -> Array:
    order = means.argsort()
    values: Array = means[order[counts[order].cumsum(dtype=np.int64).searchsorted(ranks, "right")]]
    return values


def _around(
    means: Array, counts: Array, share: float, position: float
) -> tuple[Array, Array, float]:
    """The buckets near a rank, as a sample finds them, and the rank among those. Else all."""
    sample = means[::101], counts[::101]
    low, high = (quantile(*sample, min(max(share + step, 0), 1)) for step in (-0.02, 0.02))
    is_below = means < low
    near = np.flatnonzero((means <= high) & ~is_below)
    among = position - int((counts * is_below).sum(dtype=np.int64))
    if 0 <= among <= counts[near].sum(dtype=np.int64) - 1:
        return means[near], counts[near], among
    return means, counts, position

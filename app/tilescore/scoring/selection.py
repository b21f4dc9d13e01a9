"""Percentiles of float32 tiles with holes, and histograms."""

import math
from collections.abc import Sequence

import numpy as np

from tilescore.scoring.arrays import Array, namespace, on_host, per_tile, to_host
from tilescore.scoring.kernel import NAN, f32

_WORTH_SAMPLING = 128 * 128
"""Smaller tiles are sorted sooner than a sample can narrow them down."""


def percentiles(
    values: Array, counts: Array, ranks: Sequence[float], distance_from: Array | None = None
) -> Array:
    """Linearly interpolated percentiles, [ranks, tiles], of each tile's `counts` values.

    With `distance_from`, they are of each value's distance from that tile's number.
    """
    if on_host(values) and values[0].size >= _WORTH_SAMPLING:
        centres = [NAN] * len(values) if distance_from is None else distance_from.astype(f32)
        each = zip(values.reshape(len(values), -1), counts.tolist(), centres, strict=True)
        return np.array([_by_sampling(*tile, ranks) for tile in each]).T
    if distance_from is not None:
        values = abs(values - per_tile(distance_from.astype(f32)))
    return _by_sorting(values, counts, ranks)


def _by_sorting(values: Array, counts: Array, ranks: Sequence[float]) -> Array:
    """All tiles at once. Holes sort last."""
    xp = namespace(values)
    ordered, tiles = xp.sort(values.reshape(len(values), -1), axis=1), xp.arange(len(values))
    positions = xp.stack([xp.maximum(counts - 1, 0) * rank / 100 for rank in ranks])
    below, above = (
        ordered[tiles, end(positions).astype(int)].astype(float) for end in (xp.floor, xp.ceil)
    )
    found: Array = below + (above - below) * (positions % 1)
    return found


def _by_sampling(values: Array, count: float, centre: f32, ranks: Sequence[float]) -> list[float]:
    """One tile's. A sample brackets each, and the few values inside settle it exactly."""
    from tilescore.scoring.loops import keep_between

    if not count:
        return [math.nan] * len(ranks)
    sample = values[:: int(3 * len(values) ** (1 / 3)) | 1]
    sample = sample.copy() if math.isnan(centre) else abs(sample - centre)
    sample.sort()
    size, kept, found = int(sample.searchsorted(NAN)), np.empty_like(values), []
    for rank in ranks:
        position, middle = (count - 1) * rank / 100, int(size * rank / 100)
        lower, upper = math.floor(position), math.ceil(position)
        # Three standard errors; and if the sample has misled, everything.
        for margin in (2 + int(0.03 * math.sqrt(size * rank * (100 - rank))), size + 1):
            low = sample[middle - margin] if middle >= margin else f32(-np.inf)
            high = sample[middle + margin] if middle + margin < size else f32(np.inf)
            below, inside = keep_between(values, centre, low, high, kept)
            if below <= lower and upper < below + inside:
                break
        kept[:inside].partition(upper - below)
        above = kept.item(upper - below)
        beneath = float(kept[: upper - below].max()) if lower < upper else above
        found.append(beneath + (above - beneath) * (position - lower))
    return found


def tally(bins: Array, size: int) -> Array:
    """[tiles, size] on the host: how often each bin occurs."""
    if not on_host(bins):
        xp = namespace(bins)
        apart = bins + per_tile(size * xp.arange(len(bins)))
        return to_host(xp.bincount(apart.ravel(), minlength=len(bins) * size)).reshape(-1, size)
    from tilescore.scoring import loops

    counts = np.zeros((len(bins), size), np.int64)
    loops.tally(bins.reshape(len(bins), -1), counts)
    return counts

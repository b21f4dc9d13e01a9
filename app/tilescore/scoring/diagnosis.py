"""Recognises the usual mistakes in a tile's files. It warns, and repairs nothing.

A healthy tile costs one look at a lattice of a few hundred pixels and at the reference's range.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from tilescore.scoring.arrays import Array, extent
from tilescore.scoring.decoding import Source, data_range, decode_pair
from tilescore.scoring.tile import MISSING_MAGNITUDE, Tile

if TYPE_CHECKING:
    from tilescore.scoring.protocol import Protocol

_GLANCE, _CLOSE_LOOK = 14, 48
"""Points along a side of the lattice."""
_LEAST_POINTS = 64
_FACTORS = (256, 1000)
_FACTOR_TOLERANCE = 1.25
_FILLS = frozenset({-999_999, -99_999, -32_768, -32_767, -9999, -999, 0, 9999, 32_767, 65_535})
_FILL_GAP = 200
"""A fill value lies at least this far from all real ones."""

_MOVES: dict[str, Callable[[Array], Array]] = {
    "flipped top to bottom": lambda values: values[::-1],
    "flipped left to right": lambda values: values[:, ::-1],
    "turned by half a turn": lambda values: values[::-1, ::-1],
    "transposed": lambda values: values.T,
}

UPSIDE_DOWN = (
    "The prediction looks upside down: it is low where the reference is high. "
    "If it is a distance from the camera, or a negative, invert it."
)
LIKE_DISPARITY = (
    "The prediction looks like disparity, the inverse of depth. "
    "Invert it, or use `align: disparity`."
)
LIKE_DEPTH = (
    "The prediction looks like depth, but `align: disparity` expects its inverse. "
    "Invert it, or use `align: affine`."
)


def diagnose(protocol: "Protocol", tile: Tile) -> list[str]:
    """Warnings about a tile whose shapes have been checked. Named bands get none."""
    prediction, reference = tile.layers["prediction"], tile.layers["reference"]
    if isinstance(reference, Mapping) or prediction.shape != reference.shape:
        return []
    with np.errstate(all="ignore"):
        found = [*_undeclared_fill(protocol, tile)]
        if not _looks_healthy(protocol, prediction, reference):
            found += _mistakes(protocol, tile)
    return found


def _looks_healthy(protocol: "Protocol", prediction: Array, reference: Array) -> bool:
    """Whether both sides bend alike and, unless alignment finds a scale, are of like size."""
    lattice = _lattice(reference.shape[1:], _GLANCE)
    sides = np.array([np.asarray(prediction)[0][lattice], np.asarray(reference)[0][lattice]], float)
    bends = _bends(sides)
    together = bends[0] * bends[1]
    same, opposite = np.count_nonzero(together > 0), np.count_nonzero(together < 0)
    if same <= 3 * opposite + 8 or protocol.align == "disparity":
        return False
    if protocol.align in ("affine", "median") or protocol.kind == "mask":
        return True
    if protocol.depth_scale and prediction.dtype.kind != reference.dtype.kind:
        return False
    low, high = (end.reduce(sides, axis=(1, 2)).tolist() for end in (np.fmin, np.fmax))
    span = high[1] - low[1]
    if protocol.kind == "image":
        return bool(abs(low[0] - low[1]) + abs(high[0] - high[1]) < span / 2)
    return bool(span / 8 < high[0] - low[0] < span * 8)


def _mistakes(protocol: "Protocol", tile: Tile) -> Iterator[str]:
    whole = tile.layers["prediction"][0]
    prediction = _points(protocol, whole)
    reference = _points(protocol, tile.layers["reference"][0])
    low, high = protocol.value_range
    valid = (reference > low) & (reference < high) & (reference != protocol.ignore_label)
    if "mask" in tile.layers:
        valid &= abs(_points(None, tile.layers["mask"][0])) >= 0.5
    reference[~valid] = np.nan
    bends = np.sign(_bends(reference))
    agreement = _agreement(prediction, bends)
    if abs(agreement) < 0.25:
        for name, move in _MOVES.items():
            if (other := move(whole)).shape == whole.shape and (
                _agreement(_points(protocol, other), bends) > 0.5
            ):
                yield f"The prediction looks {name}. Check the order of its rows and columns."
                return
    scored = valid & ~np.isnan(prediction)
    predicted, true = prediction[scored], reference[scored]
    if protocol.kind == "mask" or len(true) < _LEAST_POINTS:
        return
    correlation = _correlation(predicted, true)
    if protocol.kind == "depth":
        if protocol.align == "disparity":
            yield from [LIKE_DEPTH] * (correlation > 0.8)
            return
        if _correlation(predicted, 1 / true) > max(0.8, -correlation):
            yield LIKE_DISPARITY
            return
    # A tile that is mostly a wrong tilt correlates as badly, so its bends must be opposite too.
    inverted = correlation < -0.8 and (agreement < -0.25 or protocol.kind == "depth")
    if inverted and protocol.align != "disparity":
        yield UPSIDE_DOWN
    elif protocol.align in ("none", "shift"):
        white = data_range(protocol, tile.layers["reference"].dtype)
        if protocol.kind == "image" and white:
            yield from _outside_range(predicted, true, white)
        elif correlation > 0.8:
            yield from _off_by_a_factor(protocol, predicted, true)


def _outside_range(predicted: Array, true: Array, white: float) -> Iterator[str]:
    low, high = min(0, true.min()) - white / 4, max(white, true.max()) + white / 4
    if np.mean((predicted < low) | (predicted > high)) > 0.02:
        yield (
            f"The prediction has values far outside the data range of {white:g}. "
            "Save it on the reference's scale, with the same number of bits."
        )
    elif 0 < abs(predicted).max() < white / 100 and true.mean() > white / 16:
        yield (
            f"The prediction is nearly black for a data range of {white:g}, as if it were on a "
            "smaller scale such as 0 to 1. Save it on the reference's scale."
        )


def _off_by_a_factor(protocol: "Protocol", predicted: Array, true: Array) -> Iterator[str]:
    # Relative heights can have any ratio of relief by chance, but not that of the means as well.
    ratios = [predicted.std() / true.std()]
    ratios += [predicted.mean() / true.mean()] * (protocol.align == "none")
    for factor in _FACTORS:
        for expected, how in ((factor, "large"), (1 / factor, "small")):
            if all(
                1 / _FACTOR_TOLERANCE < ratio / expected < _FACTOR_TOLERANCE for ratio in ratios
            ):
                scale = ", and `depth_scale`, which applies to integers only"
                yield (
                    f"The prediction looks {factor} times too {how}. "
                    f"Check the units of both sides{scale * (protocol.kind == 'depth')}."
                )


def _undeclared_fill(protocol: "Protocol", tile: Tile) -> Iterator[str]:
    stored = np.asarray(tile.layers["reference"])
    if protocol.kind == "mask" or (protocol.kind == "image" and stored.dtype.kind == "u"):
        return
    ends = {end.item() for end in extent(stored[None])[:2]}
    # Elsewhere 0 is black or already missing, and in an image the largest integer is white.
    suspects = [
        fill
        for fill in sorted(ends & _FILLS)
        if protocol.kind == "elevation" or (fill < 0 if protocol.kind == "image" else fill > 0)
    ]
    valid = decode_pair(Source(protocol, [tile])).reference if suspects else stored
    for fill in suspects:
        filled = valid == fill
        near = abs(valid - fill) < _FILL_GAP
        count = np.count_nonzero(filled)
        # A tile that is 0 throughout may well be sea.
        if 0 < count == np.count_nonzero(near) and (fill or (abs(valid) > 0).any()):
            yield (
                f"The reference holds {fill:.0f} in {count:,} pixels and nothing near it, which "
                "looks like an undeclared nodata value. It was scored as data: declare it in the "
                "file, or add a mask."
            )


def _lattice(size: tuple[int, ...], points: int) -> tuple[slice, slice]:
    down, across = (max(length // points, 1) for length in size)
    return slice(down // 2, None, down), slice(across // 2, None, across)


def _points(protocol: "Protocol | None", band: Array) -> Array:
    """A close lattice of a band as floats with holes; of a side, given the protocol, decoded."""
    values: Array = np.ma.filled(band[_lattice(band.shape, _CLOSE_LOOK)].astype(float), np.nan)
    if protocol and protocol.depth_scale and band.dtype.kind != "f":
        values = np.where(values == 0, np.nan, values / protocol.depth_scale)
    values[abs(values) >= MISSING_MAGNITUDE] = np.nan
    return values


def _bends(values: Array) -> Array:
    """Second differences along a diagonal, which no tilt, datum or positive scale turns over."""
    rises = values[..., 1:, 1:] - values[..., :-1, :-1]
    bends: Array = rises[..., 1:, 1:] - rises[..., :-1, :-1]
    return bends


def _agreement(values: Array, bends: Array) -> float:
    """From −1 to 1, how often `values` bend as given; 0 where chance could explain it."""
    together = _bends(values) * bends
    same, opposite = np.count_nonzero(together > 0), np.count_nonzero(together < 0)
    beyond_chance = abs(same - opposite) > 6 * math.sqrt(same + opposite)
    return float((same - opposite) / (same + opposite)) if beyond_chance else 0.0


def _correlation(first: Array, second: Array) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))

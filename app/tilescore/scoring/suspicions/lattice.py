"""A tile's two sides on a lattice of points, and whether they are related beyond chance."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from tilescore.scoring import alignment
from tilescore.scoring.arrays import Array
from tilescore.scoring.decoding import data_range, luma
from tilescore.scoring.tile import MISSING_MAGNITUDE, Tile

if TYPE_CHECKING:
    from tilescore.scoring.protocol import Protocol

COARSE, FINE, DENSE = 24, 48, 128
"""Points along a side: for every tile, for one that looks wrong, and for a sparse reference."""
LEAST_POINTS = 24
SIGNIFICANT = 6.5
"""Standard errors beyond chance. It is this high because unrelated terrain has heavy tails."""


@dataclass(frozen=True)
class Sample:
    """Both sides at the same points, as floats. The reference is NaN wherever it is not valid."""

    prediction_bands: Array
    reference_bands: Array
    """[bands, rows, columns], as they were decoded."""
    prediction: Array
    reference: Array
    """[rows, columns]: the mean of an image's bands, a mask's classes, or the values themselves,
    with a reference depth in the space of the prediction."""

    @classmethod
    def of(cls, protocol: "Protocol", tile: Tile, points: int) -> "Sample":
        """About `points` along each side."""
        predicted, true = tile.layers["prediction"], tile.layers["reference"]
        lattice = _axis(true.shape[1], points), _axis(true.shape[2], points)
        prediction = at_points(predicted, lattice)
        reference = valid_reference(protocol, tile, lattice)
        if protocol.kind == "mask":
            sides = _classes(protocol, prediction, predicted.dtype), _classes(protocol, reference)
            return cls(prediction, reference, *sides)
        if len(prediction) != len(reference):
            white = data_range(protocol, true.dtype)
            prediction, reference = (
                luma(side[0], side[1], side[2], white)[None] if len(side) == 3 else side
                for side in (prediction, reference)
            )
        if len(reference) > 1:
            return cls(prediction, reference, prediction.sum(0), reference.sum(0))
        target = alignment.in_space(protocol.fit_space, reference[0])
        return cls(prediction, reference, prediction[0], target)

    @classmethod
    def glance(cls, protocol: "Protocol", tile: Tile) -> "Sample":
        """As few points as will show whether a closer look is needed."""
        for points in (COARSE, FINE, DENSE):
            sample = cls.of(protocol, tile, points)
            if np.count_nonzero(sample.reference == sample.reference) >= 2 * LEAST_POINTS:
                break
        return sample

    @classmethod
    def close(cls, protocol: "Protocol", tile: Tile) -> "Sample":
        """With enough valid points to test a hypothesis, even if the reference is a laser scan."""
        sample = cls.of(protocol, tile, FINE)
        is_sparse = np.isnan(sample.reference).mean() > 0.6
        return cls.of(protocol, tile, DENSE) if is_sparse else sample

    def pairs(self) -> tuple[Array, Array]:
        """The prediction and the reference at the points where both have a value."""
        scored = ~np.isnan(self.prediction + self.reference)
        return self.prediction[scored], self.reference[scored]


@lru_cache(maxsize=256)
def _axis(length: int, points: int) -> slice:
    """Evenly spaced and symmetric, so that flipping the sample is sampling the flipped raster."""
    step = length // points | 1
    intervals = (length - 1) // step
    intervals -= (length - 1 - step * intervals) % 2
    start = (length - 1 - step * intervals) // 2
    return slice(start, length - start, step)


def at_points(layer: Array, lattice: tuple[slice, slice]) -> Array:
    """A layer's values on a lattice, as new floats with NaN at the holes."""
    values: Array = layer[:, lattice[0], lattice[1]].astype(float)
    if type(values) is not np.ndarray:
        values = np.ma.filled(values, np.nan)
    if layer.dtype.kind == "f":
        values[abs(values) >= MISSING_MAGNITUDE] = np.nan
    return values


def valid_reference(protocol: "Protocol", tile: Tile, lattice: tuple[slice, slice]) -> Array:
    """The reference on a lattice, with NaN at each point that is not scored."""
    layer = tile.layers["reference"]
    values = at_points(layer, lattice)
    if protocol.kind == "depth":
        low, high = protocol.value_range
        values[(values <= low) | (values >= high)] = np.nan
    if protocol.ignore_label is not None:
        values[values == protocol.ignore_label] = np.nan
    if (mask := tile.layers.get("mask")) is not None:
        values[:, ~(abs(at_points(mask, lattice)) >= 0.5).all(axis=0)] = np.nan
    if protocol.is_cropped and (window := protocol.window(*layer.shape[1:])):
        for axis, (points, kept) in enumerate(zip(lattice, window, strict=True), 1):
            places = np.arange(layer.shape[axis])[points]
            values.swapaxes(0, axis)[(places < kept.start) | (places >= kept.stop)] = np.nan
    return values


def _classes(
    protocol: "Protocol", bands: Array, stored: np.dtype[np.generic] | None = None
) -> Array:
    """Of a yes/no map with several bands, the first. `stored` is a prediction's type."""
    first: Array = bands[0]
    if protocol.labels == "classes":
        return first if len(bands) == 1 else bands.argmax(axis=0) + 0 * first
    is_soft = stored is not None and stored.kind == "f"
    yes: Array = (first >= protocol.threshold if is_soft else abs(first) >= 0.5) + 0 * first
    return yes


def correlation(first: Array, second: Array) -> float:
    """Pearson's, over the points where both have a value; 0 if either is constant there."""
    both = ~np.isnan(first + second)
    if np.count_nonzero(both) < LEAST_POINTS:
        return 0.0
    first, second = first[both], second[both]
    first, second = first - first.mean(), second - second.mean()
    return _cosine(first, second)


def significance(prediction: Array, reference: Array, of_classes: bool = False) -> float:
    """By how many standard errors the sides' detail is more alike than unrelated rasters' would be.

    Neither a tilt, a datum nor a positive scale changes it. Of classes, only the outlines count,
    and so their numbers do not.
    """
    holes = 0 * prediction + 0 * reference
    describe = _outlines if of_classes else _details
    scales = zip(describe(prediction + holes), describe(reference + holes), strict=True)
    return max((_standard_errors(*pair) for pair in scales), default=0.0)


def detrended(values: Array) -> Array:
    """What is left of values once their least-squares plane is taken away."""
    valid, terms = ~np.isnan(values), np.array([np.ones(values.shape), *np.indices(values.shape)])
    plane = np.linalg.lstsq(terms[:, valid].T, values[valid], rcond=None)[0]
    residuals: Array = values - np.tensordot(plane, terms, 1)
    return residuals


def _details(values: Array) -> list[Array]:
    """What a plane leaves, and the curvature at two scales, tempered so that no spike decides."""
    valid = ~np.isnan(values)
    if np.count_nonzero(valid) < LEAST_POINTS:
        return []
    details = [detrended(values)]
    for step in (1, 3):
        if min(values.shape) > 4 * step:
            inner, before, after = slice(step, -step), slice(None, -2 * step), slice(2 * step, None)
            around = values[before, inner] + values[after, inner]
            around += values[inner, before] + values[inner, after]
            details.append(around - 4 * values[inner, inner])
    # A plane leaves only rounding errors, which two planes may well share.
    rounding = 1e-6 * np.abs(values[valid]).max()
    return [np.sign(detail) * np.sqrt(abs(detail)) * (abs(detail) > rounding) for detail in details]


def _outlines(labels: Array) -> list[Array]:
    """Where the label differs from the one below or the one to the right, at two scales."""
    return [
        np.sign(
            abs(labels[step:, :-step] - labels[:-step, :-step])
            + abs(labels[:-step, step:] - labels[:-step, :-step])
        )
        for step in (1, 3)
        if min(labels.shape) > 4 * step
    ]


def _standard_errors(first: Array, second: Array) -> float:
    """Fisher's z of the correlation, for the number of points that are in effect independent."""
    valid = ~np.isnan(first)
    if np.count_nonzero(valid) < LEAST_POINTS:
        return 0.0
    first, second = (np.where(valid, side - side[valid].mean(), 0) for side in (first, second))
    if (cosine := _cosine(first.ravel(), second.ravel())) <= 0:
        return 0.0
    # Smoothness lowers that number, as Bartlett showed, and so does detail in only a few places.
    lagged = np.fft.irfft2(abs(np.fft.rfft2([first, second, valid])) ** 2, first.shape)
    variance = (lagged[0] * lagged[1] / lagged[2].clip(1)).sum() / lagged[:2, 0, 0].prod()
    independent = min(
        1 / max(variance, 1 / valid.sum()),
        *(np.square(side).sum() ** 2 / np.square(side * side).sum() for side in (first, second)),
    )
    return math.atanh(min(cosine, 1 - 1e-9)) * math.sqrt(max(independent - 3, 0))


def _cosine(first: Array, second: Array) -> float:
    norms = math.sqrt((first @ first) * (second @ second))
    return float(first @ second) / norms if norms else 0.0

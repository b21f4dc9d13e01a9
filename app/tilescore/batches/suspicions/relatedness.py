"""Whether a prediction shows the same thing as its reference, beyond what chance explains."""

import math

import numpy as np

from tilescore.backends.arrays import Array
from tilescore.batches.suspicions.lattice import LEAST_POINTS, compare

SIGNIFICANT = 6.5
"""Standard errors beyond chance. It is this high because unrelated terrain has heavy tails."""


def significance(prediction: Array, reference: Array, of_classes: bool = False) -> float:
    """By how many standard errors the sides' detail is more alike than unrelated rasters' would be.

    Neither a tilt, a datum nor a positive scale changes it. Of classes the outlines count too,
    whatever their numbers.
    """
    holes = 0 * prediction + 0 * reference
    described = (
        _details(side) + (_outlines(side) if of_classes else [])
        for side in (prediction + holes, reference + holes)
    )
    scales = zip(*described, strict=True)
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
    if (cosine := compare(first, second).correlation) <= 0:
        return 0.0
    # Smoothness lowers that number, as Bartlett showed, and so does detail in only a few places.
    lagged = np.fft.irfft2(abs(np.fft.rfft2([first, second, valid])) ** 2, first.shape)
    variance = (lagged[0] * lagged[1] / lagged[2].clip(1)).sum() / lagged[:2, 0, 0].prod()
    independent = min(
        1 / max(variance, 1 / valid.sum()),
        *(np.square(side).sum() ** 2 / np.square(side * side).sum() for side in (first, second)),
    )
    return math.atanh(min(cosine, 1 - 1e-9)) * math.sqrt(max(independent - 3, 0))

"""Metrics in a package of their own."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from tilescore import Array, Batch, Curve, Kernel, Metric, NativeSize, PassMean, Probabilities


class WithinTolerance(Metric):
    """Share of pixels whose error is at most `tolerance` metres."""

    best = "max"
    tolerance: PositiveFloat = 1.0

    def pointwise(self, prediction: Array, reference: Array) -> Array:
        return abs(prediction - reference) <= self.tolerance


class SummitError(Metric):
    """The error in the height of the highest point."""

    best = 0
    unit = "m"

    def calculate_score(self, prediction: Array, reference: Array) -> Array:
        if prediction.max() > 30_000:
            raise ValueError("no mountain is that high")
        return prediction.max((1, 2, 3)) - reference.max((1, 2, 3))


class VolumeError(Metric):
    """The volume between the two surfaces, for each pixel."""

    best = "min"
    unit = "m³"

    def pointwise(
        self, prediction: Array, reference: Array, pixel_size: tuple[float, float]
    ) -> Array:
        return abs(prediction - reference) * pixel_size[0] * pixel_size[1]


class RelativeError(Metric):
    """The error as a share of the range from black to white."""

    best = "min"
    kinds = ("image",)

    def pointwise(self, prediction: Array, reference: Array, data_range: float) -> Array:
        return abs(prediction - reference) / data_range


class Brier(Metric):
    """The squared distance from the probabilities to the true class."""

    best = "min"

    def pointwise(self, prediction: Probabilities, reference: Array) -> Array:
        is_true = reference == np.arange(prediction.shape[1], like=prediction)[:, None, None]
        return ((prediction - is_true) ** 2).sum(1, keepdims=True)


class Detail(Metric):
    """How far the prediction strays from its low-resolution input."""

    best = "min"

    def pointwise(self, prediction: Array, lr: NativeSize) -> Array:
        factor = prediction.shape[2] // lr.shape[2]
        return abs(prediction - lr.repeat(factor, 2).repeat(factor, 3))


class LeastError(Metric):
    """The smallest error anywhere."""

    best = "min"
    reductions = "min"

    def calculate_score(self, prediction: Array, reference: Array, mask: Array) -> Array:
        return np.where(mask, abs(prediction - reference), np.inf).min((1, 2, 3))


class Exceedance(Curve):
    """The share of pixels whose error is over each limit."""

    units: ClassVar = {"limit": "m", "share": ""}
    limits: tuple[float, ...] = (1.0, 3.0)

    def calculate_score(self, prediction: Array, reference: Array, mask: Array) -> dict:
        error = abs(prediction - reference)
        over = [(mask & (error > limit)).sum((1, 2, 3)) for limit in self.limits]
        return {"over": np.stack(over, axis=1), "count": mask.sum((1, 2, 3))}

    def columns(self, over, count):
        return {"limit": self.limits, "share": over / count}


@Kernel
def _bends(y, x, error, spacing) -> tuple[np.float32]:
    return (abs(error[y, x] - 2 * error[y, x + 1] + error[y, x + 2]) / spacing**2,)


class BendError(PassMean):
    """The error in the curvature along rows."""

    best = "min"
    needs_pixel_size = True
    halo = 1

    def over(self, batch: Batch):
        tiles, bands, rows, columns = batch.shape
        return _bends((tiles, bands, rows, max(columns - 2, 0)), batch.error, batch.pixel_size[1])

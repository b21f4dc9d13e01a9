"""Class maps. Tiles pool into one confusion matrix, of which only the margins are needed."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from tilescore.scoring.arrays import Array, extremes, per_tile
from tilescore.scoring.batch import Batch, shared
from tilescore.scoring.kernel import NAN, ONE, TWO, ZERO, Kernel, Pass, f32, i32, u32, where_valid
from tilescore.scoring.metric import Combination, Parts, Undefined
from tilescore.scoring.metrics.base import PassMean
from tilescore.scoring.metrics.binary import (
    NO_PROBABILITIES,
    MaskMetric,
    surprise,
)
from tilescore.scoring.selection import tally


@Kernel
def _bins(y: int, x: int, prediction: Array, reference: Array) -> tuple[u32, u32]:
    """A pixel's bin on each side: two for each class, misses then hits.

    Bins 0 and 1 take holes, and predictions of the ignored label.
    """
    predicted, true = prediction[y, x], reference[y, x]
    scored, hit = predicted == predicted, ONE if predicted == true else ZERO
    predicted, true = TWO * (predicted + ONE) + hit, TWO * (true + ONE) + hit
    return u32(i32(predicted if scored else ZERO)), u32(i32(true if scored else ZERO))


@shared
def _margins(batch: Batch) -> Parts:
    """Per tile, the classes on either side, with their hits and their pixels on each side."""
    sides = _bins(batch.shape, batch.prediction, batch.reference).maps()
    size = max(int(side.max()) for side in sides) // 2 + 1
    found = []
    for predicted, true in zip(*(tally(side, 2 * size) for side in sides), strict=True):
        hits, predicted, true = true[3::2], predicted[2::2] + true[3::2], true[2::2] + true[3::2]
        labels = np.flatnonzero(predicted + true)
        found.append([labels, hits[labels], predicted[labels], true[labels]])
    return dict(zip(("labels", "hits", "predicted", "true"), zip(*found, strict=True), strict=True))


class ClassMean(MaskMetric):
    """The mean of a score over the classes that either side has."""

    best = "max"
    labels = "classes"
    aggregations = ("micro", "macro")
    reductions: ClassVar[Mapping[str, Combination]] = dict.fromkeys(
        ("labels", "hits", "predicted", "true"), "cat"
    )

    @abstractmethod
    def of_class(self, hits: Array, predicted: Array, true: Array) -> Array:
        """The formula, from each class's pixels: on both sides, and on each."""

    def calculate_score(self, batch: Batch) -> Parts:
        return _margins(batch)

    def per_class(self, labels: Array, **counts: Array) -> dict[str, float]:
        """Each class's score, by label."""
        totals = {name: np.bincount(labels.astype(int), own) for name, own in counts.items()}
        present = np.flatnonzero(totals["predicted"] + totals["true"])
        scores = self.of_class(**{name: total[present] for name, total in totals.items()})
        return dict(zip(map(str, present.tolist()), scores.tolist(), strict=True))

    def finalize(self, **parts: Array) -> float:
        scores = self.per_class(**parts)
        return sum(scores.values()) / len(scores)


class Miou(ClassMean):
    """Mean intersection over union of the classes on either side. A rare class weighs as any."""

    def of_class(self, hits: Array, predicted: Array, true: Array) -> Array:
        return hits / (predicted + true - hits)  # type: ignore[no-any-return]


class MeanF1(ClassMean):
    """Mean F1, or Dice, of the classes on either side. A rare class weighs as any."""

    def of_class(self, hits: Array, predicted: Array, true: Array) -> Array:
        return 2 * hits / (predicted + true)  # type: ignore[no-any-return]


class ClassIou(Miou):
    """Intersection over union of one class, to rank or gate by. It is blind to the others."""

    label: NonNegativeInt = 1

    def per_class(self, labels: Array, **counts: Array) -> dict[str, float]:
        own = labels == self.label
        if not counts["true"][own].sum():
            raise Undefined(f"the reference has no pixel of class {self.label}")
        return super().per_class(labels[own], **{name: c[own] for name, c in counts.items()})


@Kernel
def _agreement(y: int, x: int, error: Array) -> tuple[f32]:
    return (where_valid(ONE if error[y, x] == 0 else ZERO, error[y, x]),)


class PixelAccuracy(PassMean, MaskMetric):
    """Share of pixels with the right class. It is nearly blind to rare classes."""

    best = "max"
    labels = "classes"
    aggregations = ("micro", "macro")

    def over(self, batch: Batch) -> Pass:
        return _agreement(batch.shape, batch.error)


@Kernel
def _surprises(y: int, x: int, likelihood: Array) -> tuple[f32]:
    return (surprise(likelihood[y, x]),)


class CrossEntropy(PassMean, MaskMetric):
    """Mean −ln of the probability given to the true class. Confident mistakes weigh most."""

    best = "min"
    unit = "nat"
    labels = "classes"
    aggregations = ("micro", "macro")
    all_or_none = NO_PROBABILITIES
    when_empty = NO_PROBABILITIES

    def over(self, batch: Batch) -> Pass:
        if batch.tiles[0].layers["prediction"].shape[0] == 1:
            raise Undefined(NO_PROBABILITIES)
        xp, bands = batch.xp, batch.layer("prediction").values
        holes = ZERO * batch.error
        given = xp.take_along_axis(bands, xp.fmax(batch.reference, ZERO).astype(np.intp), axis=1)
        # Dividing by the sum stops a model from giving every class a probability of 1.
        share = xp.nan_to_num(given / bands.sum(axis=1, keepdims=True)).astype(f32)
        # Negative values are logits, whose entropy this would get wrong.
        logits = extremes(bands.min(axis=1, keepdims=True) + holes)[0] < 0
        holes = xp.where(per_tile(logits), NAN, holes)
        return _surprises(batch.shape, share + holes)

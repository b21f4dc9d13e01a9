"""Class maps. Tiles pool into one confusion matrix, of which only the margins are needed."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeInt

from tilescore.backends.arrays import Array, extent, per_tile
from tilescore.backends.kernel import (
    NAN,
    ONE,
    ZERO,
    Kernel,
    Number,
    Pass,
    f32,
    i32,
    u32,
    where_valid,
)
from tilescore.backends.selection import tally
from tilescore.batches.batch import Batch, shared
from tilescore.errors import Undefined
from tilescore.metrics.base import Combination, Parts
from tilescore.metrics.builtin.base import PassMean
from tilescore.metrics.builtin.binary import NO_PROBABILITIES, MaskMetric, surprise


@cache
def _pairings(whole: Any) -> Kernel:
    def pairing(y: int, x: int, prediction: Array, reference: Array, side: Number) -> tuple[Any]:
        """A pixel's cell in the confusion matrix. The first column takes predictions of no class.

        The first row takes holes.
        """
        predicted, true = prediction[y, x], reference[y, x]
        row, column = (true + ONE, predicted + ONE) if predicted == predicted else (ZERO, ZERO)
        return (whole(i32(row) * side + i32(column)),)

    return Kernel(pairing, outputs=(whole,))


@shared
def _margins(batch: Batch) -> Parts:
    """Per tile, the classes on either side, with their hits and their pixels on each side."""
    greatest = (extent(each).greatest.tolist() for each in (batch.prediction, batch.reference))
    side, tiles = 2 + int(max((end for end in chain(*greatest) if end == end), default=0)), []
    pairings = _pairings(u32 if side < 2**16 else np.int64)
    [bins] = pairings(batch.shape, batch.prediction, batch.reference, i32(side)).maps()
    for cells, pixels in tally(bins, side * side):
        rows, columns = np.divmod(cells, side)
        hits, true = (
            np.bincount(rows, weights, side) for weights in (pixels * (rows == columns), pixels)
        )
        margins = np.array([hits, np.bincount(columns, pixels, side), true], int)[:, 1:]
        [labels] = margins.sum(axis=0).nonzero()
        tiles.append([labels, *margins[:, labels]])
    return dict(zip(("labels", "hits", "predicted", "true"), zip(*tiles, strict=True), strict=True))


class ClassMean(MaskMetric):
    """The mean of a score over the classes that either side has."""

    best = "max"
    score_range = 0, 1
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
        totals = {name: np.bincount(labels.astype(int), count) for name, count in counts.items()}
        [present] = (totals["predicted"] + totals["true"]).nonzero()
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
        is_label = labels == self.label
        if not counts["true"][is_label].sum():
            raise Undefined(f"the reference has no pixel of class {self.label}")
        return super().per_class(
            labels[is_label], **{name: c[is_label] for name, c in counts.items()}
        )


@Kernel
def _agreement(y: int, x: int, error: Array) -> tuple[f32]:
    return (where_valid(ONE if error[y, x] == 0 else ZERO, error[y, x]),)


class PixelAccuracy(PassMean, MaskMetric):
    """Share of pixels with the right class. It is nearly blind to rare classes."""

    best = "max"
    score_range = 0, 1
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
    score_range = 0, None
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
        logits = extent(bands.min(axis=1, keepdims=True) + holes).least < 0
        holes = xp.where(per_tile(logits), NAN, holes)
        return _surprises(batch.shape, share + holes)

"""Predictions that lie wrongly on their references: flipped, turned, or wrongly stretched."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import get_args

from tilescore.backends.arrays import Array
from tilescore.batches.suspicions.lattice import (
    FINE,
    LEAST_POINTS,
    MOVES,
    Comparison,
    Sample,
    compare,
)
from tilescore.batches.suspicions.relatedness import SIGNIFICANT, significance
from tilescore.batches.tile import Tile
from tilescore.schemas.encoding import Place, corner
from tilescore.schemas.protocol import Protocol
from tilescore.schemas.report import Evidence


def flipped(protocol: Protocol, tile: Tile, sample: Sample, has_exif: bool) -> Iterator[Evidence]:
    """Evidence that the prediction matches its reference only once it is flipped or turned."""
    of_classes = protocol.kind == "mask"
    # Most predictions match best as they are, which takes only the coarse sample to see.
    as_given, *moved = _mismatches(sample, of_classes)
    if min(moved) < 0.9 * as_given:
        yield from flip_in(Sample.close(protocol, tile), of_classes, has_exif)


def flip_in(sample: Sample, of_classes: bool, has_exif: bool = False) -> Iterator[Evidence]:
    """`flipped` for a close sample, of a tile or of a whole scene."""
    as_given, *moved = _mismatches(sample, of_classes)
    if not (least := min(moved)) < 0.8 * as_given:
        return
    move = moved.index(least) + 1
    undone = sample.prediction.T if move & 4 else sample.prediction
    undone = undone[:: -1 if move & 1 else 1, :: -1 if move & 2 else 1]
    unmoved, beyond_chance = (
        significance(side, sample.reference, of_classes) for side in (sample.prediction, undone)
    )
    certain = beyond_chance > max(SIGNIFICANT, 1.5 * unmoved)
    is_likely = certain or (least < as_given / 2 and unmoved < SIGNIFICANT)
    # Flipping a face, or anything else that is symmetric, also undoes a shift.
    if is_likely and least < _least_after_a_shift(sample, of_classes):
        exif = " Its file, or its reference's, has an EXIF orientation, which is not applied."
        yield Evidence(
            code="flipped",
            message=f"The prediction looks {MOVES[move - 1]}.{exif * has_exif} "
            "Save it in its reference's order of rows and columns.",
            needs="some" if certain else "nearly_all",
        )


def _mismatches(sample: Sample, of_classes: bool) -> list[float]:
    """How much of the reference goes unexplained: by the prediction, and after each move."""
    return [_mismatch(each, of_classes) for each in sample.moved]


def _mismatch(sides: Comparison, of_classes: bool) -> float:
    if of_classes:
        return sides.differing if sides.points >= LEAST_POINTS else 1
    # The floor keeps rounding from choosing among the moves of a symmetric surface.
    return max(1 - max(sides.correlation, 0) ** 2, 1e-6)


def _least_after_a_shift(sample: Sample, of_classes: bool) -> float:
    """The least mismatch of the prediction, shifted by up to an eighth of its size."""
    step = max(sample.reference.shape) // (2 * FINE) + 1
    prediction, reference = sample.prediction[::step, ::step], sample.reference[::step, ::step]
    overlaps = [
        [_overlap(start, length, length) for start in range(-length // 8, length // 8 + 2)]
        for length in reference.shape
    ]
    return min(
        _mismatch(
            compare(prediction[rows[1], columns[1]], reference[rows[0], columns[0]]), of_classes
        )
        for rows, columns in product(*overlaps)
    )


def stretched(protocol: Protocol, tile: Tile, original: Array) -> Iterator[Evidence]:
    """Evidence that a prediction which `resample` resized matches better at its own size."""
    size, own_size = tile.layers["reference"].shape[1:], original.shape[1:]
    of_classes = protocol.kind == "mask"
    # Every pixel counts here, since this prediction may not reach into the protocol's crop.
    uncropped = protocol.model_copy(update={"crop": None, "crop_border": 0, "modcrop": 1})
    candidates = []
    for place in get_args(Place):
        shared, in_original = zip(
            *map(_overlap, corner(place, own_size, size), own_size, size), strict=True
        )
        layers = {name: layer[:, *shared] for name, layer in tile.layers.items()}
        resized = Sample.close(uncropped, replace(tile, layers=layers))
        layers["prediction"] = original[:, *in_original]
        placed = Sample.close(uncropped, replace(tile, layers=layers))
        before, after = (_mismatches(each, of_classes)[0] for each in (resized, placed))
        if after < 0.9 * before and (
            significance(placed.prediction, placed.reference, of_classes)
            > max(SIGNIFICANT, significance(resized.prediction, resized.reference, of_classes))
        ):
            candidates.append((after, place))
    if candidates:
        _, place = min(candidates)
        how = "cropped" if own_size[0] * own_size[1] < size[0] * size[1] else "padded"
        modcrop = ", or `modcrop` in the protocol if it was cropped to a multiple"
        yield Evidence(
            code="cropped",
            message=f"The prediction, of {own_size[0]}×{own_size[1]}, looks {how} and not resized, "
            f"but `resample` stretched it. Set `place: {place}` in its encoding"
            f"{modcrop * (how == 'cropped' and place == 'top_left')}.",
        )


def _overlap(start: int, own_length: int, length: int) -> tuple[slice, slice]:
    """Along one axis, the shared pixels as the reference counts them, and the prediction."""
    first, last = max(start, 0), min(start + own_length, length)
    return slice(first, last), slice(first - start, last - start)

"""Predictions that lie wrongly on their references: flipped, turned, or wrongly stretched."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import numpy as np

from tilescore.results import Evidence
from tilescore.scoring.arrays import Array
from tilescore.scoring.encoding import Place, corner
from tilescore.scoring.suspicions.lattice import (
    LEAST_POINTS,
    SIGNIFICANT,
    Sample,
    correlation,
    significance,
)
from tilescore.scoring.tile import Tile

if TYPE_CHECKING:
    from tilescore.scoring.protocol import Protocol

_FLIPS: dict[str, Callable[[Array], Array]] = {
    "flipped top to bottom": lambda values: values[::-1],
    "flipped left to right": lambda values: values[:, ::-1],
    "flipped both ways, or turned by half a turn": lambda values: values[::-1, ::-1],
}
_TURNS: dict[str, Callable[[Array], Array]] = {
    "transposed, or flipped about its diagonal": lambda values: values.T,
    "turned a quarter clockwise, or transposed and flipped": lambda values: values.T[::-1],
    "turned a quarter anticlockwise, or transposed and flipped": lambda values: values.T[:, ::-1],
    "flipped about its other diagonal": lambda values: values.T[::-1, ::-1],
}
_MOVES = _FLIPS | _TURNS
"""Each undoes what its name says."""


def flipped(protocol: "Protocol", tile: Tile, sample: Sample, has_exif: bool) -> Iterator[Evidence]:
    """Evidence that the prediction matches its reference only once it is flipped or turned."""
    _, rows, columns = tile.layers["reference"].shape
    moves = _MOVES if rows == columns else _FLIPS
    of_classes = protocol.kind == "mask"
    # Most predictions match best as they are, which takes only the coarse sample to see.
    as_given, *moved = _mismatches(sample, moves, of_classes)
    if not min(moved) < 0.9 * as_given:
        return
    sample = Sample.close(protocol, tile)
    as_given, *moved = _mismatches(sample, moves, of_classes)
    least, name = min(zip(moved, moves, strict=True))
    if not least < 0.8 * as_given:
        return
    unmoved, beyond_chance = (
        significance(side, sample.reference, of_classes)
        for side in (sample.prediction, moves[name](sample.prediction))
    )
    certain = beyond_chance > max(SIGNIFICANT, 1.5 * unmoved)
    if certain or (least < as_given / 2 and unmoved < SIGNIFICANT):
        exif = " Its file, or its reference's, has an EXIF orientation, which is not applied."
        yield Evidence(
            code="flipped",
            message=f"The prediction looks {name}.{exif * has_exif} "
            "Save it in its reference's order of rows and columns.",
            needs="some" if certain else "nearly_all",
        )


def _mismatches(
    sample: Sample, moves: dict[str, Callable[[Array], Array]], of_classes: bool
) -> list[float]:
    """How much of the reference goes unexplained: by the prediction, and after each move."""
    prediction, reference = sample.prediction, sample.reference.ravel()
    candidates = np.array([prediction, *(move(prediction) for move in moves.values())])
    candidates = candidates.reshape(len(candidates), -1)
    if np.isnan(reference.sum()):
        valid = ~np.isnan(reference)
        candidates, reference = candidates[:, valid], reference[valid]
    if len(reference) < LEAST_POINTS:
        return [1.0] * len(candidates)
    if of_classes:
        return list(np.add.reduce(candidates != reference, axis=1) / len(reference))
    if np.isnan(candidates.sum()):
        return [1 - max(correlation(row, reference), 0) ** 2 for row in candidates]
    candidates -= candidates.sum(axis=1, keepdims=True) / len(reference)
    reference = reference - reference.sum() / len(reference)
    norms = np.sqrt(np.einsum("ij,ij->i", candidates, candidates) * (reference @ reference))
    # The floor keeps rounding from choosing among the moves of a symmetric surface.
    return list(np.fmax(1 - np.fmax(candidates @ reference / norms, 0) ** 2, 1e-6))


def stretched(protocol: "Protocol", tile: Tile, original: Array) -> Iterator[Evidence]:
    """Evidence that a prediction which `resample` resized matches better at its own size."""
    size, own_size = tile.layers["reference"].shape[1:], original.shape[1:]
    of_classes = protocol.kind == "mask"
    # Every pixel counts here, since this prediction may not reach into the protocol's crop.
    uncropped = protocol.model_copy(update={"crop": None, "crop_border": 0, "modcrop": 1})
    candidates = []
    for place in get_args(Place):
        shared, own = zip(
            *map(_overlap, corner(place, own_size, size), own_size, size), strict=True
        )
        layers = {name: layer[:, *shared] for name, layer in tile.layers.items()}
        resized = Sample.close(uncropped, replace(tile, layers=layers))
        layers["prediction"] = original[:, *own]
        placed = Sample.close(uncropped, replace(tile, layers=layers))
        before, after = (_mismatches(each, {}, of_classes)[0] for each in (resized, placed))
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

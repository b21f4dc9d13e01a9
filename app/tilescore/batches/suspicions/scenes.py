"""Scenes that were flipped as a whole, which puts each tile's prediction in another tile.

Each tile keeps its points of one lattice over its scene, and these are joined when it is judged.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tilescore.batches.suspicions.geometry import flip_in
from tilescore.batches.suspicions.lattice import FINE, Sample, after_moves, axis
from tilescore.batches.tile import Tile
from tilescore.schemas.protocol import Protocol
from tilescore.schemas.report import Evidence, Sketch


class CutFrom(NamedTuple):
    """A tile's scene, and where in it the tile starts."""

    source: str
    source_size: tuple[int, int]
    corner: tuple[int, int]


def sketch(protocol: Protocol, tile: Tile, cut: CutFrom) -> Sketch | None:
    """The tile's points of its scene's lattice, if it has any and is not the whole scene."""
    size = tile.layers["reference"].shape[1:]
    corner, lattice = [], []
    for whole, start, length in zip(cut.source_size, cut.corner, size, strict=True):
        points = range(whole)[axis(whole, FINE)]
        inside = [point - start for point in points if 0 <= point - start < length]
        if not inside or size == cut.source_size:
            return None
        corner.append(points.index(inside[0] + start))
        lattice.append(slice(inside[0], inside[-1] + 1, points.step))
    sample = Sample.at(protocol, tile, (lattice[0], lattice[1]))
    sides = np.array([sample.prediction, sample.reference])
    return Sketch(
        source=cut.source,
        source_size=cut.source_size,
        corner=(corner[0], corner[1]),
        sides=np.where(np.isfinite(sides), sides.astype(object), None).tolist(),  # type: ignore[call-overload]
    )


def flipped_scenes(
    protocol: Protocol, sketches: Mapping[str, Sketch]
) -> Iterator[tuple[Evidence, list[str]]]:
    """The evidence for each scene that is flipped beyond doubt, with its sketched tiles."""
    scenes = defaultdict(list)
    for tile, part in sketches.items():
        scenes[part.source, part.source_size].append(tile)
    for (_, size), tiles in scenes.items():
        sides = np.full((2, *(len(range(whole)[axis(whole, FINE)]) for whole in size)), np.nan)
        for tile in tiles:
            (row, column), values = sketches[tile].corner, np.array(sketches[tile].sides, float)
            sides[:, row : row + values.shape[1], column : column + values.shape[2]] = values
        prediction, reference = sides
        moved = after_moves(prediction, reference, size)
        sample = Sample(sides[:1], sides[1:], prediction, reference, moved)
        with np.errstate(all="ignore"):
            flips = list(flip_in(sample, protocol.kind == "mask"))
        yield from ((evidence, tiles) for evidence in flips if evidence.needs == "some")

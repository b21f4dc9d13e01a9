"""What is fitted once for a whole scene, before any of its tiles is scored."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any

from tilescore.batches.tile import Tile
from tilescore.datasets.files import SceneAlignment, TileFiles, window_of
from tilescore.errors import InvalidInput
from tilescore.evaluation.suite import Suite
from tilescore.evaluation.tiles import aligned, decode_tile, waits_for_scene
from tilescore.rasters import Window

SAMPLED_TILES = 64
"""A scene's horizontal shift is found from at most this many of its tiles."""

_GOLDEN = (math.sqrt(5) - 1) / 2

Mapper = Callable[..., Iterable[Any]]
"""`map`, or a pool's."""


def align_scene(suite: Suite, tiles: Sequence[TileFiles], each: Mapper = map) -> SceneAlignment:
    """Fits a scene, given all its tiles that have a prediction, in any order.

    A tile that cannot be read is left out here, and fails when it is scored.
    """
    tiles = [_without_ortho(suite, files) for files in sorted(tiles, key=lambda files: files.id)]
    found = SceneAlignment()
    if suite.protocol.coregister:
        from tilescore.batches.coregistration import estimate

        # In this order, any first few are spread over the whole scene.
        spread = (tiles[n] for n in sorted(range(len(tiles)), key=lambda n: n * _GOLDEN % 1))
        sample = islice(_decoded(suite, spread), SAMPLED_TILES)
        found = SceneAlignment(offset=estimate(suite.protocol, sample))
    if suite.protocol.align_over == "scene":
        parts = each(partial(_fit_parts, suite), with_alignment(tiles, found))
        scale, shift, warnings = suite.fit_over(filter(None, parts))
        found = SceneAlignment(offset=found.offset, fit=(scale, shift), warnings=tuple(warnings))
    return found


def with_alignment(tiles: Sequence[TileFiles], alignment: SceneAlignment) -> list[TileFiles]:
    """All of a scene's tiles, each ready to be scored on its own. Nothing is read."""
    if not alignment.offset:
        return [replace(files, alignment=alignment) for files in tiles]
    from tilescore.evaluation.shifting import drawn_on

    places = {files.id: at for files in tiles if (at := files.metadata.position)}
    side = max((max(at.size) for at in places.values()), default=1)
    by_cell = defaultdict(list)
    for files in tiles:
        if at := places.get(files.id):
            for cell in _cells(window_of(at), side):
                by_cell[at.source, cell].append(files)

    def beside(files: TileFiles) -> list[TileFiles]:
        if not (alignment.offset and (at := places.get(files.id))):
            return []
        around = drawn_on(window_of(at), alignment.offset)
        near = {own.id: own for cell in _cells(around, side) for own in by_cell[at.source, cell]}
        return [own for own in near.values() if own is not files]

    return [replace(files, alignment=alignment, neighbours=beside(files)) for files in tiles]


def align_scenes(suite: Suite, tiles: list[TileFiles], each: Mapper) -> list[TileFiles]:
    """Tiles of any scenes, in the same order, with what each one needs of its own."""
    scenes = defaultdict(list)
    for files in tiles:
        if waits_for_scene(suite.protocol, files.metadata):
            scenes[files.metadata.scene].append(files)
    ready = {
        files.id: files
        for scene in scenes.values()
        for files in with_alignment(scene, align_scene(suite, scene, each))
    }
    return [ready.get(files.id, files) for files in tiles]


def _decoded(suite: Suite, tiles: Iterable[TileFiles]) -> Iterator[Tile]:
    for files in tiles:
        with suppress(InvalidInput):
            yield decode_tile(suite, files)


def _fit_parts(suite: Suite, files: TileFiles) -> list[float] | None:
    with suppress(InvalidInput):
        return suite.fit_parts(aligned(suite, decode_tile(suite, files), files))
    return None


def _without_ortho(suite: Suite, files: TileFiles) -> TileFiles:
    """It is by far the dearest layer to read, and plays no part in a fit."""
    if any("ortho" in scorer.inputs.required for scorer in suite.scorers.values()):
        return files
    return replace(files, layers={k: layer for k, layer in files.layers.items() if k != "ortho"})


def _cells(window: Window, side: int) -> Iterator[tuple[int, ...]]:
    """The squares of a coarse grid that a window touches."""
    return product(*(range(own.start // side, (own.stop - 1) // side + 1) for own in window.slices))

"""Runs stencils and windows across the cuts of a scene. Each pixel counts in its own tile."""

from collections.abc import Callable

import numpy as np

from tilescore.backends.arrays import Array, placed
from tilescore.backends.kernel import Kernel, Pass, f32
from tilescore.batches.batch import Batch


@Kernel
def _one_map(y: int, x: int, values: Array) -> tuple[f32]:
    return (values[y, x],)


@Kernel
def _two_maps(y: int, x: int, first: Array, second: Array) -> tuple[f32, f32]:
    return first[y, x], second[y, x]


_COPIES = _one_map, _two_maps


def across_cuts(batch: Batch, stencil: Callable[[Batch], Pass]) -> Pass:
    """A stencil's pass over the batch, made with the tiles' halos where they have any."""
    if batch.with_halo is None:
        return stencil(batch)
    maps = [without_halo(batch, values) for values in stencil(batch.with_halo).maps()]
    if len(maps) > len(_COPIES):
        raise TypeError(f"a kernel with a `halo` may return at most {len(_COPIES)} numbers")
    return _COPIES[len(maps) - 1](maps[0].shape, *maps)


def is_across_cuts(terms: Pass) -> bool:
    """Whether `across_cuts` made the pass, from halos."""
    return terms.kernel in _COPIES


def without_halo(batch: Batch, values: Array) -> Array:
    """The batch's own part of a map that is centred on `batch.with_halo`."""
    if batch.with_halo is None:
        return values
    size = batch.with_halo.shape[2:]
    if values.shape[2:] != size:
        top, left = (np.subtract(size, values.shape[2:]) // 2).tolist()
        values = placed(values, size, top, left, np.nan)
    (top, left), (rows, columns) = batch.corner, batch.shape[2:]
    return values[..., top : top + rows, left : left + columns].copy()

"""Splits arrays whose first axis is tiles, as a data loader's batches are."""

from collections.abc import Mapping
from typing import Any

from tilescore.errors import ShapeMismatch

_COLOUR_BANDS = (3, 4)


def batch_size(*arrays: Any) -> int | None:
    """The number of tiles in the first of these that has four axes and several tiles."""
    shapes = map(_shape, arrays)
    return next((shape[0] for shape in shapes if len(shape) == 4 and shape[0] > 1), None)


def split(layer: str, array: Any, count: int) -> dict[str, Any]:
    """A view of each tile, by its id. Ids are padded with zeros so that they sort."""
    if len(shape := _shape(array)) not in (3, 4) or shape[0] != count:
        raise ShapeMismatch(
            f"The batch has {count} tiles, but its {layer} has the shape {list(shape)}. Give "
            f"[{count}, rows, columns] or [{count}, bands, rows, columns]."
        )
    return {f"{n:0{len(str(count - 1))}}": _tile(array, n) for n in range(count)}


def is_shared(layer: str, array: Any, count: int, size: tuple[int, ...]) -> bool:
    """Whether a layer is one raster for all of a batch's tiles, which have `size`."""
    shape = _shape(array)
    if len(shape) < 3 or shape[0] == 1 or (len(shape) == 3 and shape[:2] == size != shape[1:]):
        return True
    if len(shape) == 4 or layer == "mask":
        return False
    if shape[0] == count and count in _COLOUR_BANDS:
        raise ShapeMismatch(
            f"The {layer} has the shape {list(shape)}, which could be {count} tiles or one raster "
            f"of {count} bands. Give it four axes: [{count}, 1, rows, columns] for tiles, or "
            f"[1, {count}, rows, columns] for bands."
        )
    return shape[0] != count and (shape[0] in _COLOUR_BANDS or shape[2] in _COLOUR_BANDS)


def _shape(array: Any) -> tuple[int, ...]:
    if isinstance(array, Mapping):  # named bands
        return max(map(_shape, array.values()), key=len, default=())
    return tuple(getattr(array, "shape", ()))


def _tile(array: Any, index: int) -> Any:
    if not isinstance(array, Mapping):
        return array[index]
    count = _shape(array)[0]
    if odd := [name for name, band in array.items() if _shape(band)[:1] != (count,)]:
        raise ShapeMismatch(f"The band {odd[0]} does not have the batch's {count} tiles.")
    return {name: band[index] for name, band in array.items()}

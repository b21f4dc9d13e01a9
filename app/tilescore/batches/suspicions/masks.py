"""A raster of classes that was given as a mask, so that all classes but 0 would count as one."""

from collections.abc import Iterator

import numpy as np

from tilescore.backends.arrays import Array
from tilescore.errors import listed
from tilescore.schemas.report import Evidence

_OPAQUE = (255, 65_535)
_MOST_CLASSES = 64
"""More levels than these are the shades of a soft mask."""
_MOST_SPECKLED_CLASSES = 16


def classes_as_mask(name: str, mask: Array) -> Iterator[Evidence]:
    """Classes fill areas, while a soft mask's shades lie in thin lines along its edges."""
    if mask.dtype.kind == "b":
        return
    values = np.ma.filled(mask[0], 0)
    greatest = np.fmax.reduce(values, axis=None)
    if values.dtype.kind == "f":
        if not greatest > 1:
            return
        values = np.nan_to_num(values)
    is_between = (values != 0) & (values != greatest)
    if not is_between.any():
        return
    levels = np.unique(values[is_between])
    if len(levels) >= _MOST_CLASSES or (levels % 1).any():
        return
    is_opaque = greatest in _OPAQUE
    if is_opaque and (levels[-1] == greatest - 1 or (len(levels) == 1 and levels[0] > 1)):
        return  # It fades from opaque, or has one translucent shade.
    inner = values[:-1, :-1]
    is_flat = is_between[:-1, :-1] & (inner == values[1:, :-1]) & (inner == values[:-1, 1:])
    is_speckled = greatest < _MOST_SPECKLED_CLASSES and 2 * np.count_nonzero(values) > values.size
    if is_speckled or 2 * np.count_nonzero(is_flat) > np.count_nonzero(is_between):
        shown = listed([f"{level:g}" for level in (*levels, greatest)], 6)
        yield Evidence(
            code="mask_classes",
            side="reference",
            message=f"The layer {name} is used as a mask, but seems to hold classes ({shown}), "
            "and all but 0 would count as valid. For results by class, give it another name, such "
            "as cover, and set `strata: {cover: {of: cover}}`. To score only some classes, save a "
            "mask that is 1 on them and 0 elsewhere.",
        )

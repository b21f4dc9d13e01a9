"""Fill values that no file or encoding declares, and that would be scored as data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilescore.results import Evidence, Side
from tilescore.scoring.arrays import Array
from tilescore.scoring.decoding import data_range
from tilescore.scoring.suspicions.lattice import at_points, ends, loops, valid_reference
from tilescore.scoring.suspicions.values import Units
from tilescore.scoring.tile import Tile

if TYPE_CHECKING:
    from tilescore.scoring.protocol import Protocol

_TYPE_LIMITS = frozenset({-(2**31), -32_768, -32_767, 32_767, 65_535, 2**31 - 1, 2**32 - 1})
_USUAL_FILLS = _TYPE_LIMITS | {sign * (10**n - 1) for sign in (-1, 1) for n in range(3, 8)}
_GAP = 200
"""A fill value lies at least this far from all real ones."""
_PATCH = 16
"""Pixels that must share any other value, which could as well be a blunder, for it to be fill."""
_EVERY_PIXEL = slice(None), slice(None)


@dataclass(frozen=True)
class Fills:
    """Looks for fill on one side of a tile."""

    protocol: "Protocol"
    tile: Tile
    side: Side
    units: Units

    def find(self, sampled: Array, original: Array | None = None) -> Iterator[Evidence]:
        """`sampled` is the side on a lattice, and `original` is the side before any resampling."""
        layer = self.tile.layers[self.side] if original is None else original
        if self.protocol.kind == "image" and layer.dtype == np.uint8:
            return
        for value in set(ends(layer)):
            # Nearly always the lattice alone shows values too near for this one to be fill.
            if value == value and (original is not None or self._may_be_fill(value, sampled)):
                yield from self._confirmed(value, original)

    def _may_be_fill(self, value: float, sampled: Array) -> bool:
        low, high = loops().range_without(sampled, value)
        gap = max(low - value, value - high)
        return self._is_fill(value, gap, max(high - low, 0), _PATCH)

    def _confirmed(self, value: float, original: Array | None) -> Iterator[Evidence]:
        reference = valid_reference(self.protocol, self.tile, _EVERY_PIXEL)
        scored = at_points(self.tile.layers[self.side], _EVERY_PIXEL)
        scored += 0 * (reference if len(reference) == len(scored) else reference[:1])
        values = scored if original is None else at_points(original, _EVERY_PIXEL)
        filled = values == value
        others = values[~filled & ~np.isnan(values)]
        gap, span = (abs(others - value).min(), np.ptp(others)) if others.size else (math.inf, 0)
        count = int(np.count_nonzero(filled))
        if not (count and self._is_fill(value, gap, span, count)):
            return
        # Resampling blends it away, and then it does harm wherever a scored pixel is drawn to it.
        drawn = abs(scored - value) < 0.95 * gap
        if not drawn.any():
            return
        if self.side == "prediction" and self._is_unaligned and len(reference) == len(scored):
            errors = abs(scored - reference)
            elsewhere = errors[~drawn & ~np.isnan(errors)]
            usual = np.median(elsewhere) if elsewhere.size else 0
            is_true = original is None and errors[drawn].min() < gap / 2 < math.inf
            if is_true or gap < 5 * usual:
                return  # The reference has it too, or the model is this far off everywhere.
        stored = f"{self._stored(value):.9g}"
        pixels = f"{count:,} pixel{'s' * (count > 1)}"
        kept = "0, " * bool(self.protocol.depth_scale and self.units[0] != 1 and value)
        encoding = "its encoding" if self.side == "prediction" else "`reference_encoding`"
        yield Evidence(
            code="nodata",
            side=self.side,
            message=f"The {self.side} holds {stored} in {pixels} and nothing near it, which looks "
            f"like a fill value, but was read as data. Set `nodata: [{kept}{stored}]` in "
            f"{encoding}, or declare it in the file.",
            needs="one",
        )

    @property
    def _is_unaligned(self) -> bool:
        return self.protocol.align == "none" and self.protocol.fit_space == "depth"

    def _stored(self, value: float) -> float:
        return (value - self.units[1]) / self.units[0]

    def _is_fill(self, value: float, gap: float, span: float, count: int) -> bool:
        """Whether an extreme value is, given its gap to the others, and the span of those."""
        protocol, stored = self.protocol, self._stored(value)
        is_model = self.side == "prediction"
        if protocol.kind == "image":
            white = data_range(protocol, self.tile.layers["reference"].dtype) or math.inf
            if 0 <= value <= 2 * white:
                return False  # Black, white, and highlights are ordinary.
        if (whole := math.trunc(stored + math.copysign(1e-3, stored))) in _USUAL_FILLS:
            if whole not in _TYPE_LIMITS:
                return gap >= _GAP * abs(self.units[0]) and (count > 1 or stored == whole)
            # Relative values are stretched to the limits of their type.
            is_relative = is_model and protocol.fits_scale
            return gap >= max(_GAP * abs(self.units[0]), span * (1 if is_relative else 0.25)) and (
                count >= _PATCH or not is_relative
            )
        if not span:
            return False  # Steps and boxes are made of a few exact levels.
        if is_model and self._is_unaligned and stored in (0, -1):
            return count >= _PATCH and gap > span / 20
        if stored == 0 and protocol.kind == "elevation":
            return gap >= _GAP or (count >= _PATCH and gap > max(3 * span, _GAP / 4))
        if is_model and protocol.kind == "depth" and value >= 0:
            return False  # Depth models put the sky at one great distance.
        if is_model and stored % 1 and abs(stored) < 1e5:
            return False  # A model's blunder, enlarged, is a patch too. Nobody would choose it.
        return count >= _PATCH and gap >= max(_GAP, 3 * span)

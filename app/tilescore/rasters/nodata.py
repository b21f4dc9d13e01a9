"""Finds the stored values that a file declares not to be data."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PRINTED_DIGITS = 6
"""What C's `%g` keeps of a number."""


@dataclass(frozen=True)
class Declarations:
    """What a label, or a variable's attributes, say beyond what GDAL reports."""

    unit: str = ""
    special: tuple[float, ...] = ()
    """Stored values that are holes."""
    valid: tuple[float, float] = (-math.inf, math.inf)
    """Stored values outside this range are holes."""
    nodata: tuple[float | None, ...] | None = None
    """For each band, in place of GDAL's."""

    def holes(self, stored: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Where values are special or invalid, or None if none can be."""
        low, high = self.valid
        if not self.special and low == -math.inf and high == math.inf:
            return None
        with np.errstate(over="ignore"):
            holes = np.asarray((stored < low) | (stored > high))
        for value in self.special:
            holes |= is_nodata(stored, value)
        return holes


def is_nodata(stored: NDArray[Any], nodata: float) -> NDArray[np.bool_]:
    """Where values are `nodata`, though either was rounded to float32 or printed short."""
    (low, high), *others = _forms(nodata, stored.dtype)
    # A Python number takes the array's type: 0.1 then equals float32's 0.1.
    with np.errstate(over="ignore"):
        holes = stored == low if low == high else (stored >= low) & (stored <= high)
        for other, _ in others:
            holes |= stored == other
    return np.asarray(holes)


def valid_range(
    limits: tuple[float | None, float | None], dtype: np.dtype[Any], scale: float, offset: float
) -> tuple[float, float]:
    """The stored values within a label's limits, on their widest reading.

    Labels often give rounded statistics as limits, and in scaled units. A limit's Python type is
    as it was written.
    """
    least, most = limits
    span = abs(most - least) if least is not None and most is not None else 0
    scale = scale if scale > 0 else 1
    type_range = np.iinfo(dtype) if dtype.kind != "f" else np.finfo(dtype)
    bounds = []
    for limit, outward in (least, -1), (most, 1):
        if limit is None or not math.isfinite(limit):
            bounds.append(outward * math.inf)
            continue
        is_whole = isinstance(limit, int)
        # Just under a whole step, so that -1 lies outside a limit of 0.
        widened = limit + outward * (0.999 if is_whole else max(_last_digit(limit), span / 100))
        scaled = [(widened - offset) / scale, widened / scale]
        if is_whole:  # It can be in stored units, and is if no stored value would scale to it.
            slack = 1 / scale + 1
            lowest, highest = float(type_range.min) - slack, float(type_range.max) + slack
            scaled = [value for value in scaled if lowest <= value <= highest]
        bounds.append(outward * max(outward * value for value in (widened, *scaled)))
    return bounds[0], bounds[1]


@lru_cache(maxsize=256)
def _forms(nodata: float, dtype: np.dtype[Any]) -> list[tuple[float, float]]:
    """Ranges of stored values that can be meant. All but the first are single values."""
    with np.errstate(over="ignore"):
        single = np.float32(nodata)
    if not np.isfinite(single) or not single:
        return [(nodata, nodata)]
    if dtype.kind != "f" and abs(nodata) <= 2**24:
        exact = int(nodata) if nodata % 1 == 0 else nodata
        return [(exact, exact)]
    # What was written, if GDAL has rounded it to float32.
    written = float(str(single)) if float(single) == nodata else nodata
    number = Decimal(repr(written)).normalize()
    digits = len(number.as_tuple().digits)
    slack = 0.0
    if digits >= _PRINTED_DIGITS or abs(nodata) >= 10 ** (_PRINTED_DIGITS - 1):
        slack = 0.5 * 10.0 ** (number.adjusted() + 1 - max(digits, _PRINTED_DIGITS))
    others = {nodata, float(single)} - {written} if dtype != np.float32 else set()
    return [(written - slack, written + slack), *((value, value) for value in others)]


def _last_digit(number: float) -> float:
    """The step of a number's last written digit, or of float32's if that is coarser."""
    exponent = Decimal(repr(number)).normalize().as_tuple().exponent
    return max(10.0 ** min(int(exponent), 0), abs(number) * 2**-23)

"""Numbers as people read them."""

import math
from collections.abc import Iterable

from tilescore.schemas.report import MetricInfo

NOTHING = "–"


def decimals_for(values: Iterable[float | None], digits: int = 4) -> int | None:
    """Decimals that line a column up, with `digits` significant ones in its typical value."""
    sizes = sorted(abs(value) for value in values if value and math.isfinite(value))
    if not sizes:
        return 0
    if min(sizes) >= 1 and all(size == int(size) for size in sizes):
        return 0
    decimals = max(digits - 1 - math.floor(math.log10(sizes[len(sizes) // 2])), 0)
    return decimals if decimals <= digits + 3 else None


def number(value: float | None, decimals: int | None = None, *, sign: bool = False) -> str:
    """With `decimals`, or else to four significant digits. Only zero is ever shown as zero."""
    if value is None or math.isnan(value):
        return NOTHING
    if decimals is None or (value and not round(value, decimals)):
        decimals = decimals_for([value], 4 if decimals is None else 1)
    plus = "+" if sign and value else ""
    if decimals is None or abs(value) >= 1e12:
        mantissa, _, exponent = f"{value:{plus}.2e}".partition("e")
        text = f"{mantissa}e{int(exponent)}" if exponent else mantissa
    else:
        text = f"{value + 0.0:{plus},.{decimals}f}"
    return text.replace("-", "−")


def short(value: float) -> str:
    """A round number, such as the end of a scale, with no trailing zeros."""
    return f"{value + 0.0:,.9g}".replace("-", "−")


def with_unit(text: str, unit: str) -> str:
    """Such as "3.2 m" and "12°"."""
    return text if text == NOTHING or not unit else text + "\u202f" * (unit not in "°%") + unit


def percent(share: float | None) -> str:
    """A share of one. Nearly all is never shown as all."""
    if share is None:
        return NOTHING
    return "100%" if share == 1 else f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


def direction(info: MetricInfo) -> str:
    """Which way is better, in words."""
    if isinstance(info.best, str):
        return "lower is better" if info.best == "min" else "higher is better"
    return f"best at {short(info.best)}"


def round_up(value: float) -> float:
    """The next of 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8 times a power of ten."""
    power = math.floor(math.log10(value))
    steps = (float(f"{step}e{power}") for step in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10))
    return next(step for step in steps if step >= value * (1 - 1e-6))


def round_outwards(low: float, high: float) -> tuple[float, float]:
    """A range with ends that are short to write, at most a tenth wider."""
    if high - low <= 1e-12 * abs(high):
        low, high = low - (room := max(1, 1e-6 * abs(high))), high + room
    decimals = -math.floor(math.log10((high - low) / 20))
    step = 10.0**-decimals
    ends = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return round(ends[0] * step, decimals), round(ends[1] * step, decimals)

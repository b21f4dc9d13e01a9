"""An axis that the rows of a table share, so that their intervals can be compared by eye."""

from collections.abc import Iterable
from dataclasses import dataclass

from tilescore.schemas.verdicts import Interval


@dataclass(frozen=True)
class Axis:
    """From `low` at the left to `high` at the right."""

    low: float
    high: float

    @classmethod
    def around(cls, rows: Iterable[tuple[float | None, Interval | None]]) -> "Axis":
        """Wide enough for each value and interval."""
        ends = [
            end
            for value, interval in rows
            if value is not None
            for end in ((value, interval.low, interval.high) if interval else (value,))
        ]
        return cls(min(ends, default=0), max(ends, default=0))

    def at(self, value: float) -> str:
        """A value's place, as an SVG length. One beyond an end is drawn there."""
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return f"{100 * min(max(share, 0), 1):.1f}%"

"""A curve as CSV."""

import math

from tilescore.reporting.spreadsheets import csv_lines
from tilescore.schemas.report import CurveTable


def curve_csv(curve: CurveTable) -> str:
    """A row for each point. What JSON gives as null, a number that is not finite, is empty."""
    rows = (
        [None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row]
        for row in zip(*curve.columns.values(), strict=True)
    )
    return "".join(csv_lines(list(curve.columns), rows))

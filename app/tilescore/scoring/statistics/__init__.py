"""Paired statistics over stored scores: comparisons, gates and leaderboard intervals.

All of it reads a benchmark revision's `Frame`, and results tables with the tiles in that order.
"""

from tilescore.scoring.statistics.comparison import compare
from tilescore.scoring.statistics.estimates import Estimate
from tilescore.scoring.statistics.frame import Frame, Labels
from tilescore.scoring.statistics.gate import check_policy, gate
from tilescore.scoring.statistics.runs import ScoredRun
from tilescore.scoring.statistics.standings import estimate, groups, interval, on_slice, selected

__all__ = [
    "Estimate",
    "Frame",
    "Labels",
    "ScoredRun",
    "check_policy",
    "compare",
    "estimate",
    "gate",
    "groups",
    "interval",
    "on_slice",
    "selected",
]

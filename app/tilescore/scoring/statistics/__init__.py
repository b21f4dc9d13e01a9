"""Paired statistics over stored scores: comparisons, gates and leaderboard intervals.

Build a `Frame` once per benchmark revision, and `pack` each run's records once, when it ends.
Everything else reads those two.
"""

from tilescore.scoring.ledger import Ledger
from tilescore.scoring.statistics.columns import pack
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
    "Ledger",
    "ScoredRun",
    "check_policy",
    "compare",
    "estimate",
    "gate",
    "groups",
    "interval",
    "on_slice",
    "pack",
    "selected",
]

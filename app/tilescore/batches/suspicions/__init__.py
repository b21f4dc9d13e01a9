"""Suspicions: evidence that files mean something other than how they were read.

Each tile is examined on its own, and `judge` weighs what a whole run's tiles showed. Nothing is
ever repaired, so the scores are those of the files as they were read.
"""

from tilescore.batches.suspicions.examination import Origin, examine, examine_reference, mask_layers
from tilescore.batches.suspicions.judgement import judge
from tilescore.batches.suspicions.scenes import CutFrom

__all__ = ["CutFrom", "Origin", "examine", "examine_reference", "judge", "mask_layers"]

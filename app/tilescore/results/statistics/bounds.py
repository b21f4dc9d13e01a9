"""One-sided confidence bounds from jackknife deviations, corrected for skew.

Nothing here is random, so the same scores always give the same bounds.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from tilescore.backends.arrays import Array

LEAST_UNITS = 5


@dataclass(frozen=True)
class Noise:
    """How an estimate would vary over other samples of units."""

    error: float
    """The standard error."""
    skews: tuple[float, float]
    """Of the estimate: the least and the greatest that the units suggest."""
    freedom: float

    @classmethod
    def of(cls, deviations: Array, shares: Array | None, clusters: int, freedom: float) -> Self:
        """From `deviations_of` at least three clusters, and their `shares` if those differ.

        Zeros among them change nothing.
        """
        skews = [_skew(deviations)]
        if shares is not None:
            # A few large clusters set the deviations' skew, and have mostly missed a long tail that
            # the many small ones show. If size has no bearing on it, this is the estimate's skew.
            weights = shares[shares > 0] / shares.sum()
            own = deviations[shares > 0] * (1 / weights - 1)
            skews.append(_skew(own - own.sum() / len(own)) * math.sqrt(len(own)) * _skew(weights))
        # A few units understate their skewness; this is the usual G₁ adjustment.
        adjusted = math.sqrt(clusters * (clusters - 1)) / (clusters - 2)
        error = math.sqrt(deviations @ deviations)
        return cls(error, (adjusted * min(skews), adjusted * max(skews)), freedom)

    def reach(self, confidence: float) -> tuple[float, float]:
        """How far below and above the estimate the truth may lie, each with that confidence."""
        t, (least, greatest) = float(stdtrit(self.freedom, confidence)), self.skews
        return self.error * _widened(t, -least), self.error * _widened(t, greatest)

    def with_more(self, times: float) -> "Noise":
        """The noise that `times` as many units like these would leave."""
        root, (least, greatest) = math.sqrt(times), self.skews
        freedom = (self.freedom + 1) * times - 1
        return Noise(self.error / root, (least / root, greatest / root), freedom)


def _skew(terms: Array) -> float:
    """Σt³ / (Σt²)^1.5"""
    if not (length := math.sqrt(terms @ terms)):
        return 0.0
    scaled = terms / length
    return float((scaled * scaled) @ scaled)


def deviations_of(replicates: Array) -> Array:
    """Each cluster's pull on an estimate, from its values without each. Squares sum to variance."""
    shifts = replicates[0] - replicates  # Equal values then give exact zeros.
    pulls: Array = (shifts - shifts.mean()) * math.sqrt(1 - 1 / len(replicates))
    return pulls


def freedom_of(sizes: Array) -> float:
    """Degrees of freedom for clusters of these sizes: one less than their number, if equal.

    Where a few clusters carry the weight, the variance rests on those few. The geometric mean of
    the number and Kish's effective number holds the level in simulation, and keeps most power.
    """
    effective = float(sizes.sum()) ** 2 / float(sizes @ sizes)
    return math.sqrt(np.count_nonzero(sizes) * effective) - 1


def _widened(t: float, skew: float) -> float:
    """Student's quantile through the inverse of Hall's (1992) cubic, where that is wider.

    A sample that misses a long tail has both a low mean and a small variance, which is why plain
    t bounds fall short on that side.
    """
    if skew < 1e-6:
        return t
    return max(t, 3 / skew * (1 - math.cbrt(1 - skew * (t + skew / 6))))

"""The size of the error e: the aligned prediction less the reference."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from tilescore.backends.arrays import Array, namespace, to_host
from tilescore.backends.kernel import Pass
from tilescore.backends.selection import percentiles
from tilescore.backends.sketches import quantile, sketch, thinned
from tilescore.batches.batch import Batch, errors, shared
from tilescore.batches.strata import Groups, Totals
from tilescore.metrics.base import Combination, Metric, Parts
from tilescore.metrics.builtin.base import PassMean, PassRootMean


class _OfError(PassMean):
    unit = "m"
    kinds = ("elevation", "depth", "image")

    def over(self, batch: Batch) -> Pass:
        return errors(batch)


class Bias(_OfError):
    """Mean error, mean e: positive where the prediction is too high.

    Errors of opposite sign cancel within a tile, and `shift` or `affine` alignment makes it 0.
    """

    best = 0.0

    def parts(self, batch: Batch, totals: Pass | Totals) -> Parts:
        # What rounding leaves of errors that cancel would otherwise rank aligned models.
        signed, absolute, _ = totals.sums
        return {"sum": signed * (abs(signed) > 1e-6 * absolute) + 0.0, "count": totals.count}


class Mae(_OfError):
    """Mean absolute error, mean |e|. It cannot tell a smooth prediction from a detailed one."""

    best = "min"
    score_range = 0, None
    output = 1


class Rmse(_OfError, PassRootMean):
    """Root mean square error, √mean e². Broad shapes and outliers outweigh fine detail."""

    best = "min"
    score_range = 0, None
    output = 2


class _ErrorQuantile(Metric):
    """A metric of the errors' quantiles. A tile's is exact, and tiles pool by their sketches."""

    best = "min"
    score_range = 0, None
    unit = "m"
    kinds = ("elevation", "depth", "image")
    aggregations = ("macro", "micro")

    @property
    def reductions(self) -> Mapping[str, Combination]:  # type: ignore[override]
        return dict.fromkeys(("exact", "means", "counts") if self._is_pooled else ("exact",), "cat")

    @abstractmethod
    def exact(self, errors: Array, pixels: Array) -> Array:
        """The score of each tile, given its errors and how many are not holes."""

    @abstractmethod
    def from_sketches(self, means: Array, counts: Array) -> float:
        """The score of several tiles together."""

    def calculate_score(self, batch: Batch) -> Parts:
        sketches = _sketches(batch) if self._is_pooled else {}
        return {"exact": self.exact(batch.error, batch.scored), **sketches}

    def calculate_groups(self, batch: Batch, groups: Groups) -> Parts:
        """`calculate_score`, with an entry for each group of each tile."""
        exact = [
            self.exact(errors[None, None, None], np.array([len(errors)]))[0]
            if len(errors)
            else np.nan
            for errors in groups.split(batch.error)
        ]
        return {"exact": np.array(exact), **(_sketches(batch, groups) if self._is_pooled else {})}

    def finalize(self, exact: Array, **sketches: Array) -> float:
        return float(exact[0]) if len(exact) == 1 else self.from_sketches(**sketches)

    def condense(self, exact: Array, **sketches: Array) -> Parts:
        """Many tiles' parts in a bounded size, so that an interval can pool them many times."""
        return {"exact": exact, **dict(zip(("means", "counts"), thinned(**sketches), strict=True))}


@shared
def _sketches(batch: Batch, groups: Groups | None = None) -> Parts:
    errors = to_host(batch.error) if groups is None else groups.split(batch.error)
    return dict(zip(("means", "counts"), zip(*map(sketch, errors), strict=True), strict=True))


class Nmad(_ErrorQuantile):
    """Normalised median absolute deviation, 1.4826 · median |e − median e|.

    It is the standard deviation of normal errors, and is blind to bias and to outliers.
    """

    def exact(self, errors: Array, pixels: Array) -> Array:
        [median] = percentiles(errors, pixels, [50])
        [deviation] = percentiles(errors, pixels, [50], distance_from=median)
        return 1.4826 * deviation  # type: ignore[no-any-return]

    def from_sketches(self, means: Array, counts: Array) -> float:
        deviations = abs(means.astype(float) - quantile(means, counts, 0.5))
        return 1.4826 * quantile(deviations, counts, 0.5)


class Le90(_ErrorQuantile):
    """Linear error at 90%: the 90th percentile of |e|. It is blind to the worst tenth."""

    def exact(self, errors: Array, pixels: Array) -> Array:
        zero = namespace(errors).zeros(len(errors))
        return percentiles(errors, pixels, [90], distance_from=zero)[0]  # type: ignore[no-any-return]

    def from_sketches(self, means: Array, counts: Array) -> float:
        return quantile(abs(means), counts, 0.9)

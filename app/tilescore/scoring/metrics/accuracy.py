"""The size of the error e: the aligned prediction less the reference."""

from tilescore.scoring.arrays import Array
from tilescore.scoring.batch import Batch, errors
from tilescore.scoring.kernel import Pass
from tilescore.scoring.metric import Metric, Parts
from tilescore.scoring.metrics.base import PassMean, PassRootMean
from tilescore.scoring.selection import percentiles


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

    def calculate_score(self, batch: Batch) -> Parts:
        # What rounding leaves of errors that cancel would otherwise rank aligned models.
        (signed, absolute, _), count = errors(batch).sums, errors(batch).count
        return {"sum": batch.xp.where(abs(signed) > 1e-6 * absolute, signed, 0), "count": count}


class Mae(_OfError):
    """Mean absolute error, mean |e|. It cannot tell a smooth prediction from a detailed one."""

    best = "min"
    output = 1


class Rmse(_OfError, PassRootMean):
    """Root mean square error, √mean e². Broad shapes and outliers outweigh fine detail."""

    best = "min"
    output = 2


class Nmad(Metric):
    """Normalised median absolute deviation, 1.4826 · median |e − median e|.

    It is the standard deviation of normal errors, and is blind to bias and to outliers.
    """

    best = "min"
    unit = "m"
    kinds = ("elevation", "depth", "image")

    def calculate_score(self, batch: Batch) -> Array:
        [median] = percentiles(batch.error, batch.scored, [50])
        [typical] = percentiles(batch.error, batch.scored, [50], distance_from=median)
        return 1.4826 * typical  # type: ignore[no-any-return]


class Le90(Metric):
    """Linear error at 90%: the 90th percentile of |e|. It is blind to the worst tenth."""

    best = "min"
    unit = "m"
    kinds = ("elevation", "depth", "image")

    def calculate_score(self, batch: Batch) -> Array:
        [bound] = percentiles(batch.error, batch.scored, [90], batch.xp.zeros(batch.shape[0]))
        return bound  # type: ignore[no-any-return]

"""Images whose bands are stored in another order."""

from collections.abc import Iterator

import numpy as np

from tilescore.backends.arrays import Array
from tilescore.batches.suspicions.lattice import Sample
from tilescore.batches.suspicions.relatedness import SIGNIFICANT, significance
from tilescore.batches.tile import Tile
from tilescore.schemas.protocol import Protocol
from tilescore.schemas.report import Evidence


def other_bands(protocol: Protocol, tile: Tile, sample: Sample) -> Iterator[Evidence]:
    """Evidence that the prediction's bands match the reference's in another order."""
    if _best_order(*_bands(sample), protocol.align == "none") is None:
        return
    predicted, true = _bands(sample := Sample.close(protocol, tile))
    if (order := _best_order(predicted, true, protocol.align == "none")) is None:
        return
    # A colour cast can imitate a swap in the bands' levels, but not in each band's own pattern.
    unexplained = 1 - np.corrcoef(predicted, true)[: len(true), len(true) :].clip(0) ** 2
    moved = np.flatnonzero(order != np.arange(len(order)))
    if not unexplained[moved, order[moved]].sum() < 0.9 * unexplained[moved, moved].sum() - 1e-6:
        return
    # The sample's bands are already in the order that the encoding gives.
    stored = order[protocol.encoding.band_order(len(order))]
    bands = "".join("rgb"[n] for n in stored) if len(order) == 3 else str((stored + 1).tolist())
    related = significance(sample.prediction, sample.reference) > SIGNIFICANT
    yield Evidence(
        code="bands",
        message="The prediction's bands match the reference's in another order. "
        f"Set `bands: {bands}` in its encoding.",
        needs="some" if related else "nearly_all",
    )


def _bands(sample: Sample) -> tuple[Array, Array]:
    """Each side as [bands, points], where every band of both has a value."""
    sides = sample.prediction_bands, sample.reference_bands
    if sample.moved[0].points == sample.reference.size:
        return sides[0].reshape(len(sides[0]), -1), sides[1].reshape(len(sides[1]), -1)
    scored = ~np.isnan(sample.prediction + sample.reference)
    return sides[0][:, scored], sides[1][:, scored]


def _best_order(predicted: Array, true: Array, is_absolute: bool) -> Array | None:
    """The reference's band that each of the prediction's matches, if that halves their error."""
    if not is_absolute:
        predicted, true = ((side - side.mean()) / side.std() for side in (predicted, true))
    powers = [np.einsum("ij,ij->i", side, side) for side in (predicted, true)]
    errors = powers[0][:, None] + powers[1] - 2 * predicted @ true.T
    if not (errors.min(axis=1) < errors.diagonal() - 1e-9 * powers[1]).any():
        return None
    from scipy.optimize import linear_sum_assignment

    bands, order = linear_sum_assignment(errors)
    if not len(moved := bands[order != bands]):
        return None
    # Blur gives all bands much the same error, which would hide what the order changes.
    before, after = (predicted[moved] - true[each] for each in (moved, order[moved]))
    return order if after.var(axis=0).sum() < before.var(axis=0).sum() / 2 else None

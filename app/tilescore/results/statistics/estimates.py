"""A metric over some tiles, with each independent unit's pull on it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilescore.backends.arrays import Array
from tilescore.errors import Undefined
from tilescore.results.pooling import pooled_value
from tilescore.results.states import State, tiles_of, within
from tilescore.results.statistics import pooled
from tilescore.results.statistics.bounds import LEAST_UNITS, Noise, deviations_of, freedom_of
from tilescore.results.statistics.frame import Frame, Selection
from tilescore.results.table import Rows
from tilescore.schemas.report import MetricInfo

MOST_CLUSTERS = 500
"""More units are dealt into this many clusters, which bounds the calls of `finalize`."""

MOST_ROUGH_CLUSTERS = 20
"""A median or a maximum hardly moves unless much is left out at once."""

ROUNDING = 1e-12
"""Relative differences under this come from arithmetic, not from models."""


@dataclass(frozen=True)
class Estimate:
    """A run's result on a slice. Those of one metric and slice pair up, cluster by cluster."""

    badness: float
    """The result as a number for which lower is better, by which runs are ranked."""
    sign: float
    """−1 for a metric whose best is `max`, else 1."""
    size: float
    """The magnitude of the numbers that went into `badness`, by which rounding is judged."""
    freedom: float
    tiles: int
    """How many tiles have a score."""
    units: int
    clusters: int
    """0 if leaving one out left the metric undefined."""
    deviations: Array
    shares: Array | None = None
    """Each cluster's weight, in proportion. None where they are equal."""

    @property
    def value(self) -> float:
        """The metric's own value. With a target, the tiles' mean distance from it."""
        return self.sign * self.badness + 0.0

    @property
    def rounding(self) -> float:
        """How far `badness` may be from a limit that it equals on paper."""
        return ROUNDING * self.size

    def noise(self) -> Noise | None:
        """The noise of `badness`, or None where too few units tell it."""
        if self.units < LEAST_UNITS or self.clusters < 3:
            return None
        return Noise.of(self.deviations, self.shares, self.clusters, self.freedom)

    def plus(self, weight: float, other: "Estimate") -> "Estimate":
        """This badness plus `weight` times another's, whose noise may cancel its own."""
        shares = [own for own in (self.shares, other.shares) if own is not None]
        return Estimate(
            badness=self.badness + weight * other.badness,
            sign=self.sign,
            size=self.size + abs(weight) * other.size,
            freedom=min(self.freedom, other.freedom),
            tiles=min(self.tiles, other.tiles),
            units=min(self.units, other.units),
            clusters=min(self.clusters, other.clusters),
            deviations=self.deviations + weight * other.deviations,
            shares=shares[0] + shares[-1] if shares else None,
        )

    def to_json(self) -> dict[str, Any]:
        """Plain numbers and lists, which a database can keep."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Undo `to_json`."""
        arrays: dict[str, Any] = {
            k: np.array(v, float) for k, v in fields.items() if type(v) is list
        }
        return cls(**{**fields, **arrays})


def present(frame: Frame, metric: str, rows: Rows) -> Array:
    """The tiles that enter a metric's value. A tile whose score is null may still have a state."""
    if not frame.is_pooled(metric):
        return ~np.isnan(rows.scores)
    entering = np.zeros(len(rows.scores), bool)
    for state in rows.states.values():
        entering[tiles_of(state)] = True
    return entering


def why_null(rows: Rows, selection: Selection) -> str:
    """The reason that a metric has no value on a slice."""
    if selection.stratum and not rows.reasons:
        return f"it is not given for {selection.stratum}, or no tile has that"
    return rows.commonest_reasons()[0]


def tile_badness(info: MetricInfo, scores: Array) -> Array:
    """`MetricInfo.badness` of every tile."""
    badness: Array = info.badness(scores)  # type: ignore[arg-type, assignment]
    return badness


def estimates(
    frame: Frame, metric: str, selection: Selection, runs: Sequence[Mapping[str, Rows]]
) -> list[Estimate]:
    """Each run's estimate, on the selected tiles that all of them have. Raises `Undefined`."""
    terms = frame.terms(metric)
    rough = any(
        frame.is_pooled(name) and not pooled.is_smooth(frame.suite.scorers[name]) for name in terms
    )
    slots = min(selection.count, MOST_ROUGH_CLUSTERS if rough else MOST_CLUSTERS)
    if metric in terms:
        return _of_term(frame, metric, selection, slots, [run[metric] for run in runs])
    most = len(frame.ids)
    totals = [Estimate(0, 1, 0, most, most, most, most, np.zeros(slots))] * len(runs)
    for name, weight in terms.items():
        try:
            own = _of_term(frame, name, selection, slots, [run[name] for run in runs])
        except Undefined:
            raise Undefined(f"{name} is null") from None
        totals = [total.plus(weight, term) for total, term in zip(totals, own, strict=True)]
    return totals


def _of_term(
    frame: Frame, name: str, selection: Selection, slots: int, columns: list[Rows]
) -> list[Estimate]:
    shared = selection.chosen
    for column in columns:
        if not (entering := selection.chosen & present(frame, name, column)).any():
            raise Undefined(why_null(column, selection))
        shared = shared & entering
    if not shared.any():
        raise Undefined("no tile has it in both runs")
    # Slots depend on the slice alone, so that estimates made apart can be paired.
    clusters = selection.units % slots
    used = np.bincount(clusters[shared], minlength=slots) > 0
    if not used.all():
        clusters = (np.cumsum(used) - 1)[clusters]
    return [_of_column(frame, name, own, shared, selection, clusters, used) for own in columns]


def _of_column(
    frame: Frame,
    name: str,
    column: Rows,
    chosen: Array,
    selection: Selection,
    clusters: Array,
    used: Array,
) -> Estimate:
    info, count = frame.metric(name), int(used.sum())
    sign = -1.0 if info.best == "max" else 1.0
    scored = chosen & ~np.isnan(column.scores)
    # A scene without a single score tells little, unless only pooling makes scores at all.
    telling = scored if scored.any() else chosen
    sizes = np.bincount(clusters[telling], minlength=count).astype(float)
    replicates = None
    if not frame.is_pooled(name):
        scores = tile_badness(info, column.scores[chosen])
        badness, size = math.fsum(scores.tolist()) / len(scores), float(abs(scores).mean())
        if count > 1:
            sums = np.bincount(clusters[chosen], scores - badness, count)
            replicates = (sums.sum() - sums) / (len(scores) - sizes)
    else:
        scorer = frame.suite.scorers[name]
        bands = [within(s, chosen) for s in column.states.values() if chosen[tiles_of(s)].any()]
        badness = sign * pooled_value(scorer, bands)
        size, sizes = abs(badness), _pixels(bands, telling, clusters, sizes)
        if count > 1:
            # Parts that are not sums cannot be scaled up to a whole sample, but their pull can.
            stretch = 1 if pooled.is_smooth(scorer) else count / (count - 1)
            with suppress(Undefined):
                replicates = sign * stretch * pooled.replicates(scorer, bands, clusters, count)
    deviations, shares = np.zeros(len(used)), None
    if sizes.max() * np.count_nonzero(sizes) > sizes.sum():
        shares = np.zeros(len(used))
        shares[used] = sizes / sizes.sum()
    if replicates is not None:
        deviations[used] = deviations_of(replicates)
    return Estimate(
        badness=badness,
        sign=sign,
        size=size,
        freedom=freedom_of(sizes),
        tiles=int(telling.sum()),
        units=int(np.count_nonzero(np.bincount(selection.units[telling]))),
        clusters=0 if replicates is None else int(np.count_nonzero(sizes)),
        deviations=deviations,
        shares=shares,
    )


def _pixels(bands: list[State], telling: Array, clusters: Array, tiles: Array) -> Array:
    """Each cluster's weight: its pixels where the metric counts them, and otherwise its tiles."""
    pixels = np.zeros_like(tiles)
    for band in bands:
        if (part := band.get("count")) and part.lengths is None:
            pixels += np.bincount(
                clusters[part.tiles], part.values * telling[part.tiles], len(tiles)
            )
    return pixels if ((pixels > 0) == (tiles > 0)).all() else tiles

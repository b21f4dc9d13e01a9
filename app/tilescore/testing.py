"""The checks that every built-in metric passes, for authors to run on their own.

from tilescore.testing import check_metric

def test_conformance():
    check_metric(WithinTolerance(tolerance=0.5))
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from tilescore.backends.arrays import Array
from tilescore.batches.tile import Tile
from tilescore.evaluation.suite import Suite, suite_for
from tilescore.metrics.base import Metric
from tilescore.metrics.resolving import metric_of, resolve
from tilescore.results import arrow
from tilescore.results.table import Key, ResultsTable

_SETTINGS: dict[str, dict[str, Any]] = {
    "elevation": {"pixel_size": [2.0, 1.5]},
    "depth": {"pixel_size": 1.0},
    "image": {"data_range": 255},
    "mask": {},
}


def check_metric(
    metric: type[Metric] | Metric | str | Mapping[str, Any],
    *,
    shape: tuple[int, int] = (48, 57),
    skip: Collection[str] = (),
    **settings: Any,
) -> None:
    """Raise `AssertionError`, naming the check, unless the metric keeps the rules of scoring.

    `metric` is a class, an instance, a name or a protocol's entry. It is tried on generated tiles
    of `shape`, of the first kind that it takes. Keywords are protocol settings, such as
    `kind="image"`. `skip` names `CHECKS` that do not apply.
    """
    trial = Trial.of(metric, shape, settings)
    for name, check in CHECKS.items():
        try:
            if name not in skip:
                check(trial)
        except AssertionError as error:
            raise AssertionError(f"{trial.name} fails the check {name}: {error}") from None


@dataclass(frozen=True)
class Trial:
    """One metric, and tiles to try it on."""

    suite: Suite
    name: str
    shape: tuple[int, int]

    @classmethod
    def of(cls, metric: object, shape: tuple[int, int], settings: dict[str, Any]) -> "Trial":
        built = metric_of(metric)
        kind = settings.get("kind", built.kinds[0])
        labels = {"labels": getattr(built, "labels", "binary")} if kind == "mask" else {}
        given = {"kind": kind, "metrics": [metric], **_SETTINGS[kind], **labels, **settings}
        suite = suite_for(resolve(given, imports=True))
        return cls(suite, next(iter(suite.scorers)), shape)

    def tile(self, seed: int, shape: tuple[int, int] | None = None) -> Tile:
        """A reference, a prediction that is a noisy copy of it, and any other layers."""
        protocol, rng = self.suite.protocol, np.random.default_rng(seed)
        bands = 3 if protocol.kind == "image" or protocol.labels == "classes" else 1
        size = bands, *(shape or self.shape)
        true = sum(ndimage.gaussian_filter(rng.normal(size=size), (0, s, s)) * s for s in (1, 3, 9))
        noisy = true + 0.15 * rng.normal(size=size)
        if protocol.labels == "classes":
            odds = np.exp(4 * noisy)
            sides = odds / odds.sum(0), np.argmax(true, 0)[None].astype(float)
        elif protocol.kind == "mask":
            sides = 1 / (1 + np.exp(-4 * (noisy - np.median(true)))), (true > np.median(true)) * 1.0
        else:
            sides = 128 + 30 * noisy, 128 + 30 * true
        others = self.suite.layers - {"prediction", "reference", "mask"}
        layers = {name: 0.5 + 0.5 * rng.random((1, *size[1:])) for name in sorted(others)}
        return Tile(f"tile{seed}", {"prediction": sides[0], "reference": sides[1], **layers})

    def results(self, *tiles: Tile) -> ResultsTable:
        records = self.suite.score(tiles)
        for record in records:
            assert record.error is None, record.error
        return records

    def score(self, tile: Tile, **layers: Array) -> float | None:
        [record] = self.results(replace(tile, layers={**tile.layers, **layers}))
        return record.scores[self.name]


def _same(first: float | None, second: float | None, tolerance: float = 1e-5) -> None:
    if first is None or second is None:
        assert first == second, f"{first} and {second} should be equal"
    else:
        assert math.isclose(first, second, rel_tol=tolerance, abs_tol=1e-7), f"{first} ≠ {second}"


def scores_a_plain_tile(trial: Trial) -> None:
    """A complete tile has a score, and the same one each time."""
    [record] = trial.results(trial.tile(0))
    assert record.scores[trial.name] is not None, record.reasons[trial.name]
    _same(record.scores[trial.name], trial.score(trial.tile(0)), 0)


def ignores_invalid_pixels(trial: Trial) -> None:
    """Nothing that lies under the mask changes the score."""
    tile, mask = trial.tile(1), np.ones((1, *trial.shape), bool)
    mask[:, 5:14, 8:19] = False
    for garbage in (np.nan, -3.4e38, 1e20):
        dirty = {name: np.where(mask, layer, garbage) for name, layer in tile.layers.items()}
        _same(trial.score(tile, mask=mask), trial.score(tile, mask=mask, **dirty))


def batches_and_pools(trial: Trial) -> None:
    """Tiles scored together, or alone and stored, give the same scores and the same run."""
    tiles = [trial.tile(seed) for seed in range(3)]
    together = trial.results(*tiles)
    alone = [arrow.from_bytes(arrow.to_bytes(trial.results(tile))) for tile in tiles]
    for one, [other] in zip(together, alone, strict=True):
        _same(one.scores[trial.name], other.scores[trial.name])
    runs = (
        trial.suite.summarize(own).metrics[trial.name]
        for own in (together, ResultsTable.concatenate(alone[::-1]))
    )
    _same(next(runs).value, next(runs).value)


def does_not_grow_with_the_run(trial: Trial) -> None:
    """Three copies of a tile have the value of one. Skip it for a total."""
    table = trial.results(*(replace(trial.tile(7), id=f"copy{n}") for n in range(3)))
    # Pooled quantiles are sketched, and so are only near the exact ones.
    is_sketched = "counts" in table[Key(trial.name)].states.get("", {})
    pooled = trial.suite.summarize(table).metrics[trial.name].value
    _same(next(iter(table)).scores[trial.name], pooled, 1e-2 if is_sketched else 1e-5)


def prefers_the_truth(trial: Trial) -> None:
    """The reference itself scores no worse than a noisy copy. Skip it if there is no reference."""
    tile, info = trial.tile(2), trial.suite.metrics[trial.name]
    noisy, perfect = trial.score(tile), trial.score(tile, prediction=tile.layers["reference"])
    assert noisy is not None
    assert perfect is not None, "a perfect prediction has no score"
    assert info.badness(perfect) <= info.badness(noisy), f"{perfect} is worse than {noisy}"


def cannot_be_dodged(trial: Trial) -> None:
    """A constant prediction gets a score, or keeps the run from being ranked."""
    tile = trial.tile(3)
    constant = np.zeros_like(tile.layers["prediction"])
    records = trial.results(
        tile, replace(tile, id="constant", layers={**tile.layers, "prediction": constant})
    )
    dropped = list(records)[1].scores[trial.name] is None
    assert not dropped or trial.suite.summarize(records).unranked, "its tile left the average"


def survives_odd_tiles(trial: Trial) -> None:
    """Tiny, thin and empty tiles are scored or null. None fails."""
    trial.results(*(trial.tile(4, shape) for shape in [(1, 1), (2, 3), (1, 40), (33, 7)]))
    assert trial.score(trial.tile(5), mask=np.zeros((1, *trial.shape))) is None


def ignores_the_datum(trial: Trial) -> None:
    """Raising both sides by the radius of Mars changes no score of elevation."""
    if trial.suite.protocol.kind == "elevation":
        tile = trial.tile(6)
        raised = {side: tile.layers[side] + 3_396_000 for side in ("prediction", "reference")}
        _same(trial.score(tile), trial.score(tile, **raised), 1e-4)


CHECKS: dict[str, Callable[[Trial], None]] = {
    check.__name__: check
    for check in (
        scores_a_plain_tile,
        ignores_invalid_pixels,
        batches_and_pools,
        does_not_grow_with_the_run,
        prefers_the_truth,
        cannot_be_dodged,
        survives_odd_tiles,
        ignores_the_datum,
    )
}

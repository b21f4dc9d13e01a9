"""What is kept of a run's records to pool them: a few numbers a tile, from one pass."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from tilescore.results import Findings, TileRecord
from tilescore.scoring.arrays import Array
from tilescore.scoring.metric import Parts
from tilescore.scoring.pooling import BANDS, Band
from tilescore.scoring.stages import pooling_failed

if TYPE_CHECKING:
    from tilescore.scoring.suite import Suite

_AT_ONCE = 128
"""Records that are held while their numbers are turned into arrays."""


class Ledger:
    """Reads records once, in any order. A tile's row is its place among those that were scored."""

    def __init__(self, suite: "Suite", records: Iterable[TileRecord]) -> None:
        self.suite = suite
        self.ids: list[str] = []
        self.coverage: list[float] = []
        self.errors: list[tuple[str, str]] = []
        """Each failed tile, and why. It has no row."""
        self.warnings: list[tuple[str, list[str]]] = []
        self.findings: dict[str, Findings] = {}
        self.evaded: dict[int, list[str]] = {}
        self.reasons: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        """By metric and by reason, the tiles that are null."""
        self.reference_values: defaultdict[str, list[float]] = defaultdict(list)
        self._pooled = [name for name, scorer in suite.scorers.items() if scorer.pools_parts]
        self._bands: defaultdict[str, dict[str, list[Band]]] = defaultdict(dict)
        self._faults: dict[str, Exception] = {}
        scores, remaining = [np.empty((0, len(suite.metrics)))], iter(records)
        while some := list(islice(remaining, _AT_ONCE)):
            rows = {row: record for record in some if (row := self._note(record)) is not None}
            if rows:
                table = [[*map(record.scores.get, suite.metrics)] for record in rows.values()]
                scores.append(np.array(table, float))
                for name in self._pooled:
                    self._keep_parts(name, rows)
        self.scores: Array = np.concatenate(scores).T
        """[metrics, rows], in the suite's order, with NaN for null."""

    @classmethod
    def of(cls, suite: "Suite", records: "Iterable[TileRecord] | Ledger") -> "Ledger":
        """The ledger of the records, unless they already are one."""
        return records if isinstance(records, Ledger) else cls(suite, records)

    def bands(self, metric: str, places: Array) -> dict[str, Band]:
        """A pooled metric's parts, with each row moved to its place. Raises `Undefined`."""
        try:
            if metric in self._faults:
                raise self._faults[metric]
            bands = sorted(self._bands[metric].items())
            return {name: Band.joined(pieces, places) for name, pieces in bands}
        except (KeyError, ValueError) as error:
            raise pooling_failed(error) from None

    def commonest_reasons(self, metric: str) -> list[str]:
        """Why the metric is null where it is, starting with the reason of most tiles."""
        reasons = self.reasons[metric]
        return sorted(reasons, key=lambda reason: (-len(reasons[reason]), min(reasons[reason])))

    def _note(self, record: TileRecord) -> int | None:
        """Keep all but the scores and the parts, and return the tile's row."""
        if record.warnings:
            self.warnings.append((record.id, record.warnings))
        if record.findings:
            self.findings[record.id] = record.findings
        if record.error is not None:
            self.errors.append((record.id, record.error))
            return None
        row = len(self.ids)
        self.ids.append(record.id)
        self.coverage.append(record.coverage)
        if record.evaded:
            self.evaded[row] = record.evaded
        for name, reason in record.reasons.items():
            self.reasons[name].setdefault(reason, []).append(record.id)
        for name, details in record.details.items():
            if isinstance(value := details.get("reference_value"), int | float):
                self.reference_values[name].append(value)
        return row

    def _keep_parts(self, metric: str, records: dict[int, TileRecord]) -> None:
        bands: defaultdict[str, dict[int, Parts]] = defaultdict(dict)
        for row, record in records.items():
            if (tile := record.parts.get(metric)) is not None:
                for name, parts in tile.get(BANDS, {"": tile}).items():
                    bands[name][row] = parts
        how = self.suite.scorers[metric].reductions
        try:
            for name, tiles in bands.items():
                self._bands[metric].setdefault(name, []).append(Band.of(tiles, how))
        except (KeyError, ValueError) as error:
            self._faults.setdefault(metric, error)

"""A run's records turned on their side: one metric for all tiles, as arrays and as bytes."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tilescore.results import TileRecord
from tilescore.scoring.arrays import Array
from tilescore.scoring.ledger import Ledger
from tilescore.scoring.metric import Undefined
from tilescore.scoring.pooling import Band, Part
from tilescore.scoring.statistics.frame import Frame
from tilescore.scoring.summary import NO_TILE


@dataclass(frozen=True)
class Column:
    """One metric of one run, in the order of the frame's tiles."""

    scores: Array
    """NaN for null."""
    reason: str
    """Why the metric is null, if it is."""
    bands: dict[str, Band] | None = None
    """What a micro metric pools. None for a mean of scores."""

    @cached_property
    def present(self) -> Array:
        """The tiles that enter the aggregate. A null tile's parts do."""
        if self.bands is None:
            return ~np.isnan(self.scores)
        present = np.zeros(len(self.scores), bool)
        for band in self.bands.values():
            present[band.rows] = True
        return present

    def to_bytes(self, frame: Frame) -> bytes:
        """A line of JSON, and then the arrays that it describes, little-endian."""
        buffers = bytearray()

        def put(array: Array) -> list[Any]:
            array = array.astype(array.dtype.newbyteorder("<"))
            entry = [array.dtype.str, array.shape, len(buffers)]
            buffers.extend(array.tobytes() + bytes(-array.nbytes % 8))
            return entry

        def put_band(band: Band) -> list[Any]:
            rows = put(band.rows)
            parts = {
                name: [put(part.values), rows if part.rows is band.rows else put(part.rows)]
                for name, part in band.parts.items()
            }
            return [rows, parts]

        bands = None if self.bands is None else {n: put_band(own) for n, own in self.bands.items()}
        head = json.dumps([frame.digest, self.reason, put(self.scores), bands]).encode()
        return head + b" " * (-(len(head) + 1) % 8) + b"\n" + buffers

    @classmethod
    def from_bytes(cls, frame: Frame, packed: bytes) -> Self:
        """Undo `to_bytes`, without copying the arrays."""
        start = packed.index(b"\n") + 1
        digest, reason, scores, bands = json.loads(packed[:start])
        if digest != frame.digest:
            raise ValueError("These scores were packed for another set of tiles.")

        def get(entry: list[Any]) -> Array:
            dtype, shape, offset = entry
            return np.frombuffer(packed, dtype, math.prod(shape), start + offset).reshape(shape)

        def get_band(rows: list[Any], parts: Mapping[str, Any]) -> Band:
            return Band(get(rows), {name: Part(*map(get, own)) for name, own in parts.items()})

        return cls(get(scores), reason, bands and {n: get_band(*own) for n, own in bands.items()})


def pack(frame: Frame, records: Iterable[TileRecord] | Ledger) -> dict[str, bytes]:
    """All that statistics needs of a run, by metric. Missing and failed tiles are null."""
    ledger = Ledger.of(frame.suite, records)
    rows = {tile: row for row, tile in enumerate(frame.ids)}
    places = np.array([rows.get(tile, -1) for tile in ledger.ids], np.int32)
    packed = {}
    for name, own in zip(frame.suite.metrics, ledger.scores, strict=True):
        scores = np.full(len(frame.ids), np.nan)
        scores[places[places >= 0]] = own[places >= 0]
        packed[name] = _column(ledger, name, scores, places).to_bytes(frame)
    return packed


def _column(ledger: Ledger, name: str, scores: Array, places: Array) -> Column:
    info, reason = ledger.suite.metrics[name], [*ledger.commonest_reasons(name), NO_TILE][0]
    # A target is ranked by the tiles' distances from it, however its value is pooled.
    by_scores = info.aggregate == "macro" or not isinstance(info.best, str)
    if by_scores or name not in ledger.suite.scorers:
        return Column(scores, reason)
    try:
        return Column(scores, reason, ledger.bands(name, places))
    except Undefined as failure:
        return Column(scores, str(failure), {})

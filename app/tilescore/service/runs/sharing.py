"""Uploads to one run commit one after another, so those that are waiting share a transaction."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from weakref import WeakValueDictionary

from tilescore.errors import TilescoreError
from tilescore.schemas.views import Receipt
from tilescore.service import logs
from tilescore.service.context import Service
from tilescore.service.runs import predictions
from tilescore.service.tokens.access import Caller
from tilescore.service.uploads import Layers


@dataclass(eq=False)
class _Upload:
    tiles: Mapping[str, Layers]
    is_taken: bool = False


@dataclass
class _Line:
    turn: Lock = field(default_factory=Lock)
    waiting: deque[_Upload] = field(default_factory=deque)


_lines: WeakValueDictionary[tuple[str, Caller], _Line] = WeakValueDictionary()


def upload(service: Service, caller: Caller, run_id: str, tiles: Mapping[str, Layers]) -> Receipt:
    """`predictions.upload`, with the outcome that it would have alone."""
    line = _lines.setdefault((run_id, caller), _Line())
    line.waiting.append(own := _Upload(tiles))
    with line.turn:
        if not own.is_taken:
            group = {own, *(line.waiting.popleft() for _ in range(len(line.waiting)))}
            merged = {name: layers for each in group for name, layers in each.tiles.items()}
            # If two name one tile, or any is refused, each has a transaction of its own after all.
            if len(group) > 1 and len(merged) == sum(len(each.tiles) for each in group):
                with suppress(TilescoreError):
                    predictions.upload(service, caller, run_id, merged)
                    for each in group:
                        each.is_taken = True
        if not own.is_taken:
            predictions.upload(service, caller, run_id, tiles)
    logs.label(run=run_id)
    return Receipt(tiles=len(tiles))

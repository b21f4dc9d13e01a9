"""Group commit: uploads to one run commit in turn, so those that wait share one transaction."""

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
from tilescore.service.tokens.service import Caller
from tilescore.service.uploads import Layers


@dataclass(eq=False)
class _Upload:
    tiles: Mapping[str, Layers]
    is_committed: bool = False


@dataclass
class _Queue:
    lock: Lock = field(default_factory=Lock)
    waiting: deque[_Upload] = field(default_factory=deque)


_queues: WeakValueDictionary[tuple[str, Caller], _Queue] = WeakValueDictionary()


def upload(service: Service, caller: Caller, run_id: str, tiles: Mapping[str, Layers]) -> Receipt:
    """`predictions.upload`, with the outcome that it would have alone."""
    queue = _queues.setdefault((run_id, caller), _Queue())
    queue.waiting.append(pending := _Upload(tiles))
    with queue.lock:
        if not pending.is_committed:
            group = {pending, *(queue.waiting.popleft() for _ in range(len(queue.waiting)))}
            merged = {name: layers for each in group for name, layers in each.tiles.items()}
            # If two name one tile, or any is refused, each gets a separate transaction.
            if len(group) > 1 and len(merged) == sum(len(each.tiles) for each in group):
                with suppress(TilescoreError):
                    predictions.upload(service, caller, run_id, merged)
                    for each in group:
                        each.is_committed = True
        if not pending.is_committed:
            predictions.upload(service, caller, run_id, tiles)
    logs.label(run=run_id)
    return Receipt(tiles=len(tiles))

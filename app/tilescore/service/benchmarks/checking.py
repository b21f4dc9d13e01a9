"""Checking a draft's tiles, and reading its references, before it is published.

That can take longer than a request may, so it goes on in a thread, and a repeat of the request
finds it there. No transaction is open meanwhile.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import lru_cache
from threading import Lock, Semaphore, Thread, main_thread

from tilescore.datasets.files import TileFiles
from tilescore.errors import InvalidInput, InvalidLayout, listed
from tilescore.evaluation.references import check_references
from tilescore.evaluation.tiles import check_tile
from tilescore.problems import Unavailable
from tilescore.service.benchmarks.queries import StoredTile, suite_of
from tilescore.service.context import Service
from tilescore.service.database import Database
from tilescore.service.runs.files import StoredRaster
from tilescore.service.tables import Benchmark
from tilescore.service.uploads import headers

_READING = Semaphore(2)
"""Each check holds one tile in memory at a time."""
_STARTING = Lock()


def check(
    service: Service, draft: Benchmark, tiles: Sequence[StoredTile], fingerprint: str
) -> Future[None]:
    """The check of a draft as it is with that `fingerprint`, started unless it already was."""
    with _STARTING:
        started = _checks(service.database, draft.id, fingerprint)
        if not started or _was_interrupted(started[-1]):
            started[:] = [outcome := Future[None]()]
            # As a daemon, it could still be inside GDAL when the process ends.
            arguments = service, draft, tiles, outcome
            Thread(target=_run, args=arguments, name="checking", daemon=False).start()
        return started[-1]


@lru_cache(maxsize=64)
def _checks(database: Database, draft_id: int, fingerprint: str) -> list[Future[None]]:
    """Holds the latest check of a draft's contents."""
    return []


def _was_interrupted(outcome: Future[None]) -> bool:
    """A refusal would be the same again, but an outage of the storage may be over."""
    return outcome.done() and not isinstance(outcome.exception(), InvalidInput | None)


def _run(
    service: Service, draft: Benchmark, tiles: Sequence[StoredTile], outcome: Future[None]
) -> None:
    try:
        _check_headers(draft, tiles)
        with _READING:
            check_references(suite_of(draft), _files(service, tiles))
    except InvalidInput as refusal:
        # The outcome is kept, and a traceback would keep the pixels with it.
        outcome.set_exception(type(refusal)(str(refusal)))
    except Exception as error:
        outcome.set_exception(error)
    else:
        outcome.set_result(None)


def _check_headers(draft: Benchmark, tiles: Sequence[StoredTile]) -> None:
    if not tiles:
        raise InvalidLayout(f"{draft.label} has no tiles. Upload their references, then publish.")
    if bare := [tile.name for tile in tiles if "reference" not in tile.layers]:
        raise InvalidLayout(
            f"These tiles have other layers but no reference: {listed(bare)}. "
            "Upload their references, or start again without them."
        )
    suite = suite_of(draft)
    for tile in tiles:
        check_tile(suite, tile.name, headers(tile.layers), tile.metadata)


def _files(service: Service, tiles: Sequence[StoredTile]) -> Iterator[TileFiles]:
    for tile in tiles:
        if not main_thread().is_alive():
            raise Unavailable("The server is stopping. Publish the draft again once it is back.")
        layers = {name: StoredRaster(service, layer.digest) for name, layer in tile.layers.items()}
        yield TileFiles(tile.name, layers, tile.metadata)

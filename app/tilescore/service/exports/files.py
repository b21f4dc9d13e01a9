"""A run's tiles and a leaderboard as whole files. Refusals are raised before the first line."""

from collections.abc import Iterable, Iterator

from pydantic_core import to_json

from tilescore.evaluate.metadata import TileMetadata
from tilescore.reporting import csv_lines
from tilescore.results import TileResult
from tilescore.service import disclosure
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.context import Service
from tilescore.service.database import chunks
from tilescore.service.paging import Paging
from tilescore.service.runs import queries as runs
from tilescore.service.tables import Run
from tilescore.service.tokens.access import Caller
from tilescore.views import Entry, Format, Leaderboard

ROWS = 1000
"""Read, and sent, at a time."""


def tiles(service: Service, caller: Caller, run: Run, format: Format) -> Iterator[str]:
    """The run's scored and failed tiles, each with its scene and tags."""
    disclosure.require_details(caller, run.benchmark)
    with service.database.read() as session:
        facts = benchmarks.tile_facts(session, run.benchmark.id)
    results = ((own, facts[own.id]) for own in _results(service, caller, run))
    if format == "json":
        return _joined(_json_items(results))
    metrics = list(benchmarks.suite_of(run.benchmark).metrics)
    tags = sorted({tag for own in facts.values() for tag in own.tags})
    header = ["id", "scene", *(f"tag:{tag}" for tag in tags), *metrics]
    rows = (
        [
            *(tile.id, own.scene, *map(own.tags.get, tags), *map(tile.scores.get, metrics)),
            *(tile.coverage, tile.scale, tile.shift, tile.error, " ".join(tile.warnings)),
        ]
        for tile, own in results
    )
    return _joined(csv_lines([*header, "coverage", "scale", "shift", "error", "warnings"], rows))


def leaderboard(board: Leaderboard, format: Format) -> Iterator[str]:
    """A leaderboard, as its caller may see it."""
    if format == "json":
        return iter([board.model_dump_json(), "\n"])
    metrics = list({name: None for entry in board.items for name in entry.metrics})
    distances = [
        name
        for name in metrics
        if any(name in e.metrics and e.metrics[name].distance is not None for e in board.items)
    ]

    def row(entry: Entry) -> list[object]:
        own, interval = entry.metrics, entry.interval
        return [
            *(entry.rank, entry.group, entry.model, entry.version, entry.run),
            " ".join(entry.aliases),
            *(own[name].value if name in own else None for name in metrics),
            *(own[name].distance if name in own else None for name in distances),
            *((interval.low, interval.high) if interval else (None, None)),
            *(entry.coverage, entry.reason),
            to_json(entry.encoding).decode() if entry.encoding else None,
        ]

    header = ["rank", "group", "model", "version", "run", "aliases", *metrics]
    header += [f"{name}:distance" for name in distances]
    ranked = f"{board.sort}:distance" if board.sort in distances else board.sort
    header += [f"{ranked}:low", f"{ranked}:high", "coverage", "reason", "encoding"]
    return _joined(csv_lines(header, map(row, board.items)))


def _results(service: Service, caller: Caller, run: Run) -> Iterator[TileResult]:
    cursor: str | None = "0"
    while cursor is not None:
        page = runs.results(service, caller, run, Paging(int(cursor), ROWS))
        yield from page.items
        cursor = page.next


def _json_items(results: Iterable[tuple[TileResult, TileMetadata]]) -> Iterator[str]:
    yield '{"items": ['
    for number, (tile, own) in enumerate(results):
        item = to_json({**dict(tile), "scene": own.scene, "tags": own.tags}).decode()
        yield f"{',' * bool(number)}\n{item}"
    yield "\n]}\n"


def _joined(lines: Iterable[str]) -> Iterator[str]:
    return map("".join, chunks(lines, ROWS))

"""The entry point: one server, and all that can be done with it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from typing import Any, Self
from uuid import uuid4

from tilescore.client.administration import Administration
from tilescore.client.connection import Connection, route
from tilescore.client.run import Run
from tilescore.client.scenes import send_references
from tilescore.client.standings import Standings
from tilescore.client.uploading import Progress, counting, send_files
from tilescore.errors import InvalidInput, TilescoreError, listed
from tilescore.problems import MissingTiles, StillChecking
from tilescore.schemas.views import BenchmarkView, Page, RunStatus, RunView, TileView

log = logging.getLogger(__name__)

METADATA_TILES = 1000
CHECKING_SECONDS = 30.0
"""How long one request waits while the server reads a draft's references."""


class Client(Standings, Administration):
    """A tilescore server.

    `url` and `token` default to `TILESCORE_URL` and `TILESCORE_TOKEN`, and then to a server that
    the same user runs on this machine. Every failure is a `TilescoreError`. While the server is
    restarting or full, a call that is safe to repeat is tried again for `patience` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 120,
        patience: float = 120,
    ) -> None:
        self._connection = Connection(url, token, timeout, patience)
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        stack = ExitStack()
        stack.callback(self._connection.close)
        for outbox in list(self._connection.outboxes()):
            stack.push(outbox)
        stack.__exit__(*error)

    def close(self) -> None:
        """Flush every run's handle, and close the connections."""
        self.__exit__(None, None, None)

    def run(
        self,
        benchmark: str,
        *,
        model: str,
        version: str | int,
        metadata: Mapping[str, Any] | None = None,
        encoding: Mapping[str, Any] | None = None,
        resume: bool = False,
    ) -> Run:
        """Open a run.

        With `resume`, this token's open run that has the same arguments is returned, if there is
        one. Its tiles are kept, so ask for that only if the same weights predict the rest.
        `encoding` says what its predictions' stored values mean, as in `{"range": [-1, 1]}`.
        """
        new = {
            "benchmark": benchmark,
            "model": model,
            "version": str(version) if isinstance(version, int) else version,
            "metadata": dict(metadata or {}),
            "resume": resume,
        }
        if encoding:
            new["encoding"] = dict(encoding)
        headers = {"Idempotency-Key": uuid4().hex}
        return self.get_run(
            self._connection.call(RunView, "POST", "runs", json=new, headers=headers).id
        )

    def submit(
        self,
        prediction: str | Path,
        benchmark: str,
        *,
        model: str,
        version: str | int,
        metadata: Mapping[str, Any] | None = None,
        encoding: Mapping[str, Any] | None = None,
        partial: bool = False,
        progress: Progress | None = None,
    ) -> Run:
        """Upload a file, folder or archive as a new run, and finish it. A failure cancels it."""
        from tilescore.datasets.folders import is_single, open_predictions
        from tilescore.datasets.names import is_cut_from, pair, source_of

        with open_predictions(prediction) as files:
            run = self.run(
                benchmark,
                model=model,
                version=version,
                metadata=metadata,
                encoding=encoding,
            )
            try:
                wanted = run.missing()
                scenes = list(dict.fromkeys(filter(None, map(source_of, wanted))))
                whole = bool(scenes) and not any(is_cut_from(name, scenes) for name in files)
                wanted, what = (scenes, "scenes") if whole else (wanted, "tiles")
                if len(wanted) == 1 and is_single(Path(prediction)):
                    pairs = dict(zip(files, wanted, strict=True))
                else:
                    kind = self.benchmark(run.view().benchmark).protocol["kind"]
                    pairs = pair(files, wanted, kind)
                tiles = {tile: files[name] for name, tile in pairs.items()}
                if not partial and (absent := [tile for tile in wanted if tile not in tiles]):
                    raise MissingTiles(
                        f"{prediction} lacks {len(absent)} of the {len(wanted)} {what} of "
                        f"{benchmark}: {listed(absent)}. Add them, or pass --partial "
                        "(`partial=True`) for a run that is scored but not ranked."
                    )
                sent = counting(progress, len(tiles))
                if whole:
                    _send_scenes(run, tiles, sent)
                else:
                    send_files(
                        self._connection, route("runs", run.id, "tiles"), tiles.items(), sent
                    )
                run.finish(partial=partial)
            except BaseException:
                (hurry := Event()).set()  # The failure may be that the server is gone.
                with suppress(TilescoreError):
                    self._connection.send("POST", route("runs", run.id, "cancel"), hurry=hurry)
                raise
        return run

    def get_run(self, run_id: str) -> Run:
        """A handle on an existing run."""
        return Run(self._connection, run_id)

    def runs(
        self,
        benchmark: str | None = None,
        *,
        model: str | None = None,
        status: RunStatus | None = None,
        limit: int | None = None,
    ) -> list[RunView]:
        """The runs that this token may read, newest first."""
        return self._connection.items(
            Page[RunView], "runs", limit, benchmark=benchmark, model=model, status=status
        )

    def create_benchmark(
        self,
        name: str,
        reference: str | Path,
        protocol: str | Path | Mapping[str, Any],
        settings: Mapping[str, Any] | None = None,
        *,
        inputs: Sequence[str] | None = None,
        hidden: bool = False,
        tile_size: int | None = None,
        block_size: int | None = None,
        progress: Progress | None = None,
    ) -> BenchmarkView:
        """Publish a file, folder or archive as a benchmark, or as the next revision of one.

        `inputs` are the layers that `submit` tokens may fetch: by default, `ortho`. A `hidden`
        benchmark shows its references and the results of single tiles to admins only. With a
        `tile_size`, each reference is a scene to cut, and blocks of `block_size` pixels can be the
        units of its statistics.
        """
        from tilescore.datasets.folders import open_references
        from tilescore.datasets.layout import layer_warnings
        from tilescore.datasets.polygons import uploads_with, with_polygons
        from tilescore.datasets.protocols import for_cutting, read_protocol, with_models

        source = read_protocol(protocol) if isinstance(protocol, str | Path) else dict(protocol)
        settings, polygons = with_polygons(source, with_models(source, settings))
        if tile_size is not None:
            settings = for_cutting(source, settings)
        if isinstance(source, dict):  # Those that the settings replace may name files.
            for key in settings.keys() & {"metrics", "strata"}:
                source.pop(key, None)
        new: dict[str, Any] = {"name": name, "protocol": source, "settings": settings}
        new["hidden"] = hidden
        if inputs is not None:
            new["inputs"] = list(inputs)
        if tile_size is None and block_size is not None:
            raise InvalidInput("Blocks are made of cut tiles. Give a tile size too.")
        draft = self._connection.call(BenchmarkView, "POST", "benchmarks", json=new)
        with open_references(reference, draft.protocol["kind"]) as references:
            for warning in layer_warnings(references.tiles, [*draft.metric_layers, *draft.inputs]):
                log.warning("%s", warning)
            path = route("benchmarks", draft.id, "tiles")
            if tile_size is None:
                sent, metadata = counting(progress, len(references.tiles)), references.metadata
                tiles = uploads_with(references.tiles.items(), polygons)
                send_files(self._connection, path, tiles, sent)
            else:
                metadata = send_references(
                    self._connection,
                    path,
                    references,
                    draft.protocol,
                    polygons,
                    (tile_size, block_size),
                    progress,
                )
        rows = list(metadata.items())
        for start in range(0, len(rows), METADATA_TILES):
            self._connection.send("PATCH", path, json=dict(rows[start : start + METADATA_TILES]))
        path, query = route("benchmarks", draft.id, "publish"), {"wait": CHECKING_SECONDS}
        while True:
            with suppress(StillChecking):
                return self._connection.call(BenchmarkView, "POST", path, query=query)

    def set_visibility(
        self, benchmark: str, *, hidden: bool | None = None, public: bool | None = None
    ) -> BenchmarkView:
        """Hide all of a benchmark's revisions, or let anybody read their leaderboards."""
        wanted = {"hidden": hidden, "public": public}
        path = route("benchmarks", benchmark)
        return self._connection.call(BenchmarkView, "PATCH", path, json=wanted)

    def rescore(self, benchmark: str) -> list[Run]:
        """Rescore each model version that this revision, with today's metrics, has yet to score."""
        path = route("benchmarks", benchmark, "rescore")
        return [
            self.get_run(r.id) for r in self._connection.call(Page[RunView], "POST", path).items
        ]

    def delete_benchmark(self, benchmark: str, *, with_runs: bool = False) -> None:
        """Delete a revision such as `mars@2`, or for a bare name all of them, for good."""
        path, query = route("benchmarks", benchmark), {"with_runs": with_runs}
        self._connection.send("DELETE", path, query=query, repeatable=False)

    def benchmarks(self) -> list[BenchmarkView]:
        """Every published revision, newest first."""
        return self._connection.items(Page[BenchmarkView], "benchmarks")

    def benchmark(self, benchmark: str) -> BenchmarkView:
        """A benchmark's protocol, metrics and layers."""
        return self._connection.call(BenchmarkView, "GET", route("benchmarks", benchmark))

    def tiles(self, benchmark: str) -> list[TileView]:
        """The ids and shapes to predict."""
        return self._connection.items(Page[TileView], route("benchmarks", benchmark, "tiles"))

    def layer(self, benchmark: str, tile_id: str, layer: str) -> bytes:
        """One of a tile's raster files, such as its `ortho`."""
        return self._connection.send("GET", route("benchmarks", benchmark, "tiles", tile_id, layer))


def _send_scenes(
    run: Run, scenes: Mapping[str, Mapping[str, Path]], sent: Callable[[int], None] | None
) -> None:
    from tilescore.datasets.layout import tile_layers

    for done, (scene, layers) in enumerate(scenes.items(), 1):
        for layer, path in tile_layers(layers, {}).items():
            run.put_scene(scene, path, layer=layer)
        if sent:
            sent(done)

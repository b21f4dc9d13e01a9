"""Reading results in each deployment and through each interface, idle and under load.

python -m benchmarks.answers [DEPLOYMENT...]

Times are medians in SSIM calls. Under load, another process uploads 512² tiles without pause.
"""

import statistics
import sys
import time
from contextlib import contextmanager
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import insert, literal, null, select

from benchmarks.harness import head, rounded, row, unit
from benchmarks.tiles import PROTOCOL, Tiles
from benchmarks.uploads import DEPLOYMENTS, deployed, put
from tests.service.servers import until
from tests.service.terrain import npy
from tilescore.service.tables import Run, RunResult

SCORED, RUNS, MODELS = 8, 1_000, 25
REPEATS, PATIENCE = 15, 1.5
"""A call is repeated this often, or for this many seconds."""


def scored(client, name, tiles, noise):
    rng = np.random.default_rng()
    with client.run(name, model="scored", version=str(noise)) as run:
        for tile, values in tiles.fresh():
            run.put(tile, values + noise * rng.standard_normal(values.shape, np.float32))
    return run.wait().id


def copy_runs(rig, sources):
    """Scoring a thousand runs would take half an hour, so a few are scored and the rest copied."""

    def copy(session, table, key, source, **changes):
        columns = table.__table__.c
        values = [changes.get(own.name, own) for own in columns]
        rows = select(*values).where(columns[key] == source)
        session.execute(insert(table).from_select(list(columns), rows))

    with rig.database.write() as session:
        for n in range(len(sources), RUNS):
            new, source = literal(f"r{n:012x}"), sources[n % len(sources)]
            names = {"model": literal(f"model{n % MODELS}"), "version": literal(str(n))}
            copy(
                session,
                Run,
                "id",
                source,
                id=new,
                submission_id=literal(RUNS + n),
                idempotency_key=null(),
                **names,
            )
            copy(session, RunResult, "run_id", source, run_id=new)


def questions(rig, client, http, sets, policy_file):
    """For each: the HTTP call, the Python call and the command, where there is one."""
    baseline, large = (scored(client, "large", sets["large"], noise) for noise in (0, 0.01))
    copy_runs(rig, [scored(client, "busy", sets["busy"], n / 500) for n in range(SCORED)])
    drawn, run = scored(client, "wide", sets["wide"], 0), client.get_run(large)
    margins, tiles = count(1), iter(sets["wide"].ids)
    live, predictions = client.run("wide", model="live", version="1"), sets["wide"].fresh()
    metrics = [metric.name for metric in client.benchmark("large").metrics][:10]

    def policy():
        """A repeated gate would store nothing."""
        rules = [{"metric": name, "max_regression": next(margins) / 100} for name in metrics]
        return {"baseline": baseline, "rules": rules}

    def gate_command():
        policy_file.write_text(repr(policy()))
        rig.command("gate", large, "--policy", policy_file, codes=(0, 1, 3))

    def tile_by_http():
        tile, values = next(predictions)
        path = f"/v1/runs/{live.id}/tiles/{tile}"
        http.put(path, content=npy(values)).raise_for_status()
        assert http.get(path, params={"wait": 60}).json()["scores"]

    def tile_by_python():
        tile, values = next(predictions)
        live.put(tile, values)
        assert live.tile(tile).scores

    def get(path):
        return lambda: http.get(path() if callable(path) else path).raise_for_status()

    def command(line):
        return lambda: rig.command(*line.split())

    board = "/v1/benchmarks/busy/leaderboard"
    return {
        "a 512² tile, upload to score": (tile_by_http, tile_by_python),
        "leaderboard of 1,000 runs, first 100": (
            get(board),
            lambda: client.leaderboard("busy", limit=100),
            command("leaderboard busy --limit 100"),
        ),
        "its last 100": (get(f"{board}?cursor=900"),),
        "all 1,000 rows": (get(f"{board}?limit=1000"), lambda: client.leaderboard("busy")),
        "all 1,000 rows, in one metric": (
            get(f"{board}?limit=1000&metric=rmse"),
            lambda: client.leaderboard("busy", metrics=["rmse"]),
        ),
        "its first 100 on a slice": (
            get(f"{board}?slice=terrain=kind3"),
            lambda: client.leaderboard("busy", slice={"terrain": "kind3"}, limit=100),
            command("leaderboard busy --slice terrain=kind3 --limit 100"),
        ),
        "worst 20 of 10,000 tiles": (
            get(f"/v1/runs/{large}/tiles?worst=rmse&limit=20"),
            lambda: run.tiles(worst="rmse", limit=20),
            command(f"tiles {large} --worst rmse --limit 20"),
        ),
        "a run of 10,000 tiles": (get(f"/v1/runs/{large}"), run.view, command(f"run {large}")),
        "its comparison in 22 metrics": (
            get(f"/v1/runs/{large}/comparison?baseline={baseline}"),
            lambda: run.compare(baseline),
            command(f"compare {large} {baseline}"),
        ),
        "its gate of ten rules": (
            lambda: http.post(f"/v1/runs/{large}/gates", json=policy()).raise_for_status(),
            lambda: run.gate(policy()),
            gate_command,
        ),
        "its CSV": (get(f"/v1/runs/{large}/export"), run.export, command(f"export {large}")),
        "leaderboard page": (get("/benchmarks/busy"),),
        "run page": (get(f"/runs/{large}"),),
        "comparison page": (get(f"/runs/{large}/compare/{baseline}"),),
        "page of a 512² tile": (get(lambda: f"/runs/{drawn}/tiles/{next(tiles)}"),),
        "its error map": (get(lambda: f"/v1/runs/{drawn}/tiles/{next(tiles)}/maps/error.png"),),
    }


def seconds_of(call, repeats=REPEATS):
    times = []
    while len(times) < repeats and sum(times) < PATIENCE:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def idle_times(*calls):
    """In SSIM calls: the very first call, and then each interface's median."""
    seconds = seconds_of(calls[0], 1) + [statistics.median(seconds_of(call)) for call in calls]
    ssim = unit()
    return [own / ssim for own in seconds]


@contextmanager
def saturated(rig, client, tiles):
    def upload():
        while True:
            put(rig, tiles, "wide")()

    (uploader := get_context("fork").Process(target=upload)).start()
    try:
        until(lambda: any(run.progress.queued for run in client.runs("wide", model="put")))
        yield
    finally:
        uploader.kill()
        uploader.join()


def time_deployment(rig, sets):
    with rig.client() as client, rig.http() as http:
        for name, tiles in sets.items():
            client.create_benchmark(name, tiles.references, PROTOCOL)
        asked = questions(rig, client, http, sets, rig.folder / "policy.yaml")
        idle = {name: idle_times(*calls) for name, calls in asked.items()}
        ssim = unit()
        with saturated(rig, client, sets["wide"]):
            for name, calls in asked.items():
                loaded = [seconds / ssim for seconds in seconds_of(calls[0])]
                cells = [*map(rounded, idle[name]), "", ""][:4]
                row(name, *cells, f"{rounded(statistics.median(loaded))} ({rounded(max(loaded))})")


def main(deployments):
    with TemporaryDirectory(prefix="tilescore-tiles-") as inputs:
        shapes = {"large": (64, 10_000), "busy": (64, 1_000), "wide": (512, 300)}
        sets = {name: Tiles(Path(inputs, name), *shape) for name, shape in shapes.items()}
        for deployment in deployments or DEPLOYMENTS:
            head(deployment, "first call", "HTTP", "Python", "command", "HTTP under load (worst)")
            with deployed(deployment) as rig:
                time_deployment(rig, sets)


if __name__ == "__main__":
    main(sys.argv[1:])

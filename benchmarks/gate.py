"""A ten-rule gate on 10,000 tiles, and a leaderboard's statistics, on one core, in SSIM calls.

python -m benchmarks.gate
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import interleaved, ssim_call
from tilescore.evaluate.metadata import TileMetadata
from tilescore.results import TileRecord
from tilescore.scoring import statistics
from tilescore.scoring.protocol import resolve
from tilescore.scoring.statistics.columns import Column
from tilescore.scoring.suite import suite_for
from tilescore.verdicts import Policy

TILES, RUNS, CLASSES, REPEATS = 10_000, 1_000, 150, 4


def errors(rng):
    return {"sum": rng.lognormal(8, 0.5), "count": int(rng.integers(1_000, 10_000))}


def classes(rng):
    hits, extra, missed = rng.integers(1, 500, (3, 10))
    parts = np.sort(rng.choice(CLASSES, 10, replace=False)), hits, hits + extra, hits + missed
    return dict(zip(("labels", "hits", "predicted", "true"), map(list, parts), strict=True))


CASES = {
    "macro RMSE, 100 scenes": ("terrain-metric", "rmse", "macro", errors, 100),
    "macro RMSE, no scenes": ("terrain-metric", "rmse", "macro", errors, 0),
    "micro RMSE, no scenes": ("terrain-metric", "rmse", "micro", errors, 0),
    f"mIoU of {CLASSES} classes, no scenes": ("segmentation", "miou", "micro", classes, 0),
}


def tiles_in(scenes):
    return {
        f"t{k:05}": TileMetadata(scene=f"s{k % scenes}" if scenes else None) for k in range(TILES)
    }


def records_of(rng, suite, ids, parts_of):
    """Records in which ten metrics have the same parts. Nothing is shared between rules."""
    scorer = next(iter(suite.scorers.values()))
    for tile_id in ids:
        parts = parts_of(rng)
        scores, parts = (dict.fromkeys(suite.scorers, x) for x in (scorer.score(parts), parts))
        yield TileRecord(id=tile_id, coverage=1, scores=scores, parts=parts)


def timed(jobs):
    """Each job in SSIM calls and milliseconds."""
    jobs = {name: lambda _, job=job: job() for name, job in jobs.items()}
    seconds = interleaved({**jobs, "warming": ssim_call, "unit": ssim_call}, range(REPEATS))
    return [f"{seconds[n] / seconds['unit']:.1f} ({seconds[n] * 1e3:.0f} ms)" for n in jobs]


def time_gate(rng, preset, metric, aggregate, parts_of, scenes):
    metrics = [{"metric": metric, "name": f"m{k}", "aggregate": aggregate} for k in range(10)]
    suite, tiles = suite_for(resolve(preset, {"metrics": metrics})), tiles_in(scenes)
    frame = statistics.Frame(suite, tiles)
    records = {name: list(records_of(rng, suite, tiles, parts_of)) for name in "ab"}
    common = {"benchmark": "b@1", "metric_versions": {}, "unranked": None}
    run, baseline = (
        statistics.ScoredRun(id=name, columns=statistics.pack(frame, own), **common)
        for name, own in records.items()
    )
    rules = [{"metric": name, "max_regression": "1%"} for name in suite.metrics]
    policy = Policy(baseline="b", rules=rules)

    def gate():
        verdict = statistics.gate(statistics.Frame(suite, tiles), policy, run, {"b": baseline})
        assert all(check.bounds for check in verdict.checks)

    return timed({"gate": gate, "pack": partial(statistics.pack, frame, records["a"])})


def time_leaderboard(rng):
    suite = suite_for(resolve("terrain-metric", {"metrics": ["rmse"]}))
    frame = statistics.Frame(suite, tiles_in(0))
    columns = [
        {"rmse": Column(rng.lognormal(run / RUNS, 0.5, TILES), "").to_bytes(frame)}
        for run in range(RUNS)
    ]

    def estimates():
        return [statistics.estimate(frame, own, "rmse") for own in columns]

    stored = [own.to_bytes() for own in estimates()]

    def rank():
        ranked = sorted(map(statistics.Estimate.from_bytes, stored), key=lambda own: own.badness)
        return list(statistics.groups(ranked)), [statistics.interval(own) for own in ranked]

    return timed({"rank": rank, "estimates": estimates})


def main():
    rng = np.random.default_rng()
    print(f"| ten regression rules on | the gate | packing a run, once |\n{'|---' * 3}|")
    for name, case in CASES.items():
        print(f"| {name} | {' | '.join(time_gate(rng, *case))} |", flush=True)
    ranking, estimating = time_leaderboard(rng)
    print(f"\nGroups and intervals of {RUNS:,} runs, from stored estimates: {ranking}")
    print(f"Making those estimates from packed runs: {estimating}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

"""How often a regression rule passes a model at its margin, and a clearly better one.

python -m benchmarks.gate_simulation [TRIALS]
"""

import sys
from collections import Counter
from itertools import product

import numpy as np
from scipy import stats

from tilescore.datasets.metadata import TileMetadata
from tilescore.evaluation.suite import suite_for
from tilescore.metrics.resolving import resolve
from tilescore.results.states import Part
from tilescore.results.statistics import Frame, ScoredRun, gate
from tilescore.results.table import Key, Rows
from tilescore.schemas.verdicts import Policy

SCENES = 5, 10, 50
TRIALS_A_LAYOUT = 20
CLEARLY_BETTER = 2
"""How far inside the margin, in standard deviations of the scenes' differences."""

SIZES = {
    "equal": lambda rng, scenes: np.full(scenes, 12),
    "unequal": lambda rng, scenes: np.ceil(rng.lognormal(2, 1, scenes)).astype(int),
    "half in one": lambda rng, scenes: np.array([4 * (scenes - 1)] + [4] * (scenes - 1)),
}
"""Tiles in each scene."""


def normal(rng, scene_of):
    """Each tile's difference, with mean 0. Half of its variance is shared within the scene."""
    return rng.standard_normal(scene_of[-1] + 1)[scene_of] + rng.standard_normal(len(scene_of))


def lognormal(rng, scene_of):
    """Scenes that mostly improve a little, and rarely regress a lot. σ is 1, the spread 1."""
    scenes = (rng.lognormal(0, 1, scene_of[-1] + 1) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
    return scenes[scene_of] + 0.1 * rng.standard_normal(len(scene_of))


def macro(rng, scene_of, differences):
    """Rows whose means differ by the margin, 0.1, plus 0.05 of `differences`."""
    before = 1 + rng.lognormal(0, 0.5, scene_of[-1] + 1)[scene_of]
    after = before + 0.1 + 0.05 * differences
    return Rows(after), Rows(before), after - before - 0.1


def micro(rng, scene_of, differences):
    """Pooled RMSEs that differ by the margin, 5%, on tiles of unlike size and difficulty."""
    rows, count = np.arange(len(scene_of)), rng.integers(1_000, 10_000, len(scene_of))
    before = rng.lognormal(0, 0.5, scene_of[-1] + 1)[scene_of]
    after = before * 1.05**2 * (1 + 0.05 * differences)

    def column(mse):
        parts = {"sum": Part(rows, mse * count), "count": Part(rows, count)}
        return Rows(np.sqrt(mse), {}, {"": parts})

    return column(after), column(before), np.sqrt(after) - 1.05 * np.sqrt(before)


CASES = {
    "normal": (normal, macro, 0.1),
    "normal, micro": (normal, micro, "5%"),
    "lognormal": (lognormal, macro, 0.1),
}


def simulate(case, sizes, scenes, trials, better=0):
    """The share of each verdict of the real gate, and of passes by a t bound on scene means."""
    rng = np.random.default_rng([scenes, list(CASES).index(case), list(SIZES).index(sizes)])
    differ, runs_of, margin = CASES[case]
    metrics = [{"metric": "rmse", "aggregate": runs_of.__name__}]
    suite = suite_for(resolve("terrain-metric", {"metrics": metrics}))
    policy = Policy(baseline="b", rules=[{"metric": "rmse", "max_regression": margin}])
    tally, t = Counter(), stats.t.ppf(0.95, scenes - 1)
    for trial in range(trials):
        if trial % TRIALS_A_LAYOUT == 0:
            scene_of = np.arange(scenes).repeat(SIZES[sizes](rng, scenes))
            tiles = {f"{k:06}": TileMetadata(scene=f"s{own}") for k, own in enumerate(scene_of)}
            frame = Frame(suite, tiles)
        after, before, excess = runs_of(rng, scene_of, differ(rng, scene_of) - better)
        verdict = gate(frame, policy, _run("a", after), {"b": _run("b", before)})
        means = np.bincount(scene_of, excess) / np.bincount(scene_of)
        tally[verdict.status] += 1
        tally["t"] += means.mean() + t * means.std(ddof=1) / np.sqrt(scenes) <= 0
    return {name: tally[name] / trials for name in ("pass", "fail", "t")}


def _run(name, rows):
    table = {Key("rmse"): rows}
    return ScoredRun(id=name, benchmark="b@1", metric_versions={}, unranked=None, table=table)


def main(trials=4000):
    print("| differences | scene sizes | at the margin: passes | fails | plain t passes ", end="")
    print(f"| clearly better: passes |\n{'|---' * 6}|")
    for case, sizes in product(CASES, SIZES):
        level = [simulate(case, sizes, scenes, trials) for scenes in SCENES]
        power = [simulate(case, sizes, scenes, trials // 4, CLEARLY_BETTER) for scenes in SCENES]
        cells = [
            " / ".join(f"{100 * own[name]:.1f}" for own in shares)
            for shares, name in ((level, "pass"), (level, "fail"), (level, "t"), (power, "pass"))
        ]
        print(f"| {case} | {sizes} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

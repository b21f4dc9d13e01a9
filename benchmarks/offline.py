"""Scoring a folder with no server, through Python and the command, on all cores and on one.

python -m benchmarks.offline

Each time is from a new process: the command's has its start in it, and Python's has only the call.
Linux only.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import head, rounded, row, unit
from benchmarks.tiles import GRID, PROTOCOL, Tiles
from tests.service.servers import TILESCORE

CALL = """
import sys, time, tilescore
warm_up, references, predictions, protocol = sys.argv[1:]
tilescore.score(warm_up + "/predictions", warm_up + "/references", protocol, device="cpu")
start = time.perf_counter()
report = tilescore.score(predictions, references, protocol, device="cpu")
print(time.perf_counter() - start)
assert report.unranked is None
"""


def run(command, cores):
    def pin():
        os.sched_setaffinity(0, cores)

    return subprocess.run(command, preexec_fn=pin, check=True, capture_output=True).stdout


def python(small, references, predictions, cores):
    return float(run([sys.executable, "-c", CALL, small, references, predictions, PROTOCOL], cores))


def command(_small, references, predictions, cores):
    start = time.perf_counter()
    options = [f"--protocol={PROTOCOL}", "--device=cpu"]
    run([*TILESCORE, "score", predictions, references, *options], cores)
    return time.perf_counter() - start


def main():
    cores, last = sorted(os.sched_getaffinity(0)), {}
    head(
        *("tiles", "interface", "SSIM calls a tile", "tiles a second"),
        *("against one core", "time against a tenth of the tiles"),
    )
    for size, counts in GRID.items():
        for count in counts:
            with TemporaryDirectory(prefix="tilescore-tiles-") as folder:
                (small := Tiles(Path(folder, "small"), size, 1)).fresh_folder()
                tiles = Tiles(Path(folder, "tiles"), size, count)
                paths = small.folder, tiles.references, tiles.fresh_folder()
                os.sync()
                python(small.folder, small.references, small.fresh_folder(), cores)  # Compiles.
                for name, job in {
                    "`tilescore.score`": python,
                    "`tilescore score`": command,
                }.items():
                    seconds = last[name, size, count] = job(*paths, cores)
                    calls, tenth = seconds / unit(), last.get((name, size, count / 10))
                    row(
                        *(f"{count:,} of {size}²", name, rounded(calls / count)),
                        rounded(count / seconds),
                        f"{seconds / job(*paths, cores[:1]):.2f}",
                        f"{seconds / tenth:.1f}×" if tenth else "",
                    )


if __name__ == "__main__":
    main()

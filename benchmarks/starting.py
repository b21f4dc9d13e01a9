"""Whole processes that do next to nothing, with Python's own start, in SSIM calls.

python -m benchmarks.starting
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import head, interleaved, row, unit
from benchmarks.tiles import PROTOCOL, Tiles
from tests.service.servers import TILESCORE

REPEATS = 8


def main():
    with TemporaryDirectory() as folder:
        tiles = Tiles(Path(folder), 512, 1)
        sides = tiles.fresh_folder(), tiles.references
        commands = {
            "`tilescore --help`": [*TILESCORE, "--help"],
            "`from tilescore import Client`": [
                sys.executable,
                "-c",
                "from tilescore import Client",
            ],
            "`tilescore score` of one 512² tile": [
                *(*TILESCORE, "score", *sides, f"--protocol={PROTOCOL}", "--device=cpu")
            ],
        }
        jobs = {
            name: lambda _, own=own: subprocess.run(own, check=True, capture_output=True)
            for name, own in commands.items()
        }
        head("process", "SSIM calls", "seconds")
        for name, seconds in interleaved(jobs, range(REPEATS)).items():
            row(name, f"{seconds / unit():.0f}", f"{seconds:.2f}")


if __name__ == "__main__":
    main()

"""Wrote `released_states`: a backup with runs of each kind of data, whose metrics pool, and in
`answers.json` what the release said of them.

It runs only in a checkout of that release, with these `make_` files copied in.
`python -m tests.service.make_released_states`
"""

import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tilescore.evaluate.metadata import TileMetadata

from tests.service import direct
from tests.service.make_first_format import keep
from tilescore.service.benchmarks import drafts
from tilescore.service.comparisons.queries import slices
from tilescore.service.paging import Paging
from tilescore.service.requests import NewBenchmark
from tilescore.service.runs import lifecycle, queries
from tilescore.service.storage.backup import back_up
from tilescore.service.uploads import Upload, stored_layers

FOLDER = Path(__file__).with_name("released_states")
RNG = np.random.default_rng(0)
SIZE = (12, 12)


def heights():
    reference = np.float32(RNG.uniform(1, 50, SIZE))
    reference[0, 0] = np.nan
    return reference, np.float32(reference + RNG.normal(0, 1, SIZE))


def classes():
    reference = RNG.integers(0, RNG.integers(2, 5), SIZE, np.uint8)
    return reference, np.where(RNG.random(SIZE) < 0.2, np.uint8(1), reference)


def named_bands():
    reference = {name: RNG.integers(8, 240, SIZE, np.uint8) for name in ("nir", "red")}
    return reference, {n: b + RNG.integers(0, 8, SIZE, np.uint8) for n, b in reference.items()}


def pooled(*names, **protocol):
    return {**protocol, "aggregate": "micro", "metrics": list(names)}


BENCHMARKS = {
    "heights": (pooled("rmse", "nmad", "slope_rmse", kind="elevation", pixel_size=1), heights),
    "classes": (pooled("miou", "pixel_accuracy", kind="mask", labels="classes"), classes),
    "bands": (pooled("psnr", "l1", kind="image"), named_bands),
}


def saved(values):
    file = io.BytesIO()
    np.savez(file, **values) if isinstance(values, dict) else np.save(file, values)
    return file.getvalue()


def answers_for(service, name, protocol, make):
    caller, pairs = direct.admin(service), {tile: make() for tile in "abcd"}
    if make is heights:  # No metric has a score on this tile.
        pairs["d"][0][:] = np.nan
    draft = drafts.create(service, NewBenchmark(name=name, protocol=protocol))
    tags = {tile: TileMetadata(tags={"half": str(n % 2)}) for n, tile in enumerate(pairs)}
    with stored_layers(service, [(t, "reference", saved(p[0])) for t, p in pairs.items()]) as sent:
        drafts.add(service, draft.label, Upload(sent.tiles, tags))
    drafts.publish(service, draft.label)
    with stored_layers(service, [(t, "prediction", saved(p[1])) for t, p in pairs.items()]) as sent:
        run_id = lifecycle.submit(service, caller, direct.new_run(name), sent.tiles)
    direct.drain(service)
    run = queries.visible(service, caller, run_id)
    halves = {
        metric: [
            half.metrics[metric].value
            for half in slices(service, caller, run, "half", metric, Paging()).items
        ]
        for metric in protocol["metrics"]
    }
    tiles = [tile.model_dump() for tile in queries.results(service, caller, run, Paging()).items]
    return run_id, {"halves": halves, "tiles": tiles}


def main(scratch):
    with direct.deployment(scratch / "data") as service:
        answers = dict(answers_for(service, name, *each) for name, each in BENCHMARKS.items())
        back_up(service, backup := scratch / "backup")
    keep(backup, "0005", FOLDER)
    (FOLDER / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))

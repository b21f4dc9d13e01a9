"""Wrote `released_format`: a backup, which is a data folder too, as migration 0005 left it.

Later releases have to open that folder as it is, so this runs only in a checkout of that release,
with these `make_` files copied in. `python -m tests.service.make_released_format`
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tilescore.evaluate.folders import open_references
from tilescore.evaluate.scenes import Tiling, cut_references
from tilescore.verdicts import Policy

from tests.service import direct
from tests.service.make_first_format import keep
from tests.service.terrain import npy
from tilescore.service.aliases import moves
from tilescore.service.benchmarks import drafts
from tilescore.service.benchmarks.queries import suite_of
from tilescore.service.gates import verdicts
from tilescore.service.requests import NewBenchmark, NewPromotion, NewRun
from tilescore.service.runs import cutting, lifecycle, predictions, queries
from tilescore.service.storage.backup import back_up
from tilescore.service.uploads import Upload, stored_layers

FOLDER = Path(__file__).with_name("released_format")
SCENE_PROTOCOL = {
    "kind": "elevation",
    "pixel_size": 1.0,
    "align": "shift",
    "align_over": "scene",
    "resample": "nearest",
    "metrics": ["rmse"],
}


def submit(service, version, offset, tiles="ab", finish=True):
    caller = direct.admin(service)
    run = lifecycle.open_run(service, caller, direct.new_run("b", version), f"key-{offset}")
    predictions.upload(service, caller, run, direct.stored(service, tiles, "prediction", offset))
    if finish:
        lifecycle.finish(service, run)
    return run


def submit_scene(service, scratch, version, finish):
    """Its left half is 1 m too high and its right half 1 m too low, at half the resolution."""
    caller, ground = direct.admin(service), np.random.default_rng(0).integers(1, 50, (8, 16))
    (scratch / "gale.npy").write_bytes(npy(np.float32(np.kron(ground, np.ones((2, 2))))))
    draft = drafts.create(service, NewBenchmark(name="scenes", protocol=SCENE_PROTOCOL))
    with open_references(scratch / "gale.npy") as references:
        tiles = list(cut_references(suite_of(draft).protocol, references, Tiling(16)))
    with stored_layers(service, [(t.id, "reference", t.layers["reference"]) for t in tiles]) as cut:
        drafts.add(service, draft.label, Upload(cut.tiles, {t.id: t.metadata for t in tiles}))
    drafts.publish(service, draft.label)
    new = NewRun(benchmark="scenes", model="m", version=version)
    run = queries.visible(service, caller, lifecycle.open_run(service, caller, new))
    (path := scratch / "model.npy").write_bytes(npy(np.float32(ground + np.repeat([1, -1], 8))))
    cutting.upload(service, caller, run, cutting.tiles_of(service, run, "gale"), "prediction", path)
    if finish:
        lifecycle.finish(service, run.id)


def main(scratch):
    with direct.deployment(scratch / "data") as service:
        caller = direct.admin(service)
        direct.publish(service, "ab", offset=-1)
        promoted = submit(service, "1", 2)
        direct.drain(service)
        moves.promote(service, caller, "b", "production", NewPromotion(run=promoted))
        direct.publish(service, "ab")
        submit(service, "1", 3)  # It takes the row, so that only the alias means the first.
        submit(service, "2", 9)
        gated = submit(service, "2", 1)
        submit(service, "open", 4, "a", finish=False)
        pooling = submit(service, "pooling", 5, finish=False)
        submit_scene(service, scratch, "1", finish=True)
        submit_scene(service, scratch, "open", finish=False)
        direct.drain(service)
        rules = [{"metric": "rmse", "max_regression": 0}]
        policy = Policy(baseline="production", confidence=None, rules=rules)
        verdicts.gate(service, caller, gated, policy, allow_no_baseline=False)
        lifecycle.finish(service, pooling)
        submit(service, "queued", 6)
        back_up(service, backup := scratch / "backup")
    keep(backup, "0005", FOLDER)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))

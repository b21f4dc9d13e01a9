"""Runs with chosen scores, and runs scored from small rasters."""

import numpy as np

from tests.scoring.surfaces import suite, tile
from tilescore.datasets.metadata import TileMetadata
from tilescore.results import arrow
from tilescore.results.statistics import Frame, ScoredRun, gate
from tilescore.results.table import Key, ResultsTable, Rows
from tilescore.schemas.report import TileOutcome
from tilescore.schemas.verdicts import Policy


def frame_of(tiles, scene=lambda k: None, tags=lambda k: {}, protocol="terrain-metric", **settings):
    settings.setdefault("metrics", ["rmse", "delta_1", "bias"])
    labels = {f"t{k:04}": TileMetadata(scene=scene(k), tags=tags(k)) for k in range(tiles)}
    return Frame(suite(protocol, **settings), labels)


def records_with(frame, scores):
    """A table in which every metric has the given score, or is null for None."""
    tiles = [TileOutcome(id=tile_id, coverage=1) for tile_id in frame.ids[: len(scores)]]
    reasons = {row: "it is flat" for row, score in enumerate(scores) if score is None}
    rows = Rows(np.array(scores, float), reasons)
    return ResultsTable(tiles, {Key(name): rows for name in frame.suite.metrics})


def run_with(frame, scores, name="new", benchmark="mars@1"):
    return ScoredRun.of(frame, records_with(frame, scores), id=name, benchmark=benchmark)


def score(frame, predictions, references):
    """The results table, after a trip through storage."""
    tiles = [
        tile(tile_id, prediction=prediction, reference=reference)
        for tile_id, prediction, reference in zip(frame.ids, predictions, references, strict=True)
    ]
    return arrow.from_bytes(arrow.to_bytes(frame.suite.score(tiles)))


def stored(frame, table, name="new"):
    return ScoredRun.of(frame, table, id=name, benchmark="mars@1")


def verdict_on(new, old, *rules, frame=None, confidence=0.95, **options):
    frame = frame or frame_of(len(new))
    policy = Policy.parse({"baseline": "production", "confidence": confidence, "rules": rules})
    baselines = {"production": None if old is None else run_with(frame, old, "old")}
    return gate(frame, policy, run_with(frame, new), baselines, **options)


def wobble(tiles, seed=0):
    """Noise whose mean is exactly 0, with no skew."""
    half = np.random.default_rng(seed).standard_normal(tiles // 2)
    return np.concatenate([half, -half])

"""The database's tables. A change here needs a migration in `tilescore_migrations`."""

from tilescore.service.tables.access import Token
from tilescore.service.tables.base import Base, Layer, Moment, now
from tilescore.service.tables.benchmarks import Benchmark, Tile, TileLayer
from tilescore.service.tables.releases import Delivery, Gate, Promotion, Webhook
from tilescore.service.tables.results import ResultBatch, RunResult
from tilescore.service.tables.runs import Prediction, PredictionLayer, Run, SceneUpload, Submission
from tilescore.service.tables.storage import StoreIdentity
from tilescore.service.tables.work import Discard, Job, JobKind, Presence, Role, Turn

__all__ = [
    "Base",
    "Benchmark",
    "Delivery",
    "Discard",
    "Gate",
    "Job",
    "JobKind",
    "Layer",
    "Moment",
    "Prediction",
    "PredictionLayer",
    "Presence",
    "Promotion",
    "ResultBatch",
    "Role",
    "Run",
    "RunResult",
    "SceneUpload",
    "StoreIdentity",
    "Submission",
    "Tile",
    "TileLayer",
    "Token",
    "Turn",
    "Webhook",
    "now",
]

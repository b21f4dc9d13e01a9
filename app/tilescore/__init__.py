"""Evaluate raster predictions, offline with `score` or on a server with `Client`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilescore.client import Client
    from tilescore.errors import TilescoreError
    from tilescore.evaluate.offline import score
    from tilescore.results import Report
    from tilescore.scoring.arrays import Array
    from tilescore.scoring.metric import Curve, Metric, Undefined
    from tilescore.scoring.metrics.binary import CountRatio

__all__ = [
    "Array",
    "Client",
    "CountRatio",
    "Curve",
    "Metric",
    "Report",
    "TilescoreError",
    "Undefined",
    "score",
]

# Loaded on first use, so that a model server that only uploads never imports Numba or GDAL.
_HOMES = {
    "Array": "scoring.arrays",
    "Client": "client",
    "CountRatio": "scoring.metrics.binary",
    "Curve": "scoring.metric",
    "Metric": "scoring.metric",
    "Report": "results",
    "TilescoreError": "errors",
    "Undefined": "scoring.metric",
    "score": "evaluate.offline",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tilescore' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tilescore.{_HOMES[name]}"), name)
    return globals()[name]

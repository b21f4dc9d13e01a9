"""`total`: the weighted metrics in one number, for which lower is better."""

import math
from collections.abc import Mapping

from tilescore.schemas.report import MetricInfo

TOTAL = "total"


def describe(weights: Mapping[str, float], metrics: Mapping[str, MetricInfo]) -> MetricInfo:
    """The total as a metric of its own."""
    terms = []
    for name, weight in weights.items():
        best = metrics[name].best
        term = name if isinstance(best, str) else f"|{name} − {best:g}|"
        terms.append(f"{'−' if best == 'max' else '+'} {weight:g} · {term}")
    pooled = any(metrics[name].aggregate == "micro" for name in weights)
    return MetricInfo(
        name=TOTAL,
        best="min",
        unit="",
        aggregate="micro" if pooled else "macro",
        depends_on_tiling=any(metrics[name].depends_on_tiling for name in weights),
        version=1,
        description=" ".join(terms).removeprefix("+ "),
    )


def add_up(
    weights: Mapping[str, float], badness: Mapping[str, float | None]
) -> tuple[float | None, str | None]:
    """The total of numbers for which lower is better, or the reason why there is none."""
    terms = []
    for name, weight in weights.items():
        if (term := badness[name]) is None:
            return None, f"{name} is null"
        terms.append(weight * term)
    return math.fsum(terms), None

"""What a caller may learn about a benchmark's references. Every query that serves one asks here.

On a hidden benchmark nearly any detail gives the reference away: the `bias` of a one-pixel
prediction is that pixel's height, and a tile's coverage or failure tells where it has holes. So the
reduced forms below are built up from what is allowed, and a field that is added to a result later
stays withheld.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tilescore.errors import GridMismatch
from tilescore.problems import Forbidden
from tilescore.results import MetricInfo, MetricSummary, Summary
from tilescore.scoring.statistics.frame import LEAST_HIDDEN_TILES
from tilescore.service.tables import Benchmark
from tilescore.service.tokens.access import Caller
from tilescore.verdicts import Check, Comparison, MetricChange, Verdict

UNRANKED = (
    "It has missing or failed tiles, too little coverage, or files that seem to be misread. "
    "An admin can see which."
)
TILE_FACTS = {"pixel_size", "sun"}
"""What a model needs of a tile's metadata. A scene or a tag may say where to find the reference."""


_VALUES_ONLY = "a hidden benchmark shows only values"
_OUTCOMES = {
    "pass": "It is within the limit.",
    "fail": "It is beyond the limit.",
    "inconclusive": "The tiles cannot tell. More scenes, a wider margin or `confidence: null` "
    "would settle it.",
}


def is_withheld(caller: Caller, benchmark: Benchmark) -> bool:
    """Whether the caller gets only the values of ranked runs."""
    return caller.scope is None or (benchmark.hidden and caller.scope != "admin")


def require_details(caller: Caller, benchmark: Benchmark) -> None:
    """Refuse a call that would show a tile's scores, maps, fit or reference to such a caller."""
    caller.require("submit", "read")
    if is_withheld(caller, benchmark):
        raise Forbidden(
            f"{benchmark.name} is hidden, so only an admin sees its references and the results of "
            "single tiles. Others get each metric's value once a run is done and ranked."
        )


@contextmanager
def guarding_place(caller: Caller, benchmark: Benchmark, subject: str) -> Iterator[None]:
    """Keep a refusal in the block from telling such a caller where a reference lies."""
    try:
        yield
    except GridMismatch:
        if not is_withheld(caller, benchmark):
            raise
        raise GridMismatch(
            f"{subject} is georeferenced to other ground, or another datum, than its reference. "
            "Reproject it onto the grid of the benchmark's inputs, or ask an admin."
        ) from None


def summary(caller: Caller, benchmark: Benchmark, whole: Summary) -> dict[str, Any]:
    """A summary as the caller may see it, as the fields of a view."""
    if not is_withheld(caller, benchmark):
        return dict(whole)
    values = {name: MetricSummary(value=metric.value) for name, metric in whole.metrics.items()}
    return {"unranked": UNRANKED} if whole.unranked else {"metrics": values}


def protocol(caller: Caller, benchmark: Benchmark, whole: dict[str, Any]) -> dict[str, Any]:
    """A protocol as the caller may see it.

    Options can hold a model fitted to the references, and their encoding lists their values.
    """
    if not is_withheld(caller, benchmark):
        return whole
    shown = {key: value for key, value in whole.items() if key != "reference_encoding"}
    return shown | {"metrics": [{**metric, "params": None} for metric in whole["metrics"]]}


def shows_whole_entries(caller: Caller, benchmark: Benchmark) -> bool:
    """Whether a leaderboard's rows have their intervals and their runs' encodings.

    An interval tells how the tiles' scores are spread, and the offset or the labels with which
    another model is ranked tell what the references hold.
    """
    return not (benchmark.hidden and is_withheld(caller, benchmark))


def slice_metric(whole: MetricSummary) -> MetricSummary:
    """What is not withheld of a ranked run's metric on a slice."""
    return MetricSummary(value=whole.value if whole.n >= LEAST_HIDDEN_TILES else None)


def comparison(
    whole: Comparison, run: Mapping[str, MetricSummary], baseline: Mapping[str, MetricSummary]
) -> Comparison:
    """A comparison of nothing but each run's own values.

    On the tiles that both have, a run could single one out by being null on the others.
    """
    metrics = {}
    for name, own in whole.metrics.items():
        metrics[name] = change = MetricChange(best=own.best, unit=own.unit, reason=_VALUES_ONLY)
        both = run[name], baseline[name]
        ours, theirs = ((slice_metric(each) if whole.slice else each).value for each in both)
        if isinstance(own.best, str) and ours is not None and theirs is not None:
            change.value, change.baseline_value, change.change = ours, theirs, ours - theirs
    facts = whole.model_dump(exclude={"metrics", "warnings"})
    return Comparison(**facts, metrics=metrics, warnings=[])


def verdict(whole: Verdict, metrics: Mapping[str, MetricInfo]) -> Verdict:
    """A verdict that was made with `hidden`, less its bounds and its distances from targets.

    Trying limits in turn would still find those, so `quotas.check_daily_checks` rations checks.
    """
    checks = []
    for own in whole.checks:
        check = Check(**own.model_dump(include={"rule", "name", "metric", "status", "message"}))
        check.baseline = own.baseline
        if own.baseline is None and isinstance(metrics[own.metric].best, str):
            check.value, check.limit = own.value, own.limit
        elif own.value is not None:
            check.message = _OUTCOMES.get(own.status, own.message)
        checks.append(check)
    return whole.model_copy(update={"checks": checks, "warnings": []})

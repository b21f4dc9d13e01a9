"""Pools tiles' records into a run's numbers."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

import numpy as np

from tilescore.errors import listed
from tilescore.results import MetricSummary, Summary, Suspicion
from tilescore.scoring import total
from tilescore.scoring.ledger import Ledger
from tilescore.scoring.metric import Undefined
from tilescore.scoring.scorer import Scorer
from tilescore.scoring.stages import EMPTY
from tilescore.scoring.suspicions import judge

NO_TILE = "no tile was scored"


def summarize(ledger: Ledger, missing: Sequence[str]) -> Summary:
    """Each metric's aggregate and spread, and whether the set can be ranked."""
    suite, metrics = ledger.suite, {}
    suspicions = judge(suite.protocol, ledger.findings, len(ledger.ids) + len(ledger.errors))
    faults = [*(suspicion.message for suspicion in suspicions), *_faults(ledger, missing)]
    present = np.count_nonzero(ledger.scores == ledger.scores, axis=1).tolist()
    for name, ordered, count in zip(suite.metrics, np.sort(ledger.scores), present, strict=True):
        scores = ordered[:count].tolist()
        result = metrics[name] = _spread(scores)
        if scorer := suite.scorers.get(name):
            _complete(result, ledger, scorer, scores)
            reason = scorer.metric.all_or_none
            if count and reason and (shed := ledger.reasons[name].get(reason)):
                faults.append(f"{name} is null for {_tiles(shed)} only: {reason}.")
    if all(metrics[name].reason == EMPTY for name in suite.scorers):
        faults.append("No tile's reference has a valid pixel.")
    if suite.weights:
        keys = {name: suite.metrics[name].rank_key(metrics[name]) for name in suite.weights}
        metrics[total.TOTAL].value, metrics[total.TOTAL].reason = total.add_up(suite.weights, keys)
    tiles = len(ledger.ids) + len(ledger.errors) + len(missing)
    return Summary(
        metrics=metrics,
        coverage=math.fsum(ledger.coverage) / max(tiles, 1),
        warnings=[*faults, *_tile_warnings(ledger, suspicions)],
        unranked=" ".join(faults) or None,
        suspicions=suspicions,
    )


def _complete(result: MetricSummary, ledger: Ledger, scorer: Scorer, scores: list[float]) -> None:
    """Add to the spread of a metric's scores all else that is said of it."""
    name, info = scorer.info.name, scorer.info
    if not scores:
        result.reason = "; ".join(ledger.commonest_reasons(name)[:3]) or NO_TILE
    elif not isinstance(info.best, str):
        result.distance = fmean(map(info.badness, scores))
    if own := ledger.reference_values.get(name):
        result.reference_value = fmean(own)
    if not scorer.pools_parts:
        return
    try:
        # In the order of the tiles' ids, so that no sum depends on the order of their records.
        places = np.array(sorted(range(len(ledger.ids)), key=ledger.ids.__getitem__)).argsort()
        bands = [band.combined(scorer.reductions) for band in ledger.bands(name, places).values()]
        if bands and info.aggregate == "micro":
            result.value, result.reason = fmean(scorer.pooled(bands)), None
        if scorer.by_class and result.value is not None:
            joined = {part: np.concatenate([band[part] for band in bands]) for part in bands[0]}
            result.per_class = scorer.by_class(**joined)
    except Undefined as reason:
        result.value, result.reason = None, str(reason)


def _spread(scores: list[float]) -> MetricSummary:
    """Of scores in rising order."""
    if not scores:
        return MetricSummary(value=None)
    mean, middle = math.fsum(scores) / len(scores), len(scores) // 2
    if abs(mean) < 1e-12 * max(-scores[0], scores[-1]):
        mean = 0.0  # All that is left of scores that cancel is their rounding.
    scatter = math.hypot(*[score - mean for score in scores])
    return MetricSummary(
        value=mean,
        mean=mean,
        std=scatter / math.sqrt(max(len(scores) - 1, 1)),
        median=(scores[middle] + scores[~middle]) / 2,
        min=scores[0],
        max=scores[-1],
        n=len(scores),
    )


def _faults(ledger: Ledger, missing: Sequence[str]) -> Iterator[str]:
    """The reasons not to rank these tiles against another model's."""
    ids, coverage, required = ledger.ids, ledger.coverage, ledger.suite.protocol.min_coverage
    if missing:
        yield f"No prediction for {_tiles(missing)}."
    if failed := ledger.errors:
        yield f"Scoring failed for {_tiles([tile for tile, _ in failed])}. {min(failed)[1]}"
    if thin := [tile for tile, own in zip(ids, coverage, strict=True) if own < required]:
        # Rounded down, so that a single gap never reads as 100%.
        least = math.floor(min(coverage) * 1e4) / 100
        yield (
            f"Coverage is below the required {100 * required:g}% in {_tiles(thin)}, "
            f"down to {least:g}%."
        )
    if evading := {
        ids[row]: own for row, own in ledger.evaded.items() if coverage[row] >= required
    }:
        names = dict.fromkeys(name for tile in sorted(evading) for name in evading[tile])
        yield f"The prediction leaves nothing for {listed(names)} to score in {_tiles(evading)}."


def _tile_warnings(ledger: Ledger, suspicions: list[Suspicion]) -> Iterator[str]:
    """Each kind of warning once, in the words of the first tile that has it."""
    standing = {(suspicion.side, suspicion.code) for suspicion in suspicions}
    told = {
        evidence.message
        for findings in ledger.findings.values()
        for evidence in findings.evidence
        if (evidence.side, evidence.code) in standing
    }
    kinds: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for tile, warnings in sorted(ledger.warnings):
        for text in warnings:
            if text not in told:
                kinds[re.sub(r"[\d.,]+", "", text)].append((tile, text))
    for (tile, text), *others in kinds.values():
        also = f" Likewise in {_tiles([other for other, _ in others])}." if others else ""
        yield f"Tile {tile}: {text}{also}"


def _tiles(ids: Collection[str]) -> str:
    return f"tile {min(ids)}" if len(ids) == 1 else f"{len(ids):,} tiles ({listed(sorted(ids), 5)})"

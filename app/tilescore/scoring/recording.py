"""Writes what a batch and its metrics found into each tile's record."""

from collections.abc import Mapping

from tilescore.results import MetricInfo, TileRecord
from tilescore.scoring import total
from tilescore.scoring.arrays import PIXELS, Array
from tilescore.scoring.batch import Bands, Batch
from tilescore.scoring.metric import Parts, Undefined
from tilescore.scoring.scorer import Scorer
from tilescore.scoring.working import FARTHEST_VALUE

NO_VALUE = (
    "The prediction has no value at any valid pixel{}: each is NaN, infinite, nodata, or more than "
    f"{FARTHEST_VALUE:,.0f} from the reference's mean. If one side is a radius, or in another "
    "unit, give its encoding an `offset` or a `scale`."
)


def blank_records(bands: Bands, predicted: frozenset[str]) -> list[TileRecord]:
    """Each tile's coverage, fit and warnings. With named bands, coverage is the least band's."""
    records = [
        TileRecord(
            id=tile.id,
            coverage=1,
            warnings=[*(tile.findings.warnings if tile.findings else ()), *tile.warnings],
            details={**tile.details},
            findings=tile.findings,
        )
        for tile in next(iter(bands.values())).tiles
    ]
    for band, batch in bands.items():
        valid, covered = batch.valid.tolist(), _covered(batch, predicted).tolist()
        scale, shift = batch.fit.scale.tolist(), batch.fit.shift.tolist()
        warnings = [(text, tiles.tolist()) for text, tiles in batch.fit.warnings.items()]
        for index, record in enumerate(records):
            record.device = batch.source.device.name
            record.warnings += batch.warnings[index]
            if not valid[index]:
                continue
            record.coverage = min(record.coverage, covered[index] / valid[index])
            if not covered[index]:
                record.error = NO_VALUE.format(f" of band {band}" if band else "")
                continue
            record.warnings += [text for text, tiles in warnings if tiles[index]]
            if not band:
                record.scale, record.shift = scale[index], shift[index]
    return records


def _covered(batch: Batch, predicted: frozenset[str]) -> Array:
    """The valid pixels at which every layer that the model supplies has a value."""
    if not (names := (predicted | batch.tiles[0].predicted) & batch.tiles[0].layers.keys()):
        return batch.scored
    covered = ~batch.xp.isnan(batch.prediction)
    for name in names:
        covered &= batch.with_bands(batch.has_value(name))
    return covered.sum(PIXELS)  # type: ignore[no-any-return]


def enter(scorer: Scorer, measured: list[Parts | Undefined], records: list[TileRecord]) -> None:
    """Add one metric's results to each tile's record."""
    name = scorer.info.name
    for record, parts in zip(records, measured, strict=True):
        if record.error:
            continue
        if isinstance(parts, Undefined):
            record.scores[name], record.reasons[name] = None, str(parts)
            continue
        details = scorer.take_details(parts)
        record.parts[name] = parts
        try:
            record.scores[name] = scorer.score(parts)
        except Undefined as reason:
            record.scores[name], record.reasons[name] = None, str(reason)
        else:
            if details:
                record.details[name] = details


def enter_total(
    weights: Mapping[str, float], metrics: Mapping[str, MetricInfo], record: TileRecord
) -> None:
    """Add the weighted total of a tile's scores."""
    badness = {
        name: None if (score := record.scores[name]) is None else metrics[name].badness(score)
        for name in weights
    }
    record.scores[total.TOTAL], reason = total.add_up(weights, badness)
    if reason:
        record.reasons[total.TOTAL] = reason

"""Decides, from what all of a run's tiles showed, which suspicions stand."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import get_args

from tilescore.batches.suspicions import labels
from tilescore.batches.suspicions.scenes import flipped_scenes
from tilescore.errors import listed
from tilescore.schemas.protocol import Protocol
from tilescore.schemas.report import Evidence, Findings, Needs, Suspicion


def judge(protocol: Protocol, findings: Mapping[str, Findings], tiles: int) -> list[Suspicion]:
    """The suspicions that stand, given the findings by tile and the number of tiles examined."""
    suspicions = {}
    for evidence, showing in _standing(protocol, dict(sorted(findings.items())), tiles):
        code, side = evidence.code, evidence.side
        if code in protocol.encoding_of(side).accept:
            continue
        where = f"{len(showing):,} of {tiles:,} tiles: {listed(showing, 5)}"
        where = where if tiles > 1 else f"tile {showing[0]}"
        encoding = "the encoding" if side == "prediction" else "`reference_encoding`"
        suspicions[side, code] = Suspicion(
            code=code,
            side=side,
            tiles=len(showing),
            message=f"{evidence.message} This shows in {where}. "
            f"If it is no mistake, add `accept: [{code}]` to {encoding}.",
        )
    return [suspicions[key] for key in sorted(suspicions)]


def _standing(
    protocol: Protocol, findings: Mapping[str, Findings], tiles: int
) -> Iterator[tuple[Evidence, list[str]]]:
    kinds: defaultdict[tuple[str, str], dict[str, Evidence]] = defaultdict(dict)
    for tile, shows in findings.items():
        for evidence in shows.evidence:
            kinds[evidence.side, evidence.code].setdefault(tile, evidence)
    sketches = {tile: shows.sketch for tile, shows in findings.items() if shows.sketch}
    for evidence, showing in flipped_scenes(protocol, sketches):
        kinds[evidence.side, evidence.code] |= dict.fromkeys(showing, evidence)
    strengths = get_args(Needs)
    for shown in kinds.values():
        surest = min(shown.values(), key=lambda evidence: strengths.index(evidence.needs))
        # Doubtful flips count only if they are the same flip, as any raster has a best one.
        alike = [
            tile
            for tile, evidence in shown.items()
            if evidence.needs != "nearly_all"
            or evidence.code != "flipped"
            or evidence.message == surest.message
        ]
        sure = sum(evidence.needs == "some" for evidence in shown.values())
        if _is_enough(surest.needs, sure, tiles) or (
            _is_enough("nearly_all" if surest.needs == "nearly_all" else "most", len(alike), tiles)
        ):
            yield surest, alike
    if counts := {tile: shows.labels for tile, shows in findings.items() if shows.labels}:
        yield from labels.judge_reference(protocol, counts)
        for evidence, showing in labels.judge_numbering(counts):
            if showing and _is_enough(evidence.needs, len(showing), tiles):
                yield evidence, showing


def _is_enough(needs: Needs, showing: int, tiles: int) -> bool:
    """A mistake of convention shows in many tiles, so that an odd tile or two decide nothing."""
    if needs == "some":
        return showing >= tiles / 3 or showing >= max(3, tiles / 20)
    if needs == "most":
        return showing > tiles / 2
    return needs == "one" or showing >= tiles / 2 + 4

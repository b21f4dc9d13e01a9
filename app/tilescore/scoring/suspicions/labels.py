"""Masks whose numbers mean something else: void, probabilities, or other classes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tilescore.errors import listed
from tilescore.results import Evidence, LabelCounts, Needs
from tilescore.scoring.arrays import Array
from tilescore.scoring.suspicions.lattice import (
    SIGNIFICANT,
    Sample,
    at_points,
    correlation,
    significance,
)
from tilescore.scoring.tile import Tile

if TYPE_CHECKING:
    from tilescore.scoring.protocol import Protocol

_USUAL_VOIDS = frozenset({250, 254, 255, 999, 9999, 32_767, 65_535})
_LEAST_CLASS_POINTS = 12
_MOST_LABELS = 64
"""That a tile's record keeps, from both ends."""
_MANY_TILES = 5


def reference_labels(protocol: "Protocol", tile: Tile, sampled: Array) -> list[int]:
    """The reference's valid labels on a lattice, with its greatest one even if that is ignored."""
    layer = tile.layers["reference"]
    if layer.dtype.kind == "f" and protocol.labels == "binary" and not (abs(sampled) > 1).any():
        return []
    labels = {int(label) for label in set(sampled[sampled == sampled].tolist())}
    # Void is often a thin outline, which a lattice misses.
    if layer.dtype.kind != "f" and (top := layer.max()) is not np.ma.masked and top not in labels:
        is_all_scored = "mask" not in tile.layers and not protocol.is_cropped
        if is_all_scored or top == protocol.ignore_label:
            labels.add(int(top))
    ordered = sorted(labels)
    del ordered[_MOST_LABELS // 2 : -_MOST_LABELS // 2]
    return ordered


def misread_yes_or_no(
    protocol: "Protocol", tile: Tile, sample: Sample, original: Array | None
) -> Iterator[Evidence]:
    """Evidence about the prediction of a yes/no map."""
    layer = tile.layers["prediction"] if original is None else original
    values = sample.prediction_bands + 0 * sample.reference_bands
    if original is not None:
        steps = (slice(None, None, length // 32 + 1) for length in original.shape[1:])
        values = at_points(original, (next(steps), next(steps)))
    values = values[(values != 0) & (values == values)]
    if values.size and (least := values.min()) != (greatest := values.max()):
        if layer.dtype.kind != "f":
            true = sample.reference_bands[sample.reference_bands > 0]
            is_soft = greatest >= 100 or least < 0
            if is_soft or not (true.size and np.ptp(true)):
                yield Evidence(
                    code="probabilities",
                    message=f"The prediction has integers from {least:g} to {greatest:g}, and all "
                    "but 0 count as yes. Set `quantity: probabilities` in its encoding if they run "
                    "up to their type's limit, or else say which mean yes with `labels`.",
                    needs="some" if is_soft else "most",
                )
        elif 0 < protocol.threshold < 1 and (
            greatest > 10 or np.count_nonzero(abs(values - 0.5) > 1) > values.size / 3
        ):
            yield Evidence(
                code="logits",
                message=f"The prediction has values from {least:.3g} to {greatest:.3g}, which are "
                "not probabilities. Set `quantity: logits` in its encoding, or a `scale` if they "
                "are probabilities on another scale.",
            )
    # Two unlike maps are often opposite in most places, so their outlines must be the same too.
    predicted, true = sample.pairs()
    if np.count_nonzero(predicted != true) > 0.75 * len(true):
        close = Sample.close(protocol, tile)
        if (match := -correlation(close.prediction, close.reference)) > 0.5:
            certain = (
                match > 0.7 and significance(close.prediction, close.reference, True) > SIGNIFICANT
            )
            yield Evidence(
                code="inverted",
                message="The prediction says no where the reference says yes, and the reverse. "
                "Swap them in its encoding: with `labels`, or with `scale: -1` and `offset: 1` "
                "for probabilities.",
                needs="some" if certain else "nearly_all",
            )


def class_matches(protocol: "Protocol", tile: Tile, sample: Sample) -> LabelCounts:
    """Which of the reference's classes the prediction finds, and which under another number."""
    predicted, true = sample.pairs()
    pixels, hits = Counter(true.tolist()), Counter(true[predicted == true].tolist())
    judged = [label for label, count in pixels.items() if count >= _LEAST_CLASS_POINTS]
    counts = LabelCounts(found=[int(k) for k in judged if hits[k] >= pixels[k] / 4])
    for label in judged:
        if hits[label] < pixels[label] / 10:
            [(other, shared)] = Counter(predicted[true == label].tolist()).most_common(1)
            # The correlation is 0 for a prediction that says one class everywhere.
            if shared > pixels[label] / 2 and (
                correlation(1.0 * (predicted == other), 1.0 * (true == label)) > 0.6
            ):
                counts.renumbered[int(label)] = int(other)
    if counts.renumbered:
        close = Sample.close(protocol, tile)
        counts.same_outlines = significance(close.prediction, close.reference, True) > SIGNIFICANT
    return counts


def judge_reference(
    protocol: "Protocol", tiles: Mapping[str, LabelCounts]
) -> Iterator[tuple[Evidence, list[str]]]:
    """What the labels of all the references show together, with the tiles that show it."""
    labels = sorted({label for counts in tiles.values() for label in counts.reference})
    judge = _judge_classes if protocol.labels == "classes" else _judge_yes_or_no
    for evidence, odd in judge(protocol, labels):
        yield evidence, [tile for tile, counts in tiles.items() if odd in counts.reference]
    colours: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for tile, counts in tiles.items():
        for label, colour in counts.colours.items():
            colours[label].setdefault(colour, []).append(tile)
    labels_of: defaultdict[str, set[int]] = defaultdict(set)
    for label, shown in colours.items():
        for colour in shown:
            labels_of[colour].add(label)
    for label, shown in sorted(colours.items()):
        if len(shown) > 1 and any(len(labels_of[colour]) > 1 for colour in shown):
            message = (
                f"The references' palettes differ: index {label} is {listed(sorted(shown), 3)}. "
                'If the colours are the classes, list them as `labels`, as in {"#ff0000": 1}, in '
                "`reference_encoding` and in `encoding`."
            )
            odd_tiles = min(shown.values(), key=len)
            yield Evidence(code="palette", side="reference", message=message), odd_tiles
            return


def _judge_yes_or_no(protocol: "Protocol", labels: list[int]) -> Iterator[tuple[Evidence, int]]:
    yes = [label for label in labels if label not in (0, protocol.ignore_label)]
    if not yes or (len(yes) == 1 and yes[0] > 0):
        return
    holds = f"The references hold {listed(map(str, labels), 6)}, and all but 0 count as yes. "
    if len(yes) > 8 and yes[-1] == 255:
        advice = "If they are soft, set `quantity: probabilities` in `reference_encoding`."
        yield Evidence(code="probabilities", side="reference", message=holds + advice), yes[-2]
    elif yes[0] < 0 or 0 not in labels or any(b - a >= 64 for a, b in pairwise(yes)):
        advice = (
            "If one marks void, make it the protocol's `ignore_label`. If one means no, say so "
            "with `labels` in `reference_encoding`."
        )
        odd = yes[0] if yes[0] < 0 else yes[-1]
        yield Evidence(code="void", side="reference", message=holds + advice), odd


def _judge_classes(protocol: "Protocol", labels: list[int]) -> Iterator[tuple[Evidence, int]]:
    classes = [label for label in labels if label != protocol.ignore_label]
    greys = np.linspace(0, 255, len(labels))
    if 1 < len(labels) <= 16 and abs(greys - labels).max() <= 2:
        if protocol.ignore_label == 255 and protocol.classes in (None, len(labels)):
            table = ", ".join(f"{label}: {n}" for n, label in enumerate(labels))
            message = (
                f"The references hold only {listed(map(str, labels), 16)}, like classes drawn as "
                "greys, but 255 is the `ignore_label`, and would not be scored. If it is a class, "
                f"set `labels: {{{table}}}` in the encoding of each side that is stored so."
            )
            yield Evidence(code="labels", side="reference", message=message), 255
    elif len(classes) > 2 and classes[-1] in _USUAL_VOIDS and classes[-1] - classes[-2] >= 100:
        message = (
            f"The references hold {classes[-1]}, far above their other labels, which looks like "
            "void but was read as a class. Make it the protocol's `ignore_label`, or list it as "
            "`nodata` in `reference_encoding`."
        )
        yield Evidence(code="void", side="reference", message=message), classes[-1]


def judge_numbering(tiles: Mapping[str, LabelCounts]) -> Iterator[tuple[Evidence, list[str]]]:
    """Evidence that the predictions number their classes otherwise, with the tiles that show it.

    A poor model also takes one class for another, but then it finds that other class as well.
    """
    found = Counter(label for counts in tiles.values() for label in counts.found)
    pairs = Counter(pair for counts in tiles.values() for pair in counts.renumbered.items())
    renumbered = {
        label: other
        for (label, other), votes in reversed(pairs.most_common())
        if votes > 3 * max(found[label], found[other])
    }
    showing = [t for t, counts in tiles.items() if counts.renumbered.items() & renumbered.items()]
    if not showing:
        return
    present = Counter(label for counts in tiles.values() for label in counts.reference)
    is_usual = any(
        pairs[label, other] >= max(_MANY_TILES, present[label] / 2 + 2)
        for label, other in renumbered.items()
    )
    # In a few tiles, a model may well outline an object or two and misname them.
    is_thorough = (
        len(renumbered) >= max(3, len(found) / 2)
        or (len(renumbered) > 1 and not found)
        or any(renumbered.get(other) == label for label, other in renumbered.items())
        or any(other == 255 and not present[other] for other in renumbered.values())
    )
    needs: Needs = "one"
    if not is_usual:
        showing, needs = [t for t in showing if tiles[t].same_outlines and is_thorough], "some"
    examples = (f"{other} for {label}" for label, other in sorted(renumbered.items()))
    message = (
        f"The prediction has the reference's regions under other numbers: {listed(examples, 5)}. "
        "Put the whole table, as `labels`, in the encoding of the side that is to be renumbered."
    )
    yield Evidence(code="labels", message=message, needs=needs), showing

"""What can be refused from a tile's shapes and types alone, before any pixel is read."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from tilescore.batches.native import has_proportions, layer_window
from tilescore.batches.tile import Layout
from tilescore.batches.validity import SIDES, data_range
from tilescore.errors import (
    ClassMismatch,
    MissingLayer,
    NoDataRange,
    NoPixelSize,
    NotARaster,
    ShapeMismatch,
)
from tilescore.metrics.scorer import Scorer
from tilescore.schemas.protocol import Protocol

_COLOURS = 'If colours are the classes, list them as `labels` in its encoding: {"#ff0000": 1, …}.'


def check_shapes(
    protocol: Protocol, tile_id: str, layers: Mapping[str, Layout], native: Collection[str] = ()
) -> None:
    """Layers have the bands that their roles call for and, unless `native`, the same size."""
    bands, rows, columns = layers["reference"].shape
    if 0 in (bands, rows, columns):
        raise NotARaster(f"The reference of tile {tile_id} has no pixels.")
    of_classes = protocol.labels == "classes"
    if bands != 1 and (of_classes or protocol.kind in ("elevation", "depth")):
        what = "a class map" if of_classes else protocol.kind
        raise ShapeMismatch(
            f"The reference of tile {tile_id} has {bands} bands, but {what} has one. "
            + (_COLOURS if of_classes else "Save the values themselves, not a picture of them.")
            + " A batch of tiles needs four axes: [tiles, 1, rows, columns]."
        )
    if protocol.luma and bands not in (1, 3):
        raise ShapeMismatch(
            f"The reference of tile {tile_id} has {bands} bands, but luma needs red, green and "
            "blue, or grey. Use the `image` protocol, which scores every band."
        )
    for name, layer in layers.items():
        if layer.shape[1:] != (rows, columns) and name not in native:
            raise ShapeMismatch(
                f"The {name} of tile {tile_id} is {_size(layer)}, but its reference is "
                f"{_size(layers['reference'])}. Give it at the reference's size."
            )
        allowed = {"prediction": {bands}, "mask": {1, bands}}.get(name)
        if name == "prediction" and protocol.has_luma_side:
            allowed = {1, 3}
        if name == "prediction" and of_classes:
            _check_probabilities(protocol, tile_id, layer)
        elif allowed and layer.shape[0] not in allowed:
            raise ShapeMismatch(
                f"The {name} of tile {tile_id} has {layer.shape[0]} bands, but its reference has "
                f"{bands}. {_bands_remedy(protocol, name, layer.shape[0], bands)}"
            )
    if protocol.window(rows, columns) is None:
        made_for = protocol.crop and protocol.crop.of
        raise ShapeMismatch(
            f"Tile {tile_id} is {rows}×{columns}, which the protocol's crop does not fit"
            + (f": it is made for {made_for[0]}×{made_for[1]}" if made_for else "")
            + ". Give tiles at their full size, or change `crop` or `crop_border`."
        )
    for name in layers.keys() & native:
        _check_native(protocol, f"The {name} of tile {tile_id}", layers[name], layers["reference"])


def _check_native(protocol: Protocol, subject: str, layer: Layout, reference: Layout) -> None:
    size, (rows, columns) = layer.shape[1:], reference.shape[1:]
    kept = rows - rows % protocol.modcrop, columns - columns % protocol.modcrop
    if size != (rows, columns) and (0 in size or not has_proportions(size, kept)):
        raise ShapeMismatch(
            f"{subject} is {_size(layer)}, which has not the proportions of its reference's "
            f"{_size(reference)}. Give it the same ground, with coarser or finer pixels."
        )
    if layer_window(protocol, size, (rows, columns)) is None:
        raise ShapeMismatch(
            f"{subject} is {_size(layer)} and its reference is {_size(reference)}, so the "
            "protocol's crop runs through its pixels. Crop by a multiple of their size."
        )


def _bands_remedy(protocol: Protocol, name: str, bands: int, true_bands: int) -> str:
    if name == "prediction" and protocol.luma and bands == 1:
        return (
            "If it is the luma of YCbCr, from 16 to 235, set `bands: y` in its encoding. "
            "If it is plain grey, give it as three equal bands."
        )
    if name == "prediction" and protocol.kind == "mask" and (bands, true_bands) == (2, 1):
        return "If they are no and yes, give its encoding a `quantity`: probabilities or logits."
    if protocol.kind == "mask" and 3 in (bands, true_bands):
        return f"Give it the same bands. {_COLOURS}"
    return "Give it the same bands."


def _check_probabilities(protocol: Protocol, tile_id: str, prediction: Layout) -> None:
    if (bands := prediction.shape[0]) == 1:
        return
    if np.dtype(prediction.dtype).kind != "f":
        raise ShapeMismatch(
            f"The prediction of tile {tile_id} has {bands} bands of integers, but its reference "
            f"has one band of labels. {_COLOURS} If each band is a class, set "
            "`quantity: probabilities` there."
        )
    if protocol.classes not in (None, bands):
        raise ClassMismatch(
            f"The prediction of tile {tile_id} has {bands} bands of probabilities, but the "
            f"protocol has {protocol.classes} classes. Give a band per class."
        )


def check_needs(
    protocol: Protocol,
    scorers: Iterable[Scorer],
    tile_id: str,
    layers: Mapping[str, Layout],
    pixel_size: tuple[float, float] | None,
) -> None:
    """The tile has the layers, the pixel size and the data range that the metrics read."""
    reference = layers["reference"]
    needs_size = protocol.kind == "elevation"
    needs_range = bool(protocol.luma) and reference.shape[0] == 3
    for scorer in scorers:
        needs_size |= scorer.inputs.needs_pixel_size
        needs_range |= scorer.inputs.needs_data_range
        # Without a prediction this is a benchmark's tile, and a run may still bring the rest.
        inputs = scorer.inputs
        required = inputs.required if "prediction" in layers else inputs.of_benchmark
        if required:
            _check_layers(scorer, tile_id, required, layers)
        scorer.metric.check_tile(tile_id, reference.shape)
    for name, stratum in protocol.strata.items():
        needs_size |= stratum.of == "slope"
        if stratum.layer and stratum.layer not in layers:
            raise MissingLayer(
                f"The stratum {name} reads the layer {stratum.layer}, which tile {tile_id} lacks. "
                "Add it, in a folder of that name."
            )
    if needs_size and not (protocol.pixel_size or pixel_size):
        raise NoPixelSize(
            f"Tile {tile_id} has no pixel size, and slopes depend on it. Give it in metres: set "
            "`pixel_size` in the protocol (--set pixel_size=1.0), add a pixel_size column to "
            "tiles.csv, or use a georeferenced reference."
        )
    if needs_size and not all(
        1e-6 <= size <= 1e7 for size in protocol.pixel_size or pixel_size or ()
    ):
        raise NoPixelSize(
            f"Tile {tile_id} has a pixel size of {pixel_size} metres, outside 1e-6 to 1e7. "
            "Correct it, or set `pixel_size` in the protocol."
        )
    if needs_range and not data_range(protocol, reference.dtype):
        raise NoDataRange(
            f"The reference of tile {tile_id} is {np.dtype(reference.dtype)}, not 8-bit, so its "
            "range of values is not known. If black is 0, set `data_range` in the protocol to "
            "white, as in --set data_range=1. Otherwise give both as `range` in "
            "`reference_encoding`, as in [-1, 1]."
        )


def _check_layers(
    scorer: Scorer, tile_id: str, required: set[str], layers: Mapping[str, Layout]
) -> None:
    if missing := required - layers.keys():
        raise MissingLayer(
            f"{scorer.info.name} reads the layer {min(missing)}, which tile {tile_id} lacks. "
            "Add it, in a folder of that name, or name another in the metric's `inputs`. "
            "The two sides are called prediction and reference."
        )
    bands = layers["reference"].shape[0]
    for role in (*SIDES, "mask"):
        name = scorer.inputs.layers[role]
        if name in required and layers[name].shape[0] not in (
            bands,
            1 if role == "mask" else bands,
        ):
            raise ShapeMismatch(
                f"The {name} of tile {tile_id} has {layers[name].shape[0]} bands, but its "
                f"reference has {bands}. Give it the same bands."
            )


def _size(layer: Layout) -> str:
    return f"{layer.shape[1]}×{layer.shape[2]}"

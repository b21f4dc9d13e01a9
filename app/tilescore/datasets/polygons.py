"""Turns the strata that name a file of polygons into layers of the references.

That is done on the user's machine, since a server opens no path that it is sent.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilescore.datasets.files import Cut, TileFiles, blame
from tilescore.errors import GridMismatch, InvalidProtocol
from tilescore.rasters import Window, to_bytes

if TYPE_CHECKING:
    from tilescore.rasters.polygons import Polygons

PolygonLayers = Mapping[str, "Polygons"]
"""By the name of the layer that each becomes."""


def with_polygons(
    protocol: object, settings: Mapping[str, Any]
) -> tuple[dict[str, Any], PolygonLayers]:
    """`settings`, with a layer in place of each file of polygons, and those layers' polygons."""
    strata = settings.get("strata", isinstance(protocol, Mapping) and protocol.get("strata"))
    layers, replaced = {}, {}
    for name, stratum in strata.items() if isinstance(strata, Mapping) else ():
        if isinstance(stratum, Mapping) and "field" in stratum:
            polygons = layers[f"{name}_polygons"] = _read(name, stratum)
            replaced[name] = {"of": f"{name}_polygons", "names": polygons.names}
    return {**settings, "strata": {**strata, **replaced}} if layers else dict(settings), layers


def burnt_in(tiles: Iterable[TileFiles], layers: PolygonLayers) -> Iterator[TileFiles]:
    """Each tile with the layers too, on its reference's grid. They are burnt when they are read."""
    unseen = dict(layers)
    for files in tiles:
        cuts, reference = {}, files.header("reference")
        for name, polygons in layers.items():
            try:
                burnt = polygons.on(reference)
                if name in unseen and not burnt.is_empty:
                    del unseen[name]
            except GridMismatch as error:
                raise blame(error, files.id, "reference", files.layers["reference"]) from None
            cuts[name] = Cut(burnt, Window(0, 0, *reference.shape[1:]), (1, 1))
        yield replace(files, layers={**files.layers, **cuts})
    for polygons in unseen.values():
        raise GridMismatch(
            f"No polygon of {polygons.path.name} lies on any tile. Check that it is a map of the "
            "same place, and that its CRS is the one that it was drawn in."
        )


def uploads_with(
    tiles: Iterable[tuple[str, Mapping[str, Path | bytes]]], layers: PolygonLayers
) -> Iterator[tuple[str, Mapping[str, Path | bytes]]]:
    """`burnt_in` for the files of a new benchmark's tiles."""
    if not layers:
        yield from tiles
        return
    for files in burnt_in((TileFiles(*tile) for tile in tiles), layers):
        uploads = {
            name: source if isinstance(source, Path | bytes) else to_bytes(files.decode(name))
            for name, source in files.layers.items()
        }
        yield files.id, uploads


def _read(name: str, stratum: Mapping[str, Any]) -> Polygons:
    if stratum.keys() - {"of", "field", "layer"} or not isinstance(stratum.get("of"), str | Path):
        raise InvalidProtocol(
            f"The stratum {name} has a `field`, so give it a file of polygons as `of`, a `layer` "
            "if the file has several, and nothing else."
        )
    from tilescore.rasters.polygons import read_polygons

    path = Path(stratum["of"]).expanduser()
    return read_polygons(path, str(stratum["field"]), stratum.get("layer"))

"""What scoring is given: a tile's layers as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from tilescore.errors import MissingLayer, ShapeMismatch, listed
from tilescore.schemas.report import Findings

MISSING_MAGNITUDE = 1e30
"""Values this large are fill, whatever a file declares."""

_Band = TypeVar("_Band")


class Layout(Protocol):
    """What can be known of a layer without its pixels. Arrays and file headers both fit."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Bands, rows, columns."""

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """The type of the values."""


@dataclass(frozen=True)
class Tile:
    """One prediction with its reference and other layers."""

    id: str
    layers: Mapping[str, Any]
    """[bands, rows, columns] by name, north up, of any real type. Holes are NaN, or masked in a
    `numpy.ma` array. A layer may also be a dict of such arrays: named bands, which may differ in
    size. Scoring never writes to them."""
    pixel_size: tuple[float, float] | None = None
    """Metres per row and per column. The protocol's setting comes first."""
    sun: tuple[float, float] | None = None
    """Compass azimuth and incidence, in degrees. The protocol's setting comes first."""
    predicted: frozenset[str] = frozenset()
    """The other layers that come from the model. Their holes lower its coverage."""
    fit: tuple[float, float] | None = None
    """Its scene's scale and shift, for `align_over: scene`."""
    warnings: tuple[str, ...] = ()
    details: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """These two say what was found or done before scoring, and go into the tile's record."""
    findings: Findings | None = None
    """What its examination showed."""
    north: float = 0.0
    """The direction of true north at the tile's centre, in degrees clockwise from its top."""
    coarseness: tuple[float, float] = 1, 1
    """For one named band: how many of the finest band's rows and columns a pixel spans."""

    @property
    def size(self) -> int:
        """How many values its layers hold."""
        layers = self.layers.values()
        bands = (layer.values() if isinstance(layer, dict) else [layer] for layer in layers)
        return sum(band.size for own in bands for band in own)


def split_bands(
    tile_id: str, layers: Mapping[str, _Band | dict[str, _Band]]
) -> dict[str, dict[str, _Band]]:
    """The layers of each named band. A tile without named bands has one, called ""."""
    if "reference" not in layers:
        raise MissingLayer(f"Tile {tile_id} has no reference. Add one, or remove the tile.")
    reference = layers["reference"]
    names = sorted(reference) if isinstance(reference, dict) else [""]
    bands: dict[str, dict[str, _Band]] = {name: {} for name in names}
    for name, layer in layers.items():
        own = sorted(layer) if isinstance(layer, dict) else [""]
        # Any other layer that is one raster serves every band.
        if own != names and (own != [""] or name == "prediction"):
            raise ShapeMismatch(
                f"The {name} of tile {tile_id} has {_bands(own)}, but its reference has "
                f"{_bands(names)}. Give it the same bands."
            )
        for band in names:
            bands[band][name] = layer[band] if isinstance(layer, dict) else layer
    return bands


def tile_of_each_band(tile: Tile, layers: Mapping[str, Any]) -> dict[str, Tile]:
    """`split_bands` of some of a tile's layers, each as a tile over the same ground."""
    bands = split_bands(tile.id, layers)
    sizes = np.array([band["reference"].shape[1:] for band in bands.values()])
    factors = (sizes.max(axis=0) / sizes.clip(1)).tolist()
    return {
        name: replace(tile, layers=bands[name], coarseness=(down, across))
        for name, (down, across) in zip(bands, factors, strict=True)
    }


def _bands(names: list[str]) -> str:
    return "no named bands" if names == [""] else f"the bands {listed(names, 30)}"

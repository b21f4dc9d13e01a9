"""Where a run's tiles and maps are."""

from dataclasses import dataclass

from tilescore.web.pages.responses import url
from tilescore.web.views.drawing import THUMBNAIL_SIZE, THUMBNAILS, Drawing
from tilescore.web.views.tile import MapAddress

PICTURE_SIZE = 2048


@dataclass(frozen=True)
class Links:
    """The addresses of one run."""

    run: str
    metric: str | None
    """By which a tile's page steps to its neighbours, unless that is the usual one."""
    has_maps: bool

    def tile(self, tile: str) -> str:
        """A tile's page."""
        return url("runs", self.run, "tiles", tile, metric=self.metric)

    def thumbnails(self, tile: str) -> list[tuple[str, str]]:
        """Small pictures, by name."""
        names = THUMBNAILS if self.has_maps else ()
        return [(name, self._map(tile, f"{name}.png", size=THUMBNAIL_SIZE)) for name in names]

    def source(self, tile: str) -> MapAddress:
        """Where a viewer gets the tile's maps."""

        def address(drawing: Drawing, extension: str) -> str:
            size = PICTURE_SIZE if drawing.step > 1 and extension != "tif" else None
            low, high = drawing.limits if extension == "png" else (None, None)
            file, band = f"{drawing.name}.{extension}", drawing.maps.band or None
            return self._map(tile, file, band=band, size=size, min=low, max=high)

        return address

    def _map(self, tile: str, file: str, **query: object) -> str:
        return url("v1", "runs", self.run, "tiles", tile, "maps", file, **query)

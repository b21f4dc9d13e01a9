"""The parts of a header that GeoTIFF has no place for, carried through a conversion in a tag."""

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from tilescore.rasters.raster import Header
from tilescore.rasters.vertical import Vertical

TAG = "TILESCORE_HEADER"


class _Carried(BaseModel):
    nodata: FiniteFloat | None = None
    orientation: int = Field(1, ge=1, le=8)
    bands_last: bool | None = None
    vertical: Vertical | None = None


def tag_of(header: Header) -> str:
    """The tag's text for a header."""
    return _Carried(
        nodata=header.nodata,
        orientation=header.orientation,
        bands_last=header.bands_last,
        vertical=header.grid.vertical_reference if header.grid else None,
    ).model_dump_json()


def restored(header: Header, tag: str | None) -> Header:
    """The header of a converted file, with what its tag carries."""
    if not tag or len(tag) > 4096:
        return header
    try:
        fields = dict(_Carried.model_validate_json(tag))
    except ValidationError:
        return header
    vertical = fields.pop("vertical")
    grid = header.grid and header.grid.with_vertical(vertical)
    return header.model_copy(update={**fields, "grid": grid})

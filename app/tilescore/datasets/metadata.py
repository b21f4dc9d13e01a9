"""What is known of a tile beside its rasters."""

from typing import Annotated

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)

Metres = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Incidence = Annotated[float, Field(ge=0, le=90)]


class Position(BaseModel):
    """Where a tile was cut. Pixels are counted from the north-west, whatever a file's row order."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    source: str
    """The id of the file that it was cut from, by which a whole prediction is named."""
    source_size: tuple[PositiveInt, PositiveInt]
    """That file's rows and columns."""
    row: NonNegativeInt
    column: NonNegativeInt
    size: tuple[PositiveInt, PositiveInt]
    """The tile's own rows and columns."""


class TileMetadata(BaseModel):
    """One row of `tiles.csv`, and what cutting a scene adds to it."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    scene: str | None = None
    """The larger raster that the tile was cut from."""
    position: Position | None = None
    block: str | None = None
    """The square of its scene that it lies in, or the touching tiles that it is grouped with."""
    pixel_size: tuple[Metres, Metres] | None = None
    """Metres per row and per column. It comes before the georeferencing."""
    sun: tuple[FiniteFloat, Incidence] | None = None
    """Compass azimuth, and incidence from the vertical, in degrees."""
    tags: dict[str, str] = Field(default_factory=dict)

    @property
    def unit(self) -> str | None:
        """What the tile shares with those that statistics must not take as independent of it."""
        return self.block or self.scene

    @field_validator("tags")
    @classmethod
    def _without_scene(cls, tags: dict[str, str]) -> dict[str, str]:
        if "scene" in tags:
            raise ValueError("as a tag, scene would not group tiles. Give it as the field `scene`")
        return tags

    @field_validator("pixel_size", mode="before")
    @classmethod
    def _square(cls, value: object) -> object:
        return (value, value) if isinstance(value, int | float) else value

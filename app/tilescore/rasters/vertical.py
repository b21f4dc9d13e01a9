"""The vertical reference of heights."""

from pydantic import BaseModel, ConfigDict


class Vertical(BaseModel):
    """What heights are measured from, and in which direction."""

    model_config = ConfigDict(frozen=True)

    name: str
    """For messages."""
    datum: str | None = None
    """The same text for every form of one datum, or None if only the direction is declared."""
    down: bool = False

"""Benchmarks and their tiles."""

from datetime import datetime

from sqlalchemy import (
    ForeignKey,
    Index,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column

from tilescore.service.tables.base import Base, StoredLayer, now


class Benchmark(Base):
    """One revision of a benchmark, or a draft while it has no revision."""

    __tablename__ = "benchmarks"
    __table_args__ = (UniqueConstraint("name", "revision"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    revision: Mapped[int | None]
    protocol: Mapped[str]
    """JSON, resolved in full."""
    inputs: Mapped[list[str]]
    layers: Mapped[list[str]] = mapped_column(default=list)
    """Every layer that any tile has."""
    tile_count: Mapped[int] = mapped_column(default=0)
    fingerprint: Mapped[str | None]
    """A hash of all that publishing froze."""
    hidden: Mapped[bool] = mapped_column(default=False)
    public: Mapped[bool] = mapped_column(default=False)
    """Both are the same in all revisions of a name, which share most of their references."""
    deleted: Mapped[bool] = mapped_column(default=False)
    """A deleted revision keeps its row, so that its number never means other tiles."""
    touched_at: Mapped[datetime] = mapped_column(default=now)
    """When a draft was last added to."""
    published_at: Mapped[datetime | None]

    @property
    def label(self) -> str:
        """What users call it."""
        return f"{self.name}@{self.revision or f'draft{self.id}'}"


class Tile(Base):
    """One tile of one revision."""

    __tablename__ = "tiles"
    __table_args__ = (
        UniqueConstraint("benchmark_id", "name"),
        Index(None, "benchmark_id", "position"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    benchmark_id: Mapped[int] = mapped_column(ForeignKey("benchmarks.id", ondelete="CASCADE"))
    name: Mapped[str]
    """What users call its id."""
    position: Mapped[int] = mapped_column(default=0)
    """Its place by name, fixed on publishing, so that no order depends on a collation."""
    facts: Mapped[str | None]
    """A `TileMetadata`, as JSON. In a draft, a row of `tiles.csv` that may yet find no tile."""


class TileLayer(StoredLayer):
    """A raster that a benchmark provides."""

    __tablename__ = "tile_layers"

    tile_id: Mapped[int] = mapped_column(
        ForeignKey("tiles.id", ondelete="CASCADE"), primary_key=True
    )

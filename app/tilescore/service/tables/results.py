"""Each run's results table, as Apache Arrow."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from tilescore.service.tables.base import Base


class ResultBatch(Base):
    """The results of some tiles of a run that is not done. A tile's last ones count."""

    __tablename__ = "result_batches"

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), index=True)
    data: Mapped[bytes]


class RunResult(Base):
    """A done run's rows for one metric in one stratum. With neither, the tiles' own rows."""

    __tablename__ = "run_results"

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    metric: Mapped[str] = mapped_column(primary_key=True)
    stratum: Mapped[str] = mapped_column(primary_key=True)
    estimate: Mapped[str | None]
    """An `Estimate` over whole tiles, as JSON, so that a leaderboard reads no scores."""
    data: Mapped[bytes]

"""Verdicts, aliases, and the webhooks that announce them."""

from datetime import datetime

from sqlalchemy import (
    ForeignKey,
    Index,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column

from tilescore.schemas.views import DeliveryState, Event
from tilescore.service.tables.base import Base, now


class Gate(Base):
    """A policy applied to a run."""

    __tablename__ = "gates"
    __table_args__ = (UniqueConstraint("run_id", "fingerprint"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    created_at: Mapped[datetime] = mapped_column(default=now)
    repeated_at: Mapped[datetime | None]
    """When it was last given again, which made it the run's latest verdict once more."""
    fingerprint: Mapped[str]
    checks: Mapped[int]
    verdict: Mapped[str]
    """A `Verdict`, as JSON, with its policy and baselines."""
    reduced: Mapped[str | None]
    """The same for a caller whose results are withheld, if such a caller asked for it."""


class Promotion(Base):
    """A step in an alias's history. The last one is the alias."""

    __tablename__ = "promotions"
    __table_args__ = (Index(None, "benchmark", "alias"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    benchmark: Mapped[str]
    """A name, since an alias spans the revisions."""
    alias: Mapped[str]
    run_id: Mapped[str | None]
    """It stays if that run is deleted. Null, like the next three, where the alias was deleted."""
    model: Mapped[str | None]
    version: Mapped[str | None]
    submitted_at: Mapped[datetime | None]
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    created_at: Mapped[datetime] = mapped_column(default=now)
    gate_id: Mapped[int | None]
    """The verdict that it rested on, or overrode. It stays if that is deleted with its run."""
    forced: Mapped[bool] = mapped_column(default=False)


class Webhook(Base):
    """Where to announce events."""

    __tablename__ = "webhooks"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    url: Mapped[str]
    events: Mapped[list[str]]
    secret: Mapped[str]
    """Kept as it is, since signing needs it."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    disabled_at: Mapped[datetime | None]
    """When its receiver answered 410."""
    paused_until: Mapped[float] = mapped_column(server_default="0")
    """Its receiver is sent nothing before this, by `database.CLOCK`."""


class Delivery(Base):
    """One event for one webhook."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "state", "due"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    webhook_id: Mapped[int] = mapped_column(
        ForeignKey("webhooks.id", ondelete="CASCADE"), index=True
    )
    event: Mapped[Event]
    created_at: Mapped[datetime] = mapped_column(default=now)
    state: Mapped[DeliveryState] = mapped_column(default="pending")
    attempts: Mapped[int] = mapped_column(default=0)
    due: Mapped[float] = mapped_column(default=0)
    """When to try next, by `database.clock`."""
    outcome: Mapped[str | None]
    body: Mapped[str]

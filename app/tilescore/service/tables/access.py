"""Tokens."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from tilescore.schemas.views import Scope
from tilescore.service.tables.base import Base, now


class Token(Base):
    """A bearer token, known only by its hash."""

    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    scope: Mapped[Scope]
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]

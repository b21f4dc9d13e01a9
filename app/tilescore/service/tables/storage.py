"""Which store is the database's own."""

from typing import Literal

from sqlalchemy.orm import Mapped, mapped_column

from tilescore.service.tables.base import Base

StoreState = Literal["new", "unmarked", "marked"]


class StoreIdentity(Base):
    """The one row that names the store. `storage.identity` has the rules."""

    __tablename__ = "store_identity"

    row: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    """Always 1, so that servers which start together agree on one id."""
    id: Mapped[str]
    state: Mapped[StoreState]
    """`new` has had no store, and `unmarked` has one from a release that wrote no marker."""

"""Record which store is the database's own, and let a receiver disable or pause its webhook.

The store's row is left to the first server, which can look at the store.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "store_identity",
        sa.Column("row", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("row", name="pk_store_identity"),
    )
    for column in (
        sa.Column("disabled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("paused_until", sa.Double(), nullable=False, server_default="0"),
    ):
        op.add_column("webhooks", column)

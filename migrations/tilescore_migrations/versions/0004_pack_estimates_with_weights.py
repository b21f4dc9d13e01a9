"""Estimates hold their clusters' weights. Runs are packed again, from their records, when read."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("DELETE FROM run_metrics")

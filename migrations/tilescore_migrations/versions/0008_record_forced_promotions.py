"""Record the verdict behind each promotion, and the scenes sent to hidden benchmarks.

Earlier promotions name no verdict, since none was asked for.
"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table, column in (
        ("gates", sa.Column("repeated_at", sa.DateTime(timezone=True), nullable=True)),
        ("promotions", sa.Column("gate_id", ID, nullable=True)),
        (
            "promotions",
            sa.Column("forced", sa.Boolean(), nullable=False, server_default=sa.false()),
        ),
    ):
        op.add_column(table, column)
    op.create_table(
        "scene_uploads",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("scene", sa.Text(), nullable=False),
        sa.Column("layer", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_scene_uploads_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run_id", "scene", "layer", name="pk_scene_uploads"),
    )

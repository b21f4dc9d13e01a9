"""Give each submission a row.

A run's rescorings were known by sharing its benchmark's name, model, version and time of sending.
"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_RUNS = sa.text(
    "SELECT runs.id, name, model, version, submitted_at FROM runs "
    "JOIN benchmarks ON benchmarks.id = benchmark_id ORDER BY submitted_at, runs.created_at"
)
_ASSIGN = sa.text("UPDATE runs SET submission_id = :submission WHERE id = :run")


def upgrade() -> None:
    submissions = op.create_table(
        "submissions",
        sa.Column("id", ID, nullable=False),
        sa.Column("original_id", ID, nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_submissions"),
    )
    op.create_index("ix_submissions_original_id", "submissions", ["original_id"])
    op.add_column("runs", sa.Column("submission_id", ID, nullable=False, server_default="0"))

    connection, add = op.get_bind(), submissions.insert().returning(submissions.c.id)
    ids: dict[tuple[object, ...], int] = {}
    for run, *facts in connection.execute(_RUNS).all():
        if (key := tuple(facts)) not in ids:
            ids[key] = connection.execute(add, {"original_id": None}).scalar_one()
        connection.execute(_ASSIGN, {"run": run, "submission": ids[key]})
    op.create_index("ix_runs_submission_id", "runs", ["submission_id"])
    op.drop_index("ix_runs_submitted_at", "runs")

"""Keep PostgreSQL from collecting statistics on the columns that name a run or a benchmark.

The run that is being scored is newer than any statistics, so the planner would take it to have one
row, and read all its rows to find each tile. That costs the square of its size.
"""

from alembic import op

revision = "0005"
down_revision = "0004"

COLUMNS = [
    ("predictions", "run_id", "text"),
    ("prediction_layers", "run_id", "text"),
    ("jobs", "run_id", "text"),
    ("tiles", "benchmark_id", "bigint"),
]


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        for table, column, kind in COLUMNS:
            # Naming the type that it has drops the statistics so far, and rewrites nothing.
            op.execute(f"ALTER TABLE {table} ALTER {column} TYPE {kind}")
            op.execute(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")

"""Give runs encodings of their own, and mark those that an upgrade makes.

Stored versions are left as they are: a run that names none for the shared steps has version 1.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for column in (
        sa.Column("encoding", sa.Text(), nullable=False, server_default="{}"),
        sa.Column("regridded", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("automatic", sa.Boolean(), nullable=False, server_default=sa.false()),
    ):
        op.add_column("runs", column)
    # The tiles of a scene that was resampled as it was cut say so in their headers.
    resampled = sa.text(
        "UPDATE runs SET regridded = true "
        "WHERE id IN (SELECT run_id FROM prediction_layers WHERE header LIKE :pattern)"
    )
    op.execute(resampled.bindparams(pattern='%"resampled":{%'))

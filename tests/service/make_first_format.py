"""Wrote `first_format`: a data folder as migration 0001 left it, with a done and a pending run.

Later releases have to open that folder as it is, so this refuses to run once there are more
migrations. `python -m tests.service.make_first_format`
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.service import direct

FOLDER = Path(__file__).with_name("first_format")


def main(scratch):
    with direct.deployment(scratch) as service:
        direct.submit(service, "a", offset=1)
        direct.drain(service)
        direct.submit(service, "a", offset=2, version="2")
    keep(scratch, "0001", FOLDER)


def keep(scratch, migration, folder):
    """Shrinks a data folder, and puts it in the place of `folder`."""
    with closing(sqlite3.connect(scratch / "tilescore.db", isolation_level=None)) as database:
        if database.execute("SELECT version_num FROM alembic_version").fetchone() != (migration,):
            raise SystemExit(f"The tables are past format {migration}.")
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
    for empty in [path for path in scratch.glob("rasters/*") if not any(path.iterdir())]:
        empty.rmdir()
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(scratch, folder)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))

"""What every feature works with."""

from dataclasses import dataclass
from typing import Protocol, Self

from tilescore.errors import InvalidInput
from tilescore.service.database import Database
from tilescore.service.settings import Settings
from tilescore.service.storage.identity import GuardedStore
from tilescore.service.storage.opening import open_store

DATABASE_FILE = "tilescore.db"
RASTER_FOLDER = "rasters"


class Queue(Protocol):
    """How workers learn of work."""

    reachable: bool
    """False while hints are known to be getting lost."""

    def hint(self) -> None:
        """Say that a job is waiting. It never blocks or raises, and the hint may get lost."""


class Unattended:
    """The queue of a process that has no workers to wake."""

    reachable = True

    def hint(self) -> None:
        """Jobs wait in the table."""


@dataclass(frozen=True)
class Service:
    """One process's view of a deployment."""

    settings: Settings
    database: Database
    store: GuardedStore
    queue: Queue

    @classmethod
    def open(cls, settings: Settings, queue: Queue | None = None) -> Self:
        """Use the database and the store that `settings` name, or else the data folder's."""
        folder = settings.data.resolve()
        if not (settings.database_url and settings.storage_url):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = Database(settings.database_url or folder / DATABASE_FILE)
        backend = open_store(settings.storage_url or str(folder / RASTER_FOLDER))
        return cls(settings, database, GuardedStore(database, backend), queue or Unattended())

    @classmethod
    def join(cls, settings: Settings) -> Self:
        """Use a deployment that a server has set up, and never start an empty one by mistake."""
        if not settings.database_url and not (settings.data / DATABASE_FILE).exists():
            raise InvalidInput(
                f"There is no database in {settings.data}. Set TILESCORE_DATABASE_URL, or the data "
                "folder, to what the server uses."
            )
        return cls.open(settings)

"""Keeping a database to its own store.

Both hold the same random id: the database in a row, and the store in its marker. An empty mount
point has no marker, and another deployment's store has another id, so neither is ever used.
"""

import time
from collections.abc import Iterator, Sequence
from math import inf
from uuid import uuid4

from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError

from tilescore.problems import Unavailable
from tilescore.service.database import Database, upsert
from tilescore.service.storage.store import MARKER, Backend, StorageOutage, together
from tilescore.service.tables import StoredLayer, StoreIdentity, Token

SAMPLE = 50
"""How many references, and how many predictions, are looked for in a store that has no marker."""


class WrongStore(Unavailable, StorageOutage):
    """The store is not the database's. Any caller may see the message, so it holds no path."""

    def __init__(self, store_id: str, fault: str) -> None:
        super().__init__(f"The storage is not this database's, whose id is {store_id}: {fault}")


class GuardedStore:
    """A `Store` that refuses every call while its backend is not the database's own."""

    def __init__(self, database: Database, backend: Backend) -> None:
        self.backend = backend
        self.reading = False
        """Whether a `get` is waiting for the backend. Only a worker has just one at a time."""
        self._database = database
        self._id: str | None = None
        self._verified_at = -inf
        self._attached = False
        self._refusal: str | None = None

    def attach(self, *, restoring: bool = False) -> None:
        """Make the store ready for writing, and mark it if the database has never had one.

        Workers never do this. While `restoring`, any store without a marker will do.
        """
        if self._attached:
            return
        identity = _identity(self._database)
        unclaimed = restoring or identity.state != "marked"
        if unclaimed and self.backend.read_marker(patient=False) is None:
            self._refusal = None if restoring else self._reason_to_refuse(identity)
            if self._refusal is None:
                self.backend.write_marker(identity.id)
        self.verify()
        self.backend.prepare()
        if identity.state != "marked":
            with self._database.write() as session:
                session.execute(update(StoreIdentity).values(state="marked"))
        self._attached, self._refusal = True, None

    def verify(self, *, patient: bool = False) -> None:
        """Raise unless the store is the database's own at this moment."""
        store_id, marker = self._store_id(), self.backend.read_marker(patient=patient)
        if marker == store_id:
            self._verified_at = time.monotonic()
            return
        self._verified_at = -inf
        if marker is None:
            fault = self._refusal or f"it has no `{MARKER}` file."
            remedy = "Mount its volume, or correct TILESCORE_STORAGE_URL."
        else:
            fault = f"its `{MARKER}` file is another deployment's."
            remedy = "Correct TILESCORE_STORAGE_URL or TILESCORE_DATABASE_URL."
        raise WrongStore(store_id, f"{fault} {remedy}")

    def put(self, blobs: Sequence[bytes]) -> list[str]:
        self._guard()
        digests = self.backend.put(blobs)
        self._guard()  # The volume may have gone in between.
        return digests

    def get(self, digests: Sequence[str]) -> Iterator[bytes]:
        try:
            self.reading = True
            self._guard()
            for blob in self.backend.get(digests):
                self.reading = False
                yield blob
                self.reading = True
        except FileNotFoundError:
            self.verify(patient=True)
            raise
        finally:
            self.reading = False

    def has(self, digest: str) -> bool:
        self._guard()
        return self.backend.has(digest)

    def delete(self, digests: Sequence[str]) -> None:
        self.verify(patient=True)
        self.backend.delete(digests)

    def check(self) -> None:
        self.verify()
        self.backend.check()

    def tidy(self) -> None:
        self._guard()
        self.backend.tidy()

    def _guard(self) -> None:
        if time.monotonic() - self._verified_at >= self.backend.marker_cache_seconds:
            self.verify(patient=True)

    def _store_id(self) -> str:
        if self._id is None:
            try:
                with self._database.read() as session:
                    self._id = session.scalar(select(StoreIdentity.id))
            except SQLAlchemyError as error:
                raise StorageOutage(f"The store's id cannot be read: {error}") from None
        if self._id is None:
            raise StorageOutage("The database has no store yet. Start `tilescore serve` on it.")
        return self._id

    def _reason_to_refuse(self, identity: StoreIdentity) -> str | None:
        """Why a store that has no marker cannot be the database's, going by what it holds."""
        if identity.state == "new" and not self.backend.is_empty():
            return "the database is new, but the storage already holds rasters."
        # References and predictions apart, since two deployments may well share their references.
        for table in StoredLayer.__subclasses__():
            with self._database.read() as session:
                named = select(table.digest).distinct().order_by(table.digest).limit(SAMPLE)
                digests = session.scalars(named).all()
            if 2 * sum(together(self.backend.has, digests)) < len(digests):
                return "it lacks most of the rasters that the database names."
        return None


def _identity(database: Database) -> StoreIdentity:
    """The id is stored before any marker is written, so a crash in between loses nothing."""
    with database.write() as session:
        state = "unmarked" if session.scalar(select(Token.id).limit(1)) else "new"
        first = upsert(session, StoreIdentity).values(row=1, id=uuid4().hex, state=state)
        session.execute(first.on_conflict_do_nothing())
        return session.get_one(StoreIdentity, 1)

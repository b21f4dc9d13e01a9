"""Transactions that behave the same on SQLite and PostgreSQL."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from math import inf
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

from pydantic_core import from_json, to_json
from sqlalchemy import (
    URL,
    Connection,
    Double,
    create_engine,
    event,
    make_url,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, InvalidatePoolError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Session
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tilescore.errors import InvalidInput

T = TypeVar("T")

_DRIVERS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
}
_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "date_part('epoch', clock_timestamp())",
}
_MIGRATION_LOCK = 0x74696C65
_TRUSTED_SECONDS = 0.1
"""No server restarts as quickly as this."""
# Without these, a call to a database host that has vanished waits for a quarter of an hour.
_POSTGRESQL = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
    # A prepared plan that was made while the job table was empty would go on scanning all of it.
    "prepare_threshold": None,
}


class Database:
    """A pool of connections.

    On SQLite, one `write` runs at a time. On PostgreSQL they run together, so code that reads
    and then writes first locks the row that it depends on.
    """

    def __init__(self, url: str | Path) -> None:
        try:
            parsed = (
                make_url(url) if isinstance(url, str) else URL.create("sqlite", database=str(url))
            )
            parsed = parsed.set(drivername=_DRIVERS[parsed.get_backend_name()])
        except (ArgumentError, KeyError, ValueError):
            raise InvalidInput(
                "TILESCORE_DATABASE_URL must look like postgresql://user:password@host/name "
                "or sqlite:///path."
            ) from None
        self._sqlite = parsed.get_backend_name() == "sqlite"
        self.engine = create_engine(
            parsed,
            json_serializer=lambda value: to_json(value, inf_nan_mode="null").decode(),
            json_deserializer=from_json,
            pool_size=10,
            max_overflow=40,
            # Transactions are begun by hand: reads need none, and left to itself SQLite's driver
            # would begin one only at the first write, which loses updates.
            isolation_level="AUTOCOMMIT",
            connect_args={"timeout": 60} if self._sqlite else _POSTGRESQL,
        )
        # Threads that queue here wake at once; in SQLite's busy handler they would oversleep.
        self._turn: AbstractContextManager[Any] = Lock() if self._sqlite else nullcontext()
        if self._sqlite:
            event.listen(self.engine, "connect", _prepare_sqlite)
        else:
            event.listen(self.engine, "connect", _prepare_postgresql)
            event.listen(self.engine, "checkin", _note_use)
            event.listen(self.engine, "checkout", _check_if_idle)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """A session that waits for no writer. What it loads stays readable afterwards."""
        with Session(self.engine, autoflush=False) as session:
            yield session

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Session]:
        """A transaction, which survives a power cut once the block ends.

        One that is not `durable` waits for no disk, and a power cut may undo it, whole, unless a
        durable one has followed.
        """
        if self._sqlite:
            begin = [f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}", "BEGIN IMMEDIATE"]
        else:
            begin = ["BEGIN" if durable else "BEGIN; SET LOCAL synchronous_commit = off"]
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            for statement in begin:
                session.connection().exec_driver_sql(statement)
            yield session

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection that sees every table as it was at one instant, and holds up no writer."""
        with self.engine.connect() as connection:
            level = "" if self._sqlite else "ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(f"BEGIN {level}")
            yield connection

    def migrate(self) -> None:
        """Bring the tables up to this release. Servers that start together take turns."""
        from alembic import command

        self.check_release()
        config = _alembic()
        with self.write() as session:
            if not self._sqlite:
                session.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")

    def check_release(self, *, exactly: bool = False) -> None:
        """Refuse tables from a newer release; with `exactly`, from an older one too."""
        from alembic.migration import MigrationContext
        from alembic.script import ScriptDirectory

        known = [step.revision for step in ScriptDirectory.from_config(_alembic()).walk_revisions()]
        with self.engine.connect() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
        if current not in (None, *known):
            raise InvalidInput(
                f"The database is from a newer release: it has format {current}, and this one "
                f"knows up to {known[0]}. Upgrade tilescore."
            )
        if exactly and current != known[0]:
            raise InvalidInput(
                "The database is empty or from an older release. Use the release that its server "
                "runs, or `tilescore migrate` first."
            )


def _alembic() -> Any:
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "tilescore_migrations:")
    return config


def lock_table(session: Session, table: type[DeclarativeBase], patience: float = 60) -> None:
    """Be the table's only writer until this `write` ends. Others queue behind while it waits."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(text(f"SET LOCAL lock_timeout = {round(patience * 1000)}"))
        session.execute(text(f"LOCK TABLE {table.__tablename__} IN SHARE ROW EXCLUSIVE MODE"))


def upsert(session: Session, table: type[DeclarativeBase]) -> postgresql.Insert | sqlite.Insert:
    """An insert that has `on_conflict_do_update`."""
    return (sqlite if session.get_bind().dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


class _Clock(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Clock)
def _compile_clock(_element: _Clock, compiler: SQLCompiler, **_: object) -> str:
    return _CLOCKS[compiler.dialect.name]


CLOCK = _Clock()
"""Seconds since 1970 by the database's clock, the one clock that all hosts share."""


def chunks(values: Iterable[T], size: int = 1000) -> Iterator[list[T]]:
    """`values` in lists that are short enough to be a statement's parameters."""
    values = iter(values)
    while chunk := list(islice(values, size)):
        yield chunk


def _prepare_postgresql(connection: Any, _record: object) -> None:
    # Its guess at a run's size grows with the table, and compiling takes longer than any query.
    connection.execute("SET jit = off")


def _note_use(_connection: object, record: ConnectionPoolEntry) -> None:
    record.info["used"] = time.monotonic()


def _check_if_idle(connection: Any, record: ConnectionPoolEntry, _proxy: object) -> None:
    """`pool_pre_ping`, without its round trip on each use of a busy connection."""
    if time.monotonic() - record.info.get("used", inf) > _TRUSTED_SECONDS:
        try:
            connection.execute("")
        except connection.Error as error:
            raise InvalidatePoolError from error


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")

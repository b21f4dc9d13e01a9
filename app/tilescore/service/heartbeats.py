"""Which workers and backups are alive. Each keeps renewing a row, so any host can tell."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import Select, delete, func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from tilescore.service.context import Service
from tilescore.service.database import CLOCK, upsert
from tilescore.service.repeat import repeating
from tilescore.service.tables import Heartbeat, Role


@dataclass
class Tally:
    """What a process reports with each renewal."""

    tiles: int = 0


@contextmanager
def announced(service: Service, role: Role) -> Iterator[Tally]:
    """Count as alive while the block runs, and for at most a lease after being killed."""
    name, tally = f"{os.getpid()}-{uuid4().hex[:8]}", Tally()

    def renew() -> None:
        with service.database.write() as session:
            news = {"until": CLOCK + service.settings.lease_seconds, "tiles": tally.tiles}
            row = upsert(session, Heartbeat).values(id=name, role=role, host=host(), **news)
            session.execute(row.on_conflict_do_update(index_elements=[Heartbeat.id], set_=news))

    with suppress(SQLAlchemyError):  # A worker may start before its database does.
        renew()
    try:
        with repeating("Renewing a heartbeat", renew, service.settings.lease_seconds / 3):
            yield tally
    finally:
        with suppress(SQLAlchemyError), service.database.write() as session:
            session.execute(delete(Heartbeat).where(Heartbeat.id == name))


def host() -> str:
    """The name of this machine or container."""
    return socket.gethostname()


def alive(role: Role) -> Select[Heartbeat]:
    """The processes of that role that are alive."""
    return select(Heartbeat).where(Heartbeat.role == role, Heartbeat.until > CLOCK)


def count(session: Session, role: Role) -> int:
    """How many processes of that role are alive."""
    return session.scalar(alive(role).with_only_columns(func.count())) or 0


def forget_dead(service: Service) -> None:
    """Delete the rows of killed processes."""
    with service.database.read() as session:
        dead = Heartbeat.until < CLOCK
        if session.scalar(select(Heartbeat.id).where(dead).limit(1)) is None:
            return
    with service.database.write() as session:
        session.execute(delete(Heartbeat).where(dead))

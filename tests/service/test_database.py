"""Transactions, on both databases."""

import time

import pytest
from sqlalchemy import func, select, text

from tests.service.direct import deployment, submit
from tilescore.service.database import Database
from tilescore.service.tables import Token

COUNT = select(func.count()).select_from(Token)


def add_token(session, digest):
    session.add(Token(digest=digest, name="test", scope="read"))
    session.flush()


@pytest.mark.parametrize("durable", [True, False])
def test_a_write_is_unseen_until_it_ends_and_undone_if_it_raises(service, durable):
    def count():
        with service.database.read() as session:
            return session.scalar(COUNT)

    def write_and_fail():
        with service.database.write(durable=durable) as session:
            add_token(session, "a")
            assert count() == 0
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        write_and_fail()
    with service.database.write(durable=durable) as session:
        add_token(session, "b")

    assert count() == 1


def test_a_write_waits_for_the_disk_even_after_one_that_did_not(service):
    sqlite = service.database.engine.dialect.name == "sqlite"
    setting = text("PRAGMA synchronous" if sqlite else "SHOW synchronous_commit")
    found = []

    for durable in (False, True):
        with service.database.write(durable=durable) as session:
            found.append(session.scalar(setting))

    assert found == ([1, 2] if sqlite else ["off", "on"])  # NORMAL and FULL


def test_a_snapshot_sees_no_later_write(service):
    with service.database.snapshot() as connection:
        assert connection.scalar(COUNT) == 0
        with service.database.write() as session:
            add_token(session, "a")

        assert connection.scalar(COUNT) == 0


def test_a_connection_that_was_cut_while_idle_is_replaced(new_postgres_database):
    url, own_id = new_postgres_database(), select(func.pg_backend_pid())
    database, other = Database(url), Database(url)
    with database.read() as session:
        first = session.scalar(own_id)

    with other.read() as session:
        assert session.scalar(select(func.pg_terminate_backend(first, 60_000)))
    time.sleep(0.2)

    with database.read() as session:
        assert session.scalar(own_id) != first
    for own in (database, other):
        own.engine.dispose()


def test_a_new_runs_tile_is_found_without_reading_its_others(new_postgres_database, tmp_path):
    fill = "INSERT INTO predictions SELECT :run, generate_series(100, 5000), 'queued'"
    find = "EXPLAIN ANALYZE SELECT * FROM predictions WHERE run_id = :run AND tile_id = 4000"
    with (
        deployment(tmp_path, database_url=new_postgres_database()) as service,
        service.database.engine.connect() as connection,
    ):
        connection.execute(text(fill), {"run": submit(service, version="old")})
        connection.execute(text("ANALYZE"))
        connection.execute(text(fill), {"run": (new := submit(service, version="new"))})

        plan = "\n".join(connection.scalars(text(find), {"run": new}))

    assert "pk_predictions" in plan
    assert "Rows Removed" not in plan

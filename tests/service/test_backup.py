import shutil
from pathlib import Path
from threading import Event

import pytest

from tests.service import direct
from tests.service.direct import admin, board, digest, drain, meddled, submit, view
from tilescore.errors import InvalidInput
from tilescore.problems import ServiceError
from tilescore.service.comparisons.queries import compare
from tilescore.service.gates import verdicts
from tilescore.service.housekeeping import keep_house
from tilescore.service.runs import ending, queries, rescoring
from tilescore.service.storage.backup import back_up, restore
from tilescore.service.upgrading import upgrade
from tilescore.verdicts import Policy

FIRST_FORMAT = Path(__file__).with_name("first_format")


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_a_backup_restores_into_either_database(service, request, tmp_path, target):
    done = submit(service, offset=1)
    drain(service)
    pending, before = submit(service, version="2"), view(service, done)
    url = request.getfixturevalue("new_postgres_database")() if target != "sqlite" else None

    assert back_up(service, tmp_path / "backup") == 9

    with direct.deployment(tmp_path / "new", database_url=url, migrate=False) as restored:
        assert restore(restored, tmp_path / "backup") == 9
        assert view(restored, done) == before
        submit(restored, "xy", "later")
        drain(restored)
        assert [entry.run for entry in board(restored)] == [done, pending]
        with pytest.raises(InvalidInput, match="already has data"):
            restore(restored, tmp_path / "backup")


def test_a_run_that_is_deleted_during_a_backup_is_whole_in_it(service, tmp_path):
    runs = [run := submit(service, "abcdefghij")]

    def delete(_):
        if runs:
            ending.delete_run(service, runs.pop())
            keep_house(service)

    back_up(meddled(service, delete), tmp_path / "backup")

    with direct.deployment(tmp_path / "backup") as saved:
        drain(saved)
        assert view(saved, run).progress.scored == 10
    with pytest.raises(InvalidInput, match="already holds a database"):
        back_up(service, tmp_path / "backup")


def test_a_damaged_raster_leaves_no_backup_that_seems_complete(service, tmp_path):
    submit(service)
    next(service.store.root.glob(f"*/{digest('b', 0)}")).write_bytes(b"rot")

    with pytest.raises(ServiceError, match=digest("b", 0)):
        back_up(service, tmp_path / "backup")
    with pytest.raises(InvalidInput, match="not a complete backup"):
        restore(service, tmp_path / "backup")


def check_first_format(service):
    [entry] = board(service)
    assert entry.metrics["rmse"].value == pytest.approx(1)

    drain(service)
    assert len(board(service)) == 2
    direct.publish(service, "a", offset=-1)
    rescoring.rescore_leaderboard(service, admin(service), "b")
    drain(service)
    assert [entry.metrics["rmse"].value for entry in board(service)] == pytest.approx([2, 3])


def test_a_data_folder_of_the_first_format_opens(tmp_path):
    with direct.deployment(shutil.copytree(FIRST_FORMAT, tmp_path / "data")) as service:
        check_first_format(service)


def test_a_backup_of_the_first_format_restores(service, tmp_path):
    restore(service, shutil.copytree(FIRST_FORMAT, tmp_path / "backup"))

    check_first_format(service)


def test_a_run_of_the_first_format_compares_and_gates(tmp_path):
    with direct.deployment(shutil.copytree(FIRST_FORMAT, tmp_path / "data")) as service:
        upgrade(service, Event())
        drain(service)
        old, new = (queries.visible(service, admin(service), row.run) for row in board(service))
        rules = [{"metric": "rmse", "max_regression": 0.5}]
        policy = Policy(baseline=old.id, confidence=None, rules=rules)

        verdict = verdicts.gate(service, admin(service), new.id, policy, allow_no_baseline=False)

        assert (verdict.status, verdict.checks[0].regression) == ("fail", pytest.approx(1))
        change = compare(service, admin(service), old, new.id).metrics["rmse"]
        assert (change.change, change.won) == (pytest.approx(-1), 1)

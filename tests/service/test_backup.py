import shutil
from pathlib import Path
from threading import Event

import pytest

from tests.service import direct
from tests.service.direct import admin, board, digest, drain, meddled, submit, view
from tilescore.errors import InvalidInput
from tilescore.problems import ServiceError
from tilescore.schemas.verdicts import Policy
from tilescore.service.comparisons.queries import compare
from tilescore.service.gates import service as gate_service
from tilescore.service.housekeeping import keep_house
from tilescore.service.runs import cancellation, queries, rescoring
from tilescore.service.storage.backup import back_up, restore
from tilescore.service.upgrading import upgrade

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
            cancellation.delete_run(service, runs.pop())
            keep_house(service)

    back_up(meddled(service, delete), tmp_path / "backup")

    with direct.deployment(tmp_path / "backup") as saved:
        drain(saved)
        assert view(saved, run).progress.scored == 10
    with pytest.raises(InvalidInput, match="already holds a database"):
        back_up(service, tmp_path / "backup")


def test_a_damaged_raster_leaves_no_backup_that_seems_complete(service, tmp_path):
    submit(service)
    next(service.store.backend.root.glob(f"*/{digest('b', 0)}")).write_bytes(b"rot")

    with pytest.raises(ServiceError, match=digest("b", 0)):
        back_up(service, tmp_path / "backup")
    with pytest.raises(InvalidInput, match="not a complete backup"):
        restore(service, tmp_path / "backup")


DAMAGES = {
    "truncated": lambda data: data[:-100],
    "emptied": lambda _: b"",
    "extended": lambda data: data + b".",
    "changed": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
}


def damage(root, name, how):
    path = next(root.glob(f"*/{name}"))
    path.write_bytes(DAMAGES[how](path.read_bytes()))


@pytest.mark.parametrize("how", DAMAGES)
def test_backing_up_again_repairs_the_folder(service, tmp_path, how):
    run, backup = submit(service), tmp_path / "backup"
    back_up(service, backup)
    (backup / "tilescore.db").unlink()
    damage(backup / "rasters", digest("b", 2), how)

    back_up(service, backup)

    with direct.deployment(tmp_path / "new", migrate=False) as restored:
        restore(restored, backup)
        drain(restored)
        assert view(restored, run).metrics["rmse"].value == pytest.approx(2)


def test_a_restore_refuses_a_damaged_backup_and_repairs_its_own_store(service, tmp_path):
    run, backup = submit(service), tmp_path / "backup"
    back_up(service, backup)
    damage(shutil.copytree(backup, tmp_path / "bad") / "rasters", digest("b", 2), "changed")
    shutil.copytree(tmp_path / "bad" / "rasters", tmp_path / "new" / "rasters")
    (tmp_path / "new" / "rasters" / "store-id").unlink()

    with direct.deployment(tmp_path / "new", migrate=False) as restored:
        with pytest.raises(ServiceError, match=f"{digest('b', 2)} is damaged"):
            restore(restored, tmp_path / "bad")
        restore(restored, backup)
        drain(restored)
        assert view(restored, run).metrics["rmse"].value == pytest.approx(2)


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_live_raster_is_never_scored_and_an_upload_repairs_it(service, how):
    first = submit(service)
    damage(service.store.backend.root, digest("b", 2), how)
    drain(service)
    second = submit(service)
    drain(service)

    assert view(service, first).progress.failed == 1
    assert "damaged" in view(service, first).unranked
    assert view(service, second).metrics["rmse"].value == pytest.approx(2)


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

        verdict = gate_service.gate(
            service, admin(service), new.id, policy, allow_no_baseline=False
        )

        assert (verdict.status, verdict.checks[0].regression) == ("fail", pytest.approx(1))
        change = compare(service, admin(service), old, new.id).metrics["rmse"]
        assert (change.change, change.won) == (pytest.approx(-1), 1)

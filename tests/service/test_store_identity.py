"""A database uses its own store, and no other."""

import shutil
from pathlib import Path

import pytest
from sqlalchemy import delete

from tests.service import direct, servers
from tests.service.direct import digest, drain, expire_leases, submit, view
from tests.service.servers import until
from tests.service.terrain import heights, npy, ok, open_run, publish, refused
from tilescore.problems import Unavailable
from tilescore.service.housekeeping import keep_house
from tilescore.service.jobs import work
from tilescore.service.storage.backup import back_up, restore
from tilescore.service.tables import StoreIdentity

RELEASED = Path(__file__).with_name("released_format")


def files(folder):
    return sorted(folder.rglob("*"))


def reopened(service, storage, **options):
    settings = service.settings
    return direct.deployment(
        settings.data, database_url=settings.database_url, storage_url=str(storage), **options
    )


def as_before_markers(service):
    with service.database.write() as session:
        session.execute(delete(StoreIdentity))
    (service.store.backend.root / "store-id").unlink()


@pytest.fixture
def other_store(tmp_path):
    """Another deployment's, with the same references and other predictions."""
    with direct.deployment(tmp_path / "other") as other:
        submit(other, offset=7)
        return other.store.backend.root


def test_a_server_without_its_volume_waits_for_it(tmp_path):
    volume, tile = tmp_path / "volume", npy(heights("a", 1))
    with servers.serve(tmp_path, workers=0, storage_url=volume) as server, server.http() as http:
        run = open_run(http, publish(http)["id"])
        ok(http.put(f"{run}/tiles/a", content=tile))
    away = volume.rename(tmp_path / "away")
    volume.mkdir()

    settings = {"storage_url": volume, "lease_seconds": 1, "max_attempts": 1}
    with servers.serve(tmp_path, workers=1, **settings) as server, server.http() as http:
        refused(http.get("/readyz"), 503, "unavailable", "Mount its volume")
        refused(http.put(f"{run}/tiles/b", content=tile), 503, "unavailable", "Mount its volume")
        until(lambda: (ok(http.get(run))["waiting"] or {}).get("reason") == "no_storage")
        assert "The server is not ready" in (tmp_path / "serve.log").read_text()
        assert files(volume) == []

        away.replace(volume)
        ok(http.get("/readyz"))
        assert ok(http.get(f"{run}/tiles/a?wait=170"))["scores"]["rmse"] == 1


@pytest.mark.parametrize("replacement", ["bare", "with the folders of a store", "another's"])
def test_a_volume_that_goes_away_is_left_alone_and_fails_no_tile(service, other_store, replacement):
    run, volume = submit(service), service.store.backend.root
    away = volume.rename(volume.with_name("away"))
    if replacement == "bare":
        volume.mkdir()
    else:
        left_out = [] if replacement == "another's" else ["store-id", "?" * 64]
        shutil.copytree(other_store, volume, ignore=shutil.ignore_patterns(*left_out))
    before = files(volume)

    for _ in range(service.settings.max_attempts + 1):
        work.work_once(service)
        expire_leases(service)
    for refusing in (
        service.store.check,
        lambda: direct.stored(service, "z", "prediction", 1),
        lambda: service.store.delete([digest("a", 0)]),
        lambda: keep_house(service),
    ):
        with pytest.raises(Unavailable, match="not this database's"):
            refusing()
    assert files(volume) == before

    shutil.rmtree(volume)
    away.rename(volume)
    drain(service)
    assert view(service, run).progress.scored == 3


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("database", ["new", "used", "used before markers"])
def test_another_deployments_store_is_never_taken(service, other_store, tmp_path, database, marked):
    submit(service)
    if database == "used before markers":
        as_before_markers(service)
    if not marked:
        (other_store / "store-id").unlink()
    before = files(other_store)
    new = direct.deployment(tmp_path / "new", storage_url=str(other_store))
    opening = new if database == "new" else reopened(service, other_store)

    with pytest.raises(Unavailable, match="not this database's"), opening:
        pass

    assert files(other_store) == before


def test_a_released_data_folder_takes_its_own_store_and_no_empty_one(tmp_path):
    data = shutil.copytree(RELEASED, tmp_path / "data")
    away = (data / "rasters").rename(tmp_path / "away")

    with pytest.raises(Unavailable, match="lacks most of the rasters"), direct.deployment(data):
        pass
    assert not (data / "rasters").exists()

    away.rename(data / "rasters")
    next(data.glob("rasters/*/*")).unlink()  # One lost raster does not make it another store.
    with direct.deployment(data) as service:
        service.store.check()
        assert direct.board(service)


def test_a_store_moves_with_a_tool_that_copies_no_empty_folder(service, tmp_path):
    run, old, new = submit(service), service.store.backend.root, tmp_path / "moved"
    for path in filter(Path.is_file, files(old)):
        (copy := new / path.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(copy)

    with reopened(service, new) as moved:
        later = submit(moved, "xyz", "later")
        drain(moved)

        assert [view(moved, each).progress.scored for each in (run, later)] == [3, 3]


def test_a_backup_is_restored_over_its_store_only_once_that_is_given_up(service, tmp_path):
    run, volume = submit(service), service.store.backend.root
    back_up(service, tmp_path / "backup")

    with direct.deployment(tmp_path / "new", storage_url=str(volume), migrate=False) as restored:
        with pytest.raises(Unavailable, match="another deployment's"):
            restore(restored, tmp_path / "backup")
        (volume / "store-id").unlink()
        restore(restored, tmp_path / "backup")
        drain(restored)

        assert view(restored, run).progress.scored == 3
    with pytest.raises(Unavailable, match="another deployment's"):
        service.store.check()

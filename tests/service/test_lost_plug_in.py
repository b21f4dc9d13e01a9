"""A server that has lost the plug-in of one benchmark goes on serving the others."""

import pytest
from sqlalchemy import func, update

from tests.service import direct, servers
from tests.service.releases import promote
from tests.service.terrain import ok, publish, references, refused, submit
from tilescore.service.database import Database
from tilescore.service.housekeeping import keep_house
from tilescore.service.tables import Benchmark


def remove_plug_in(database, name):
    """Leaves the stored protocol as a removal does: with a metric that nothing provides."""
    protocol = func.replace(Benchmark.protocol, '"metric": "bias"', '"metric": "summit_error"')
    with database.write() as session:
        session.execute(update(Benchmark).where(Benchmark.name == name).values(protocol=protocol))


@pytest.mark.parametrize("hidden", [False, True])
def test_the_benchmark_says_what_is_missing_and_a_revision_without_it_works(embedded, hidden):
    with embedded.http() as http:
        broken, sound = publish(http, hidden=hidden)["name"], publish(http)["name"]
        run = ok(promote(http, broken, ok(submit(http, broken, references()))["id"]))["run"]
        remove_plug_in(database := Database(embedded.folder / "data" / "tilescore.db"), broken)
        database.engine.dispose()
        path = f"/v1/benchmarks/{broken}"

        listed = {
            row["name"]: row["unavailable"] for row in ok(http.get("/v1/benchmarks"))["items"]
        }
        assert listed[sound] is None
        assert "summit_error" in listed[broken]
        assert "summit_error" in http.get("/").raise_for_status().text
        for other in ("/v1/runs", f"/v1/runs/{run}", f"{path}/aliases", f"{path}/tiles"):
            ok(http.get(other))
        for response in (http.get(f"{path}/leaderboard"), submit(http, broken, references())):
            refused(response, 422, "unknown_metric", listed[broken])

        publish(http, name=broken)

        [entry] = servers.until(lambda: ok(http.get(f"{path}/leaderboard"))["items"])
        assert (entry["rank"], entry["aliases"]) == (1, ["production"])
        assert http.delete(f"{path}?with_runs=true").is_success


def test_its_queued_work_fails_and_stops_no_sweep(tmp_path):
    with direct.deployment(tmp_path) as service:
        stranded, other = direct.submit(service), direct.submit(service, name="other")
        remove_plug_in(service.database, "b")

        direct.drain(service)
        keep_house(service)

        assert direct.view(service, other).metrics["rmse"].value == 2
        view = direct.view(service, stranded)
        assert (view.status, view.progress.failed, view.metrics) == ("done", 3, {})

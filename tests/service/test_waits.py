"""Calls that wait share one poller, and hold no thread."""

import asyncio
from threading import Event

import pytest
from sqlalchemy.exc import OperationalError

from tests.service import direct
from tests.service.asgi import Call, application, asynchronous, statements, until
from tilescore.service.context import Service
from tilescore.service.http.waits import Poller
from tilescore.service.runs import pending, queries

POLICY = {"rules": [{"metric": "rmse", "max": 5}]}


@pytest.fixture
def watched(monkeypatch):
    """The outcome of each wait that has begun."""
    outcomes, watch = [], Poller.watch

    def noting(*arguments):
        outcomes.append(watch(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(Poller, "watch", noting)
    return outcomes


@pytest.fixture
def rounds(monkeypatch):
    """Gains an item for each round of the poller."""
    asked, remaining = [], Poller._remaining
    monkeypatch.setattr(Poller, "_remaining", lambda *a: asked.append(a) or remaining(*a))
    return asked


@asynchronous
async def test_a_round_costs_the_same_few_queries_for_any_number_of_calls(service, watched, rounds):
    app, runs = application(service), [direct.submit(service, version=v) for v in "12345"]
    calls = [
        call
        for run in 4 * runs
        for call in (
            Call(app, f"GET /v1/runs/{run}?wait=600"),
            *(Call(app, f"GET /v1/runs/{run}/tiles/{tile}?wait=600") for tile in "abc"),
            Call(app, f"POST /v1/runs/{run}/gates?wait=600", POLICY),
        )
    ]
    await until(lambda: len(watched) == len(calls))

    threads, before = statements(service), len(rounds)
    await until(lambda: len(rounds) >= before + 4)
    assert set(threads) == {"polling_0"}
    assert len(threads) <= 4 * (len(rounds) - before + 1)

    # Nothing but the database tells the API of another process's work.
    worker = Service.open(service.settings)
    await asyncio.to_thread(direct.drain, worker)
    worker.database.engine.dispose()
    answers = [(await call).json() for call in calls]
    assert {run["status"] for run in answers[::5]} == {"done"}
    assert {round(tile["scores"]["rmse"]) for tile in answers[1::5]} == {2}
    assert {gate["status"] for gate in answers[4::5]} == {"pass"}


def test_only_the_tiles_that_were_asked_about_and_are_queued_are_pending(service):
    caller, scored = direct.admin(service), direct.submit(service)
    direct.drain(service)
    queued = direct.submit(service, version="2")
    run = queries.visible(service, caller, queued)
    (_, a), (_, b) = (pending.queued_tile(service, run, name) for name in "ab")

    assert pending.queued_tiles(service, {(scored, a), (queued, b), ("gone", a)}) == {(queued, b)}


@asynchronous
async def test_a_moved_alias_has_a_gate_look_at_its_baseline_again(service, watched):
    app, done = application(service), direct.submit(service)
    direct.drain(service)
    run = direct.submit(service, version="2")
    gate = Call(app, f"POST /v1/runs/{run}/gates?wait=600", POLICY)
    await until(lambda: watched)

    assert (await Call(app, "PUT /v1/benchmarks/b/aliases/best", {"run": done})).status == 200

    await until(lambda: len(watched) == 2)
    assert not gate.task.done()


@pytest.mark.parametrize("ending", ["client", "server", "time"])
@asynchronous
async def test_a_wait_that_is_given_up_leaves_nothing_to_poll(service, watched, ending):
    stopping = Event()
    app, run = application(service, stopping=stopping.is_set), direct.submit(service)
    call = Call(app, f"GET /v1/runs/{run}?wait={0.01 if ending == 'time' else 600}")
    await until(lambda: watched)

    {"client": call.leave, "server": stopping.set, "time": lambda: None}[ending]()

    assert (await call).json()["status"] == "scoring"
    await until(lambda: len(asyncio.all_tasks()) <= 2)  # This test, and its time limit.


@asynchronous
async def test_an_outage_of_the_database_ends_the_waits_and_not_the_polling(service, monkeypatch):
    def fail(*_):
        raise OperationalError("SELECT", None, OSError())

    app, run = application(service), direct.submit(service)
    with monkeypatch.context() as outage:
        outage.setattr(pending, "unended_runs", fail)
        assert (await Call(app, f"GET /v1/runs/{run}?wait=600")).status == 503

    call = Call(app, f"GET /v1/runs/{run}?wait=600")
    await asyncio.to_thread(direct.drain, service)
    assert (await call).json()["status"] == "done"


@asynchronous
async def test_calls_that_wait_for_a_publication_hold_no_thread(service, watched):
    label, go_on = direct.draft(service), Event()
    app = application(direct.meddled(service, lambda _: go_on.wait(60)))
    calls = [Call(app, f"POST /v1/benchmarks/{label}/publish") for _ in range(45)]
    await until(lambda: len(watched) == len(calls))

    assert (await Call(app, "GET /v1/benchmarks")).json()["items"] == []
    go_on.set()
    assert {(await call).json()["revision"] for call in calls} == {1}

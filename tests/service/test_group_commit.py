"""Uploads that wait together get the outcomes that they would have alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.direct import admin, drain, new_run, publish, stored
from tests.service.servers import until
from tilescore.problems import Conflict, UnknownTile
from tilescore.service.paging import Paging
from tilescore.service.runs import group_commit, predictions, queries
from tilescore.service.runs import service as run_service


@pytest.fixture
def together(service, monkeypatch):
    """Makes uploads wait at once. Gives their errors, the tiles' biases and the transactions."""
    caller, upload, transactions = admin(service), predictions.upload, []
    run = run_service.open_run(service, caller, new_run(publish(service)))
    monkeypatch.setattr(predictions, "upload", lambda *a: (transactions.append(a), upload(*a)))

    def send(*uploads):
        queue = group_commit._queues[run, caller] = group_commit._Queue()
        with ThreadPoolExecutor(len(uploads)) as pool, queue.lock:
            tiles = [stored(service, tile, "prediction", offset) for tile, offset in uploads]
            sent = [pool.submit(group_commit.upload, service, caller, run, tile) for tile in tiles]
            until(lambda: len(queue.waiting) == len(uploads))
        drain(service)
        results = queries.results(service, caller, queries.visible(service, caller, run), Paging())
        biases = {tile.id: round(tile.scores["bias"]) for tile in results.items}
        return [call.exception() for call in sent], biases, len(transactions)

    return send


def test_good_uploads_share_one_transaction(together):
    assert together(("a", 1), ("b", 2), ("c", 3)) == ([None] * 3, {"a": 1, "b": 2, "c": 3}, 1)


def test_a_refusal_is_only_its_own_uploads(together):
    (first, second, third), biases, _ = together(("a", 1), ("z", 2), ("c", 3))

    assert (first, type(second), third) == (None, UnknownTile, None)
    assert biases == {"a": 1, "c": 3}


def test_of_two_predictions_for_one_tile_the_acknowledged_one_is_scored(together):
    errors, biases, _ = together(("a", 1), ("a", 2))

    assert {type(error) for error in errors} == {type(None), Conflict}
    assert biases == {"a": 1 + errors.index(None)}

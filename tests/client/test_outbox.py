from threading import Event, Semaphore, Thread

import pytest

from tests.service.servers import until
from tilescore.client.outbox import BATCH_BYTES, THREADS, Outbox


@pytest.fixture
def stalled():
    """An outbox whose every thread is busy with one item until `resume` is set."""
    batches, started, resume = [], Semaphore(0), Event()

    def send(batch, _hurry):
        batches.append(batch)
        started.release()
        assert resume.wait(60)
        return ()

    outbox = Outbox(send)
    for item in range(THREADS):
        outbox.add(item, 1)
        assert started.acquire(timeout=60)
    yield outbox, batches, resume
    resume.set()


def test_items_go_alone_while_a_thread_is_free_and_together_after(stalled):
    outbox, batches, resume = stalled

    for item in "abc":
        outbox.add(item, 1)
    resume.set()
    outbox.flush()

    assert batches == [*([item] for item in range(THREADS)), ["a", "b", "c"]]


def test_a_producer_that_is_a_batch_ahead_waits(stalled):
    outbox, batches, resume = stalled
    outbox.add("large", BATCH_BYTES)

    (producer := Thread(target=outbox.add, args=("next", 1))).start()
    producer.join(0.2)
    assert producer.is_alive()
    resume.set()
    producer.join()
    outbox.flush()

    assert sorted(batches[THREADS:]) == [["large"], ["next"]]


def test_a_flush_waits_for_nothing_that_is_added_after_it():
    started, done = Semaphore(0), {"early": Event(), "late": Event()}
    outbox = Outbox(lambda batch, _: [started.release(), done[batch[0]].wait()][:0])
    outbox.add("early", 1)
    started.acquire()
    (flusher := Thread(target=outbox.flush)).start()
    until(lambda: outbox._changed._waiters)

    outbox.add("late", 1)
    done["early"].set()
    flusher.join(60)
    starved = flusher.is_alive()
    done["late"].set()

    assert not starved


def test_an_error_is_raised_once_and_stops_nothing():
    sent = []
    outbox = Outbox(lambda batch, _: sent.append(1 / batch[0]) or ())

    outbox.add(0, 1)
    with pytest.raises(ZeroDivisionError):
        outbox.flush()
    outbox.add(2, 1)
    outbox.flush()

    assert sent == [0.5]

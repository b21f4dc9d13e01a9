"""What every server does now and then: expire what was abandoned, and free unused rasters."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tilescore.service import heartbeats
from tilescore.service.benchmarks import removal
from tilescore.service.context import Service
from tilescore.service.repeat import repeating
from tilescore.service.runs import cancellation
from tilescore.service.storage import garbage

TURN_SECONDS = 3.0
"""Freeing pauses after this long, so that a server stops quickly."""


def keep_house(service: Service) -> None:
    """One round. Any number of servers may do one at once."""
    cancellation.expire_abandoned(service)
    removal.delete_abandoned_drafts(service)
    heartbeats.forget_dead(service)
    service.store.attach()
    deadline = time.monotonic() + TURN_SECONDS
    while garbage.collect(service) and time.monotonic() < deadline:
        pass
    service.store.tidy()


@contextmanager
def keeping_house(service: Service) -> Iterator[None]:
    """Do rounds on a thread apart from the sweeper's, which slow storage must not hold up."""
    pause = service.settings.lease_seconds / 5
    with repeating("Housekeeping", lambda: keep_house(service), pause):
        yield

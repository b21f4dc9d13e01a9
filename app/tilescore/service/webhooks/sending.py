"""Scheduling deliveries, as the Standard Webhooks specification advises. Any server may."""

import asyncio
import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from http import HTTPStatus
from threading import Thread

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from tilescore.service.context import Service
from tilescore.service.database import CLOCK
from tilescore.service.repeat import repeating
from tilescore.service.tables import Delivery, Webhook, now
from tilescore.service.webhooks.posting import TIMEOUT_SECONDS, Outcome, post_all

log = logging.getLogger(__name__)

PAUSES = (5, 60, 300, 1_800, 7_200, 18_000, 36_000, 50_400, 72_000, 86_400)
"""Seconds from each failed attempt to the next."""
JITTER = 0.2
"""A pause is longer by up to this share, so that what failed together does not return together."""
OVERLOADED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
THROTTLE_SECONDS = 60
"""The longest that an overloaded receiver's other deliveries wait, unless it asks for more."""
AT_ONCE = 20
"""For each webhook."""
KEPT = timedelta(days=30)

_DUE = (Delivery.state == "pending") & (Delivery.due <= CLOCK)


class Sender:
    """Gives each webhook a thread, so that not even a hanging name lookup delays another."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._threads: dict[int, Thread] = {}

    def dispatch(self) -> None:
        """Start on each webhook that has deliveries due, and none under way."""
        self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
        waiting = Webhook.id.in_(select(Delivery.webhook_id).where(_DUE))
        with self._service.database.read() as session:
            ready = session.scalars(select(Webhook).where(waiting, Webhook.paused_until <= CLOCK))
            for webhook in ready.all():
                if webhook.id not in self._threads:
                    thread = Thread(target=self._send, args=[webhook], name="webhook", daemon=True)
                    thread.start()
                    self._threads[webhook.id] = thread

    def join(self) -> None:
        """Wait for the attempts that are under way."""
        for thread in self._threads.values():
            thread.join()

    def _send(self, webhook: Webhook) -> None:
        try:
            deliveries = _claim(self._service, webhook)
            outcomes = asyncio.run(post_all(webhook, deliveries))
            _record(self._service, webhook, list(zip(deliveries, outcomes, strict=True)))
        except Exception as error:
            log.warning("Sending webhooks failed, and will be tried again: %r", error)


def send_due(service: Service) -> None:
    """Make one attempt at the deliveries whose time has come, and wait for the outcomes."""
    sender = Sender(service)
    sender.dispatch()
    sender.join()


@contextmanager
def sending(service: Service) -> Iterator[None]:
    """Send in the background while the block runs."""
    sender = Sender(service)
    try:
        with repeating("Sending webhooks", sender.dispatch, service.settings.lease_seconds / 10):
            yield
    finally:
        sender.join()


def _claim(service: Service, webhook: Webhook) -> list[Delivery]:
    """Each is put off for longer than an attempt takes, so a killed server only delays it."""
    with service.database.write() as session:
        if webhook.disabled_at:
            _drop_pending(session, webhook)
            return []
        due = select(Delivery).where(_DUE, Delivery.webhook_id == webhook.id)
        due = due.order_by(Delivery.due, Delivery.created_at).limit(AT_ONCE)
        deliveries = list(session.scalars(due.with_for_update(skip_locked=True)))
        for delivery in deliveries:
            delivery.attempts += 1
            delivery.due = CLOCK + 3 * TIMEOUT_SECONDS
    return deliveries


def _record(service: Service, webhook: Webhook, attempts: list[tuple[Delivery, Outcome]]) -> None:
    this_webhook = update(Webhook).where(Webhook.id == webhook.id)
    gone = any(outcome.status == HTTPStatus.GONE for _, outcome in attempts)
    throttle = max((_throttle(*attempt) for attempt in attempts), default=0)
    with service.database.write() as session:
        # The webhook's row is locked before its deliveries', as when it is deleted.
        if gone:
            log.error("A receiver answered 410, so it is disabled", extra={"webhook": webhook.id})
            session.execute(this_webhook.values(disabled_at=now(), paused_until=0))
            _drop_pending(session, webhook)
        elif throttle:
            longer = this_webhook.where(Webhook.paused_until < CLOCK + throttle)
            session.execute(longer.values(paused_until=CLOCK + throttle))
        for delivery, outcome in attempts:
            changes: dict[str, object] = {"outcome": outcome.text}
            if outcome.delivered:
                changes["state"] = "delivered"
            elif delivery.attempts > len(PAUSES):
                changes["state"] = "failed"
            else:
                pause = max(PAUSES[delivery.attempts - 1], outcome.retry_after)
                changes["due"] = CLOCK + pause * random.uniform(1, 1 + JITTER)
            session.execute(update(Delivery).where(Delivery.id == delivery.id).values(changes))
            if not outcome.delivered:
                log.warning("A delivery failed: %s", outcome.text, extra={"webhook": webhook.id})
        old = (Delivery.state != "pending") & (Delivery.created_at < now() - KEPT)
        session.connection().execute(delete(Delivery).where(old, Delivery.webhook_id == webhook.id))


def _throttle(delivery: Delivery, outcome: Outcome) -> float:
    """Seconds for which the answer means that the receiver should be sent nothing at all."""
    if outcome.retry_after or outcome.status not in OVERLOADED:
        return outcome.retry_after
    return min(PAUSES[: delivery.attempts][-1], THROTTLE_SECONDS)


def _drop_pending(session: Session, webhook: Webhook) -> None:
    """They stay in the list, so that an operator sees what the receiver has missed."""
    pending = update(Delivery).where(Delivery.webhook_id == webhook.id, Delivery.state == "pending")
    outcome = "it was not sent, as the receiver's 410 disabled the webhook"
    session.connection().execute(pending.values(state="failed", outcome=outcome))

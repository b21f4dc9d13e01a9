"""Deliveries, to a receiver on loopback that checks them with the scheme's own library."""

import socket
import time
from contextlib import ExitStack
from email.utils import formatdate

import pytest
from sqlalchemy import select, update
from standardwebhooks import Webhook, WebhookVerificationError

from tests.service import direct
from tests.service.releases import receiving
from tests.service.servers import until
from tilescore.errors import InvalidInput
from tilescore.schemas.verdicts import Policy
from tilescore.service.benchmarks.drafts import set_visibility
from tilescore.service.database import CLOCK
from tilescore.service.gates import service as gate_service
from tilescore.service.paging import Paging
from tilescore.service.requests import NewWebhook, Visibility
from tilescore.service.runs import cancellation
from tilescore.service.tables import Delivery
from tilescore.service.webhooks import sending
from tilescore.service.webhooks import service as webhook_service


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


def send_at_once(service):
    with service.database.write() as session:
        session.execute(update(Delivery).values(due=0))
    sending.send_due(service)


def deliveries(service, webhook):
    return webhook_service.deliveries(service, webhook.id, Paging()).items


def test_a_delivery_is_retried_from_the_database_and_follows_no_redirect(service, receiver):
    webhook = webhook_service.create(service, NewWebhook(url=receiver.url))
    receiver.statuses += [307, 500]
    run = direct.submit(service, offset=2)
    direct.drain(service)

    sending.send_due(service)
    sending.send_due(service)
    [first] = deliveries(service, webhook)
    for _ in range(3):
        send_at_once(service)

    assert (first.state, first.attempts) == ("pending", 1)
    assert "redirects are not followed" in first.outcome
    assert [(own.state, own.attempts) for own in deliveries(service, webhook)] == [("delivered", 3)]
    assert [path for path, _, _ in receiver.received] == ["/hook"] * 3
    for _, headers, body in receiver.received:
        event = Webhook(webhook.secret).verify(body, headers)
        assert (headers["webhook-id"], event["type"]) == (first.id, "run.finished")
        assert (event["data"]["run"], event["data"]["metrics"]["rmse"]) == (run, {"value": 2})
    with pytest.raises(WebhookVerificationError):
        Webhook(webhook.secret).verify(body + b" ", headers)


def test_attempts_run_out(service, receiver):
    webhook = webhook_service.create(service, NewWebhook(url=receiver.url))
    receiver.statuses += [503] * 20
    cancellation.cancel(service, direct.submit(service))

    for _ in range(13):
        send_at_once(service)

    assert [(own.state, own.attempts) for own in deliveries(service, webhook)] == [("failed", 11)]
    assert b'"status":"cancelled","ranked":false' in receiver.received[0][2]


def test_a_hidden_verdict_is_announced_once_and_without_its_checks(service, receiver):
    webhook = webhook_service.create(service, NewWebhook(url=receiver.url, events=["gate.decided"]))
    run = direct.submit(service)
    direct.drain(service)
    set_visibility(service, "b", Visibility(hidden=True))
    policy = Policy(rules=[{"metric": "rmse", "worst_tile": True, "max": 1}])

    for _ in range(2):
        gate_service.gate(service, direct.admin(service), run, policy, allow_no_baseline=False)
    sending.send_due(service)

    [(_, headers, body)] = receiver.received
    data = Webhook(webhook.secret).verify(body, headers)["data"]
    assert (data["status"], data["checks"]) == ("fail", [])


@pytest.mark.parametrize("url", ["hook", "http://", "gopher://127.0.0.1", "http://127.0.0.1:70000"])
def test_only_a_web_address_is_registered(tmp_path, url):
    with direct.deployment(tmp_path) as service, pytest.raises(InvalidInput, match="https://"):
        webhook_service.create(service, NewWebhook(url=url))


def announce(service, times=1):
    for _ in range(times):
        cancellation.cancel(service, direct.submit(service))


def waits(service):
    with service.database.read() as session:
        return session.scalars(select(Delivery.due - CLOCK).where(Delivery.attempts > 0)).all()


def test_a_hanging_receiver_delays_no_other(service, receiver):
    with ExitStack() as stack:
        stack.enter_context(sending.sending(direct.tuned(service, lease_seconds=0.2)))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hanging = webhook_service.create(service, NewWebhook(url=url))
        announce(service)
        stack.enter_context(silent.accept()[0])

        webhook_service.create(service, NewWebhook(url=receiver.url))
        announce(service)
        until(lambda: receiver.received)

        assert [delivery.outcome for delivery in deliveries(service, hanging)] == [None, None]


def test_410_disables_a_webhook_visibly(service, receiver):
    webhook = webhook_service.create(service, NewWebhook(url=receiver.url))
    receiver.statuses += [500, 410]
    for _ in range(3):
        announce(service)
        sending.send_due(service)
    send_at_once(service)

    assert len(receiver.received) == 2
    assert webhook_service.listing(service, Paging()).items[0].disabled_at
    for delivery in (missed := deliveries(service, webhook)):
        assert (delivery.state, "disabled" in delivery.outcome) == ("failed", True)
    assert len(missed) == 3


@pytest.mark.parametrize(
    ("status", "retry_after", "seconds", "throttled"),
    [
        (503, "900", 900, True),
        (429, "as a date", 900, True),
        (503, "9" * 400, 86_400, True),
        (503, "soon", 5, False),
        (503, "Thu, 01 Jan 1970 00:00:00 GMT", 5, False),
        (429, None, 5, True),
        (502, None, 5, True),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_receiver_gets_its_rest(tmp_path, receiver, status, retry_after, seconds, throttled):
    if retry_after == "as a date":
        retry_after = formatdate(time.time() + seconds, usegmt=True)
    receiver.statuses.append(status)
    receiver.headers = {"Retry-After": retry_after} if retry_after else {}
    with direct.deployment(tmp_path) as service:
        webhook_service.create(service, NewWebhook(url=receiver.url))
        first, second = direct.submit(service), direct.submit(service)
        cancellation.cancel(service, first)

        sending.send_due(service)
        [wait] = waits(service)
        cancellation.cancel(service, second)
        sending.send_due(service)

    assert 0.9 * seconds - 3 < wait <= 1.2 * seconds
    assert len(receiver.received) == (1 if throttled else 2)


def test_deliveries_that_failed_together_return_apart(service, receiver):
    webhook_service.create(service, NewWebhook(url=receiver.url))
    receiver.statuses += [500] * 5
    announce(service, 5)
    with service.database.write() as session:
        session.execute(update(Delivery).values(attempts=4))

    sending.send_due(service)

    assert 7_100 < min(waits(service)) < max(waits(service)) - 10 < 1.2 * 7_200

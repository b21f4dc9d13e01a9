"""Registering webhooks, and reading what became of their deliveries."""

import base64
import secrets

import httpx2
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilescore.errors import InvalidInput
from tilescore.problems import NotFound
from tilescore.schemas.views import CreatedWebhook, DeliveryView, Page, WebhookView
from tilescore.service.context import Service
from tilescore.service.paging import Paging
from tilescore.service.requests import NewWebhook
from tilescore.service.tables import Delivery, Webhook

SECRET_PREFIX = "whsec_"


def create(service: Service, new: NewWebhook) -> CreatedWebhook:
    """A webhook for events from now on, with a new secret."""
    try:
        url = httpx2.URL(new.url)
        usable = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
    except (httpx2.InvalidURL, UnicodeError):
        usable = False
    if not usable:
        raise InvalidInput("A webhook's URL must look like https://HOST/PATH or http://HOST/PATH.")
    secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    with service.database.write() as session:
        session.add(webhook := Webhook(url=new.url, events=sorted(set(new.events)), secret=secret))
    return CreatedWebhook.model_validate(webhook, from_attributes=True)


def listing(service: Service, paging: Paging) -> Page[WebhookView]:
    """Every webhook, oldest first."""
    query = paging.query(select(Webhook), Webhook.id)
    with service.database.read() as session:
        rows, cursor = paging.cut(session.scalars(query).all(), lambda row: (row.id,))
    items = [WebhookView.model_validate(row, from_attributes=True) for row in rows]
    return Page[WebhookView](items=items, next=cursor)


def remove(service: Service, webhook_id: int) -> None:
    """Forget a webhook, with the deliveries that it has pending."""
    with service.database.write() as session:
        session.delete(_find(session, webhook_id))


def deliveries(service: Service, webhook_id: int, paging: Paging) -> Page[DeliveryView]:
    """A webhook's deliveries, newest first."""
    with service.database.read() as session:
        query = select(Delivery).where(Delivery.webhook_id == _find(session, webhook_id).id)
        query = paging.query(query, Delivery.created_at, Delivery.id, descending=True)
        rows, cursor = paging.cut(
            session.scalars(query).all(), lambda row: (row.created_at, row.id)
        )
    items = [DeliveryView.model_validate(row, from_attributes=True) for row in rows]
    return Page[DeliveryView](items=items, next=cursor)


def _find(session: Session, webhook_id: int) -> Webhook:
    if webhook := session.get(Webhook, webhook_id):
        return webhook
    raise NotFound(f"There is no webhook {webhook_id}. `tilescore webhook list` shows their ids.")

"""One attempt at a delivery, signed by the Standard Webhooks scheme."""

import asyncio
import base64
import hmac
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx2

from tilescore.local import is_loopback
from tilescore.service.tables import Delivery, Webhook, now
from tilescore.service.webhooks.service import SECRET_PREFIX

TIMEOUT_SECONDS = 15.0
LONGEST_RETRY_AFTER = 86_400.0


@dataclass(frozen=True)
class Outcome:
    """What became of an attempt."""

    text: str
    status: int = 0
    """0 if there was no answer."""
    retry_after: float = 0
    """Seconds that a receiver which refused the delivery asked for."""

    @property
    def delivered(self) -> bool:
        """Whether the receiver took it."""
        return self.status // 100 == 2


async def post_all(webhook: Webhook, deliveries: Sequence[Delivery]) -> list[Outcome]:
    """Attempt them all at once. No answer's body is ever read."""
    return await asyncio.gather(*(_post(webhook, delivery) for delivery in deliveries))


async def _post(webhook: Webhook, delivery: Delivery) -> Outcome:
    body, sent = delivery.body.encode(), str(int(time.time()))
    key = base64.b64decode(webhook.secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{delivery.id}.{sent}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery.id,
        "webhook-timestamp": sent,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        proxied = not is_loopback(httpx2.URL(webhook.url).host)
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx2.AsyncClient(follow_redirects=False, timeout=None, trust_env=proxied) as http,
            http.stream("POST", webhook.url, content=body, headers=headers) as response,
        ):
            return _outcome(response)
    except TimeoutError:
        return Outcome(f"it gave no answer in {TIMEOUT_SECONDS:g} s")
    except Exception as error:
        # Whatever one attempt meets, the others' outcomes are still recorded.
        return Outcome(f"it cannot be reached: {error!r}")


def _outcome(response: httpx2.Response) -> Outcome:
    status = response.status_code
    text = f"it answered {status}"
    if status == HTTPStatus.GONE:
        return Outcome(f"{text}, so the webhook is disabled", status)
    if status // 100 == 3:
        text += ", and redirects are not followed"
    asked = 0 if response.is_success else _seconds(response.headers.get("retry-after", ""))
    return Outcome(f"{text}, and asked to wait {asked:.0f} s" if asked else text, status, asked)


def _seconds(retry_after: str) -> float:
    """The header holds seconds or a date. Anything else counts as no header."""
    try:
        if retry_after.isdecimal():
            seconds = float(retry_after)
        else:
            date = parsedate_to_datetime(retry_after)
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - now()).total_seconds()
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), LONGEST_RETRY_AFTER)

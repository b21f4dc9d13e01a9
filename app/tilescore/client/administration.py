"""The client's calls on tokens and webhooks, which need an `admin` token."""

from collections.abc import Sequence

from tilescore.client.connection import Connection, route
from tilescore.schemas.views import (
    CreatedToken,
    CreatedWebhook,
    DeliveryView,
    Event,
    Page,
    Scope,
    TokenView,
    WebhookView,
)


class Administration:
    """Part of `Client`."""

    _connection: Connection

    def create_token(self, name: str, scope: Scope) -> CreatedToken:
        """A new token. Its secret is never shown again."""
        new = {"name": name, "scope": scope}
        return self._connection.call(CreatedToken, "POST", "tokens", json=new, repeatable=False)

    def tokens(self) -> list[TokenView]:
        """Every token, without its secret."""
        return self._connection.items(Page[TokenView], "tokens")

    def revoke_token(self, token_id: int) -> TokenView:
        """Make a token useless."""
        return self._connection.call(TokenView, "DELETE", route("tokens", token_id))

    def create_webhook(self, url: str, events: Sequence[Event] | None = None) -> CreatedWebhook:
        """Have `events`, or else all, posted to `url`. Its secret is never shown again."""
        new = {"url": url} if events is None else {"url": url, "events": list(events)}
        return self._connection.call(CreatedWebhook, "POST", "webhooks", json=new, repeatable=False)

    def webhooks(self) -> list[WebhookView]:
        """Every webhook, without its secret."""
        return self._connection.items(Page[WebhookView], "webhooks")

    def deliveries(self, webhook_id: int, *, limit: int | None = None) -> list[DeliveryView]:
        """What became of a webhook's events, newest first."""
        path = route("webhooks", webhook_id, "deliveries")
        return self._connection.items(Page[DeliveryView], path, limit)

    def delete_webhook(self, webhook_id: int) -> None:
        """Forget a webhook, and drop its pending deliveries."""
        self._connection.send("DELETE", route("webhooks", webhook_id), repeatable=False)

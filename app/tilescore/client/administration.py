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
        """A new token. Its secret is never shown again.

        Parameters
        ----------
        name : str
            Who or what will use it.
        scope : {"submit", "release", "read", "admin"}
            What it may do.

        Returns
        -------
        CreatedToken
            Its `token` is the secret.

        Examples
        --------
        >>> client.create_token("nightly", "submit").scope
        'submit'
        """
        new = {"name": name, "scope": scope}
        return self._connection.call(CreatedToken, "POST", "tokens", json=new, repeatable=False)

    def tokens(self) -> list[TokenView]:
        """Every token, without its secret.

        Examples
        --------
        >>> created = client.create_token("dashboard", "read")
        >>> created.id in [token.id for token in client.tokens()]
        True
        """
        return self._connection.items(Page[TokenView], "tokens")

    def revoke_token(self, token_id: int) -> TokenView:
        """Make a token useless.

        Parameters
        ----------
        token_id : int
            The token's `id`.

        Examples
        --------
        >>> created = client.create_token("visitor", "read")
        >>> client.revoke_token(created.id).revoked_at is None
        False
        """
        return self._connection.call(TokenView, "DELETE", route("tokens", token_id))

    def create_webhook(self, url: str, events: Sequence[Event] | None = None) -> CreatedWebhook:
        """Have `events`, or else all, posted to `url`. Its secret is never shown again.

        Parameters
        ----------
        url : str
            The receiver's address.
        events : sequence of str, optional
            Of "run.finished" and "gate.decided".

        Returns
        -------
        CreatedWebhook
            Its `secret` signs each delivery.

        Examples
        --------
        >>> webhook = client.create_webhook(receiver_url, ["gate.decided"])
        >>> webhook.events
        ['gate.decided']
        """
        new = {"url": url} if events is None else {"url": url, "events": list(events)}
        return self._connection.call(CreatedWebhook, "POST", "webhooks", json=new, repeatable=False)

    def webhooks(self) -> list[WebhookView]:
        """Every webhook, without its secret.

        Examples
        --------
        >>> webhook = client.create_webhook(receiver_url, ["gate.decided"])
        >>> webhook.id in [listed.id for listed in client.webhooks()]
        True
        """
        return self._connection.items(Page[WebhookView], "webhooks")

    def deliveries(self, webhook_id: int, *, limit: int | None = None) -> list[DeliveryView]:
        """What became of a webhook's events, newest first.

        Parameters
        ----------
        webhook_id : int
            The webhook's `id`.
        limit : int, optional
            The most to return.

        Examples
        --------
        >>> webhook = client.create_webhook(receiver_url, ["gate.decided"])
        >>> client.deliveries(webhook.id)
        []
        """
        path = route("webhooks", webhook_id, "deliveries")
        return self._connection.items(Page[DeliveryView], path, limit)

    def delete_webhook(self, webhook_id: int) -> None:
        """Forget a webhook, and drop its pending deliveries.

        Parameters
        ----------
        webhook_id : int
            The webhook's `id`.

        Examples
        --------
        >>> webhook = client.create_webhook(receiver_url, ["gate.decided"])
        >>> client.delete_webhook(webhook.id)
        """
        self._connection.send("DELETE", route("webhooks", webhook_id), repeatable=False)

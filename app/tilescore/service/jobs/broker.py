"""The production deployment's hints: empty Celery messages on Redis."""

import logging
import os
import ssl
import time
from threading import Event, Thread
from typing import Any

from tilescore.errors import InvalidInput
from tilescore.service.settings import Settings

log = logging.getLogger(__name__)

TASK = "tilescore.work"
QUEUE = "tilescore"
PAUSE_SECONDS = 0.02
RETRY_SECONDS = 0.25
_OVERRIDES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
    "CELERY_CONFIG_MODULE",
    "CELERY_LOADER",
)
_VERIFIED = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}


def celery_app(settings: Settings) -> Any:
    """A Celery app for the broker that `settings` name."""
    from celery import Celery  # The embedded deployment never pays for this import.

    url = settings.broker_url or ""
    if not url.startswith(("redis://", "rediss://", "redis+socket://")):
        raise InvalidInput(
            "Set TILESCORE_BROKER_URL to a Redis URL, such as redis://host:6379/0. "
            "Without one, `tilescore serve` runs workers of its own."
        )
    # Celery lets these outrank its configuration, and a host may have them for another program.
    for name in _OVERRIDES:
        os.environ.pop(name, None)
    app = Celery("tilescore", broker=url, set_as_current=False)
    app.conf.update(task_default_queue=QUEUE, task_ignore_result=True)
    if "rediss://" in url:
        _check_tls_options(url)
        app.conf.broker_use_ssl = dict(_VERIFIED)
    return app


def _check_tls_options(url: str) -> None:
    """The URL's options replace `_VERIFIED`. Those that it leaves out default to the same."""
    from kombu.utils.url import parse_url

    for alternative in url.split(";"):
        try:
            options = parse_url(alternative).get("ssl", {})
        except KeyError:  # A value of `ssl_cert_reqs` that has no meaning.
            options = {"ssl_cert_reqs": None}
        if any(options.get(name, value) != value for name, value in _VERIFIED.items()):
            raise InvalidInput(
                "Redis's certificate is always checked, so remove ssl_cert_reqs and "
                "ssl_check_hostname from TILESCORE_BROKER_URL. For a private authority, end it "
                "with ?ssl_ca_certs=/path/to/ca.pem."
            )
        try:
            ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
        except OSError as error:
            raise InvalidInput(
                f"The ssl_ca_certs file in TILESCORE_BROKER_URL cannot be used: {error}"
            ) from None


class Broker:
    """Publishes hints from a thread of its own, so that no request ever waits for Redis."""

    def __init__(self, settings: Settings) -> None:
        self._app = celery_app(settings)
        # Without these, publishing to a frozen Redis blocks for ever.
        self._app.conf.update(
            task_publish_retry=False,
            broker_transport_options={
                "max_retries": 0,
                "socket_timeout": 1,
                "socket_connect_timeout": 1,
            },
        )
        self.reachable = True
        self._wanted = Event()
        self._ended = False
        self._publisher = Thread(target=self._publish_when_wanted, name="broker", daemon=True)

    def start(self) -> None:
        """Start publishing."""
        self._publisher.start()

    def hint(self) -> None:
        """Have a message published soon. Hints that come close together share one."""
        self._wanted.set()

    def stop(self) -> None:
        """Stop publishing."""
        self._ended = True
        self._wanted.set()
        self._publisher.join()

    def _publish_when_wanted(self) -> None:
        while not self._ended:
            try:
                with self._app.connection_for_write() as connection:
                    while self._wanted.wait() and not self._ended:
                        self._wanted.clear()
                        self._publish(connection)
                        self.reachable = True
                        time.sleep(PAUSE_SECONDS)
            except Exception as error:
                if self.reachable:
                    log.warning(
                        "The broker cannot be reached; jobs wait in the database: %s", error
                    )
                self.reachable = False
                self._wanted.set()  # The hint is still owed.
                time.sleep(RETRY_SECONDS)

    def _publish(self, connection: Any) -> None:
        # One waiting message is enough, as the worker that takes it calls the next. So Redis
        # does not fill up while there are no workers.
        if not connection.default_channel.queue_declare(QUEUE).message_count:
            self._app.send_task(TASK, connection=connection)

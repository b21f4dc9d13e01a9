"""Which Redis the server and the workers talk to, and whom they take for it."""

import logging
import os
from contextlib import contextmanager

import pytest
import redis
import trustme

from tests.service import servers
from tests.service.servers import until
from tests.service.terrain import ok, predictions, publish, submit
from tilescore.errors import InvalidInput
from tilescore.service.jobs.broker import QUEUE, Broker
from tilescore.service.settings import Settings


@contextmanager
def tls_redis(folder, name="127.0.0.1"):
    """Yields its TLS URL, its authority's file, and a client of its plain port."""
    authority, port = trustme.CA(), servers.free_port()
    authority.cert_pem.write_to_path(authority_file := folder / "ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(folder / "redis.pem")
    options = f"--tls-port {port} --tls-auth-clients no".split()
    options += ["--tls-cert-file", "redis.pem", "--tls-key-file", "redis.pem"]
    with (
        servers.redis_server(folder, options=options) as (plain, _),
        redis.from_url(plain) as client,
    ):
        yield f"rediss://127.0.0.1:{port}/0", authority_file, client


@pytest.mark.parametrize(
    ("name", "trusted", "fault"),
    [("127.0.0.1", False, "certificate verify failed"), ("other.example", True, "mismatch")],
)
def test_a_redis_with_a_wrong_certificate_is_not_used(tmp_path, caplog, name, trusted, fault):
    caplog.set_level(logging.WARNING)
    with tls_redis(tmp_path, name) as (url, authority, client):
        url += f"?ssl_ca_certs={authority}" * trusted
        broker = Broker(Settings.model_construct(broker_url=url))
        broker.start()
        broker.hint()
        until(lambda: not broker.reachable or client.llen(QUEUE))
        broker.stop()

        assert not client.llen(QUEUE)
        assert fault in caplog.text
        with servers.worker(tmp_path, 1, broker_url=url, database_url="sqlite:///empty.db"):
            until(lambda: fault in (tmp_path / "worker.log").read_text(), 60)


@pytest.mark.parametrize(
    "option",
    ["ssl_cert_reqs=none", "ssl_cert_reqs=true", "ssl_check_hostname=false", "ssl_ca_certs=absent"],
)
def test_an_option_that_would_skip_the_check_is_refused(option):
    with pytest.raises(InvalidInput, match="ssl_ca_certs"):
        Broker(Settings.model_construct(broker_url=f"rediss://127.0.0.1:1/0?{option}"))


def test_a_private_authority_is_trusted_and_celerys_variables_are_not(tmp_path, monkeypatch):
    (decoy_folder := tmp_path / "decoy").mkdir()
    with (
        tls_redis(tmp_path) as (url, authority, _),
        servers.redis_server(decoy_folder) as (decoy_url, _),
        redis.from_url(decoy_url) as decoy,
    ):
        for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
            monkeypatch.setitem(os.environ, f"CELERY_{name}", decoy_url)
        monkeypatch.setitem(os.environ, "CELERY_CONFIG_MODULE", "another_programs_settings")
        settings = {"broker_url": f"{url}?ssl_ca_certs={authority}"}
        connections = decoy.info()["total_connections_received"]

        with (
            servers.serve(tmp_path, **settings) as server,
            servers.worker(tmp_path, 1, data=tmp_path / "data", **settings),
            server.http() as http,
        ):
            run = ok(submit(http, publish(http)["id"], predictions(dict.fromkeys("abc", 1))))

        assert run["status"] == "done"
        assert decoy.info()["total_connections_received"] == connections

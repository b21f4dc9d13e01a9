"""A benchmark with enough scenes for statistics, and a receiver of webhooks on loopback."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np

from tests.service.terrain import ok, predictions, publish, references, submit

TILES = [f"t{k:02}" for k in range(20)]
CRATERS = slice(0, 10)
TABLE = "id,scene,terrain\n" + "".join(
    f"{tile},s{k // 2},{'crater' if k < 10 else 'plain'}\n" for k, tile in enumerate(TILES)
)
REFERENCES = references(TILES) | {"tiles.csv": TABLE.encode()}
USUAL = 2 + np.arange(20) / 16
"""Each tile's error in metres, which is its RMSE and its bias. Their mean is 2.59375."""
WOBBLE = np.repeat([1, -1] * 5, 2) / 2
"""Half a metre up or down, scene by scene."""


def files(errors):
    return predictions(dict(zip(TILES, errors, strict=False)))


def scenes(http, name=None, **more):
    """The name of a benchmark of ten scenes, each of two tiles."""
    return publish(http, REFERENCES, name, **more)["name"]


def enter(http, bench, errors, **query):
    return ok(submit(http, bench, files(errors), **query))["id"]


def promote(http, bench, run, alias="production", **more):
    return http.put(f"/v1/benchmarks/{bench}/aliases/{alias}", json={"run": run, **more})


def gate(http, run, *rules, baseline="production", **query):
    policy = {"baseline": baseline, "rules": rules or [{"metric": "rmse", "max_regression": "2%"}]}
    return http.post(f"/v1/runs/{run}/gates", json=policy, params=query)


@dataclass
class Receiver:
    url: str = ""
    statuses: list = field(default_factory=list)
    """The next answers. After them, 204."""
    headers: dict = field(default_factory=dict)
    """Those of every answer."""
    received: list = field(default_factory=list)
    """Each request's path, headers and body."""


@contextmanager
def receiving(server=None):
    """Afterwards, `server` has no webhook left that would call its port."""
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            receiver.received.append((self.path, dict(self.headers), body))
            self.send_response(receiver.statuses.pop(0) if receiver.statuses else 204)
            self.send_header("Location", f"{receiver.url}/elsewhere")
            for header in receiver.headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        receiver.url = f"http://127.0.0.1:{listener.server_port}/hook"
        Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            if server:
                with server.client() as client:
                    for webhook in client.webhooks():
                        client.delete_webhook(webhook.id)
            listener.shutdown()

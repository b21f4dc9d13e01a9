"""Calling the application in this process, to count what a request reads, asks and holds."""

import asyncio
import json
import threading
from functools import wraps

from sqlalchemy import event

from tests.service.direct import ADMIN_TOKEN, admin
from tests.service.servers import PATIENCE
from tilescore.service.app import create_app
from tilescore.web.app import install

FORM = {"content-type": "multipart/form-data; boundary=cut"}
JSON = {"content-type": "application/json"}
FILE_PART = b'--cut\r\nContent-Disposition: form-data; name="files"; filename="a.npy"\r\n\r\n'


def asynchronous(test):
    @wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), PATIENCE))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def application(service, **options):
    admin(service)
    install(app := create_app(service, **options))
    return app


def statements(service):
    """A list that gains the name of the thread of each statement from now on."""
    threads = []
    event.listen(
        service.database.engine,
        "before_cursor_execute",
        lambda *_: threads.append(threading.current_thread().name),
    )
    return threads


class Call:
    """A request under way. With a `size`, the rest of its body is still to `send`."""

    def __init__(self, app, line, body=b"", size=None, headers=None, token=ADMIN_TOKEN):
        method, _, address = line.partition(" ")
        path, _, query = address.partition("?")
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), JSON
        self._unsent = len(body) if size is None else size
        headers = {
            "authorization": f"Bearer {token}",
            "content-length": self._unsent,
            **(headers or {}),
        }
        scope = {
            "type": "http",
            "method": method,
            "path": path,
            "query_string": query.encode(),
            "headers": [(name.encode(), str(value).encode()) for name, value in headers.items()],
        }
        self.bytes_read, self.status, self.body = 0, None, b""
        self._messages = asyncio.Queue()
        self.send(body)
        self.task = asyncio.create_task(app(scope, self._receive, self._respond))

    def send(self, chunk):
        self._unsent -= len(chunk)
        message = {"type": "http.request", "body": chunk, "more_body": self._unsent > 0}
        self._messages.put_nowait(message)

    def leave(self):
        self._messages.put_nowait({"type": "http.disconnect"})

    def has_read_all(self):
        return self._messages.empty()

    def json(self):
        return json.loads(self.body)

    def __await__(self):
        yield from self.task
        return self

    async def _receive(self):
        message = await self._messages.get()
        if "body" not in message:
            self.leave()
            return message
        self.bytes_read += len(message["body"])
        # A copy, as a socket would give, so that whatever keeps it takes memory.
        return message | {"body": bytes(memoryview(message["body"]))}

    async def _respond(self, message):
        self.status = message.get("status", self.status)
        self.body += message.get("body", b"")

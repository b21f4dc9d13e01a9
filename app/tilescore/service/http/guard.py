"""What stands before every route: the token check and the limit on bodies.

FastAPI reads a declared body before it runs any dependency, so the token is checked here. Its own
body limit answers in plain text, not with a problem document, so the limit is here too.
"""

import re
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tilescore.errors import InvalidInput
from tilescore.problems import Unauthorized
from tilescore.service import logs
from tilescore.service.context import Service
from tilescore.service.http import errors
from tilescore.service.http.receiving import LimitedBody, MemoryBudget
from tilescore.service.tokens.service import ANYONE, NO_TOKEN, Caller, identify, identify_login

PUBLIC_PATHS = frozenset({"/healthz", "/readyz", "/docs", "/openapi.json"})
MAYBE_PUBLIC = re.compile(r"/v1/benchmarks/[^/]+/leaderboard(/export|/history)?")
"""Reached without a token, as `ANYONE`. The query behind it then decides."""
PAGES = re.compile(r"/(login|logout|(static|benchmarks|runs)/.*)?", re.S)
"""Likewise. One that needs a token answers with the login form."""
JSON_MEMORY_BYTES = 64 << 20
"""For the JSON bodies of all requests together."""


class Guard:
    """Sets `request.state.caller`, and has the body arrive as a `LimitedBody`."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app = app
        self.service = service
        self.budget = MemoryBudget(JSON_MEMORY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC_PATHS:
            return await self.app(scope, receive, send)
        request = Request(scope)
        try:
            request.state.caller = await self._identify(request)
            logs.label(token=request.state.caller.token_id)
            if "\0" in scope["path"] or b"%00" in scope["query_string"]:
                raise InvalidInput("The URL holds a NUL character, which no name has.")
        except errors.EXPECTED as error:
            return await errors.respond(error)(scope, receive, send)
        timeout_seconds = self.service.settings.body_timeout_seconds
        with LimitedBody(request, receive, self.budget, timeout_seconds) as body:
            return await self.app(scope, body.receive, send)

    async def _identify(self, request: Request) -> Caller:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        path, reads = request.scope["path"], request.method == "GET"
        # Other sites can make a browser send its cookie, so it counts for nothing but reading.
        if not scheme and reads and (key := request.cookies.get(cookie_name(request))):
            with suppress(Unauthorized):
                return await run_in_threadpool(identify_login, self.service, key)
        if not scheme and (PAGES.fullmatch(path) or (reads and MAYBE_PUBLIC.fullmatch(path))):
            return ANYONE
        if scheme.lower() != "bearer" or not secret.strip():
            raise Unauthorized(NO_TOKEN)
        return await run_in_threadpool(identify, self.service, secret.strip())


def cookie_name(request: Request) -> str:
    """Servers on one host share its cookies, so each has its port in the name."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"tilescore_{port[1]}" if port else "tilescore"

"""Parameters that many routes take."""

from typing import Annotated, Any
from unicodedata import normalize

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator
from starlette.concurrency import run_in_threadpool

from tilescore.schemas.verdicts import parse_slice
from tilescore.schemas.views import Scope
from tilescore.service.context import Service
from tilescore.service.paging import CURSOR_PATTERN, Paging
from tilescore.service.tokens.service import Caller

MAX_INTEGER = 2**31 - 1
MAX_PAGE = 10_000

BEARER = Depends(HTTPBearer(auto_error=False, scheme_name="Token"))
"""Documents what `Guard` has enforced."""

# Dependencies are `async` where they do no I/O, which spares each a trip to a thread.


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _paging(
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE, description="Items on a page.")] = 100,
    cursor: Annotated[
        str, Query(pattern=CURSOR_PATTERN, description="The previous page's `next`.")
    ] = "0",
) -> Paging:
    return Paging.of(cursor, limit)


async def _slice(
    slice: Annotated[
        list[str] | None,
        Query(
            max_length=20,
            description="`TAG=VALUE`, `scene=NAME` or `STRATUM=CLASS`. Repeat it to narrow.",
        ),
    ] = None,
) -> dict[str, str]:
    return parse_slice(slice or ())


Slice = Annotated[dict[str, str], Depends(_slice)]
ServiceDep = Annotated[Service, Depends(_service)]
CallerDep = Annotated[Caller, Depends(_caller)]
Paged = Annotated[Paging, Depends(_paging)]
BenchmarkName = Annotated[
    str, Path(description="A name, for its newest revision, or a revision such as `mars@2`.")
]
TileId = Annotated[
    str,
    Path(description="A tile's id: its file's name without the extension."),
    AfterValidator(lambda name: normalize("NFC", name)),
]


def _needs(*scopes: Scope) -> Any:
    async def require(request: Request) -> None:
        request.state.caller.require(*scopes)

    return Depends(require)


ADMIN = _needs()
SUBMIT = _needs("submit")
RELEASE = _needs("release")
READ = _needs("read")


async def _check_backlog(request: Request) -> None:
    if not request.app.state.backlogs.trusts(request.state.caller):
        await run_in_threadpool(request.app.state.backlogs.check, request.state.caller)


BACKPRESSURE = Depends(_check_backlog)
"""For calls that add work: refuses a token whose queue is full, before the body is read."""

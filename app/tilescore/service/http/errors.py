"""Every failure leaves as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tilescore.errors import InvalidInput, TilescoreError, TooLarge, listed
from tilescore.problems import (
    NotFound,
    Problem,
    RequestTimeout,
    ServiceError,
    TooManyRequests,
    Unavailable,
    status_of,
)
from tilescore.service import logs

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
EXPECTED = (
    TilescoreError,
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    OperationalError,
    InterfaceError,
    PoolTimeout,
    OSError,
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_CODES = {
    404: NotFound.code,
    405: "method_not_allowed",
    408: RequestTimeout.code,
    413: TooLarge.code,
    503: Unavailable.code,
}


def install(app: FastAPI) -> None:
    """Have `app` answer with `respond`. `Observer` does so for unexpected exceptions."""

    async def handle(_request: Request, error: Exception) -> Response:
        return respond(error)

    for kind in EXPECTED:
        app.add_exception_handler(kind, handle)


def respond(error: Exception) -> Response:
    """The response that reports `error`."""
    if isinstance(error, HTTPException):
        code = _CODES.get(error.status_code, InvalidInput.code)
        detail = error.detail
        if error.status_code == 404:
            detail = "No call has this path. /docs lists them all."
        elif error.status_code == 405:
            allowed = (error.headers or {}).get("Allow")
            detail = f"This path takes another method, such as {allowed}. /docs lists the calls."
        return _problem(error.status_code, code, detail, error.headers)
    known = _translate(error)
    status = status_of(known)
    headers = _HEADERS.get(status)
    if isinstance(known, TooManyRequests):
        headers = {"Retry-After": str(known.retry_after)}
    return _problem(status, known.code, str(known), headers)


def _translate(error: Exception) -> TilescoreError:
    if isinstance(error, TilescoreError):
        return error
    if isinstance(error, RequestValidationError):
        return InvalidInput(_describe(error))
    if isinstance(error, ClientDisconnect):
        return InvalidInput("The connection closed before the whole body arrived. Send it again.")
    if isinstance(error, EXPECTED):
        part = "storage" if isinstance(error, OSError) else "database"
        log.error("The %s cannot be used: %s", part, error)
        return Unavailable(f"The server's {part} cannot be used just now. Try again shortly.")
    return ServiceError("The server failed unexpectedly. Its log has the details.")


def _describe(error: RequestValidationError) -> str:
    faults = error.errors()
    if any(fault["type"] == "json_invalid" or fault["loc"] == ("body",) for fault in faults):
        return "The body must be a JSON object, sent with `Content-Type: application/json`."
    places = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    return f"{listed(places)}. /docs describes the call."


def _problem(status: int, code: str, detail: str, headers: Mapping[str, str] | None) -> Response:
    logs.label(code=code)
    # A detail may quote a name that is not valid Unicode.
    detail = detail.encode(errors="backslashreplace").decode()
    problem = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)

"""`/healthz` and `/readyz`, which need no token."""

from typing import Literal

from fastapi import APIRouter
from sqlalchemy import select

from tilescore.schemas.report import Result
from tilescore.service.http.dependencies import ServiceDep
from tilescore.service.tables import Token

router = APIRouter(tags=["Health"])


class Health(Result):
    """All is well."""

    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def check_liveness() -> Health:
    """The process is answering."""
    return Health()


@router.get("/readyz")
def check_readiness(service: ServiceDep) -> Health:
    """The database and its own storage can be used. Uploads need no broker and no worker."""
    with service.database.read() as session:
        session.execute(select(Token.id).limit(1))
    service.store.check()
    return Health()

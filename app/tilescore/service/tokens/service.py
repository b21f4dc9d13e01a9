"""Creating, recognising and revoking tokens."""

import secrets
from dataclasses import dataclass
from hashlib import sha256

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from tilescore.local import read_secret, save_secret
from tilescore.problems import Forbidden, NotFound, Unauthorized
from tilescore.schemas.views import CreatedToken, Page, Scope, TokenView
from tilescore.service.context import Service
from tilescore.service.database import lock_table
from tilescore.service.paging import Paging
from tilescore.service.requests import NewToken
from tilescore.service.tables import Token, now

FROM_ENVIRONMENT = "TILESCORE_ADMIN_TOKEN"
"""The name of the token that the variable of that name sets."""
NO_TOKEN = (
    "This call needs the header `Authorization: Bearer TOKEN`; clients read it from "
    "TILESCORE_TOKEN. The first token is in `admin-token` in the server's data folder."
)

_CALLER = select(Token.id, Token.scope).where(
    Token.digest == bindparam("digest"), Token.revoked_at.is_(None)
)


@dataclass(frozen=True)
class Caller:
    """Whose request it is."""

    token_id: int | None
    scope: Scope | None
    """Both are None for somebody without a token, who may read only public leaderboards."""

    @property
    def has_only_own_runs(self) -> bool:
        """Whether the runs of other tokens are closed to it."""
        return self.scope not in ("read", "admin")

    def require(self, *scopes: Scope) -> None:
        """Refuse unless the token has one of `scopes`, or is an admin's.

        A `release` token may do all that a `submit` token may.
        """
        if self.scope is None:
            raise Unauthorized(NO_TOKEN)
        allowed = (*scopes, *["release"] * ("submit" in scopes), "admin")
        if self.scope not in allowed:
            raise Forbidden(
                f"This call needs a token of scope {' or '.join(allowed)}, and yours is "
                f"{self.scope}. An admin can make one with `tilescore token create`."
            )


ANYONE = Caller(None, None)


def identify(service: Service, secret: str) -> Caller:
    """The holder of `secret`."""
    return identify_login(service, login_key(secret))


def login_key(secret: str) -> str:
    """What a browser keeps in place of a token: its hash, of which the database has the hash.

    A cookie also goes to every other port of its host, so it must be no token itself.
    """
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return sha256(secret.encode()).hexdigest()


def identify_login(service: Service, key: str) -> Caller:
    """The holder of the token that has that `login_key`."""
    with service.database.engine.connect() as connection:
        if row := connection.execute(_CALLER, {"digest": login_key(key)}).first():
            return Caller(row.id, row.scope)
    raise Unauthorized("The token is unknown or revoked. Ask an admin for a new one.")


def create(service: Service, new: NewToken) -> CreatedToken:
    """A new token."""
    secret = _new_secret()
    with service.database.write() as session:
        session.add(token := Token(digest=_digest(secret), name=new.name, scope=new.scope))
    return CreatedToken(**dict(_view(token)), token=secret)


def listing(service: Service, paging: Paging) -> Page[TokenView]:
    """Every token, oldest first."""
    query = (
        select(Token).where(Token.id >= paging.position).order_by(Token.id).limit(paging.limit + 1)
    )
    with service.database.read() as session:
        tokens, cursor = paging.cut(session.scalars(query).all(), lambda token: token.id)
    return Page[TokenView](items=[_view(token) for token in tokens], next=cursor)


def revoke(service: Service, token_id: int) -> TokenView:
    """Make a token useless from the next request on. Its runs stay."""
    with service.database.write() as session:
        if (token := session.get(Token, token_id)) is None:
            raise NotFound(f"There is no token {token_id}. `tilescore token list` shows their ids.")
        token.revoked_at = token.revoked_at or now()
    return _view(token)


def ensure_admin(service: Service) -> str | None:
    """See that an admin token exists, and return its secret if this process can know it."""
    path = service.settings.data / "admin-token"
    with service.database.write() as session:
        lock_table(session, Token)  # Servers may start together.
        if given := (service.settings.admin_token or "").strip():
            _adopt(session, given)
            return given
        admins = select(Token.digest).where(Token.scope == "admin", Token.revoked_at.is_(None))
        if digests := session.scalars(admins).all():
            saved = read_secret(path)
            return saved if saved and _digest(saved) in digests else None
        save_secret(path, secret := _new_secret())
        session.add(Token(digest=_digest(secret), name="admin", scope="admin"))
        return secret


def _adopt(session: Session, secret: str) -> None:
    """Changing the variable revokes its earlier value."""
    digest = _digest(secret)
    if session.scalar(select(Token.id).where(Token.digest == digest)) is None:
        earlier = update(Token).where(Token.name == FROM_ENVIRONMENT, Token.revoked_at.is_(None))
        session.execute(earlier.values(revoked_at=now()))
        session.add(Token(digest=digest, name=FROM_ENVIRONMENT, scope="admin"))


def _new_secret() -> str:
    return f"ts_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    return login_key(login_key(secret))


def _view(token: Token) -> TokenView:
    return TokenView.model_validate(token, from_attributes=True)

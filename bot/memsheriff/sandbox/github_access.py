"""Who may do what on the GitHub stand-in: a user's token, an App's JWT and tokens, and the rate limit."""

import base64
import secrets
import time
from dataclasses import dataclass, field
from datetime import timedelta

import jwt
from starlette.requests import Request

from memsheriff.sandbox.github_shapes import stamp
from memsheriff.sandbox.pipeline import Json
from memsheriff.sandbox.routes import Refusal

_LONGEST_JWT_SECONDS = 600
_PERMISSIONS = {"contents": "write", "issues": "write", "metadata": "read", "pull_requests": "write"}


@dataclass
class App:
    id: str
    public_key: str
    installed_on: list[str]  # repositories, each with an installation of its own
    slug: str = "memsheriff"
    token_seconds: int = 3600


@dataclass
class SecondaryLimit:
    """It lets `writes` through, and then turns every request away for a while."""

    writes: int
    seconds: int
    names_the_wait: bool = True
    until: float = 0


@dataclass
class Access:
    token: str
    login: str
    app: App | None = None
    roles: dict[str, str] = field(default_factory=lambda: {"maintainer": "maintain"})
    permissions: dict[str, str] = field(default_factory=_PERMISSIONS.copy)
    may_change_workflows: bool = True
    push_troubles: list[str] = field(default_factory=list)  # why each of the next pushes is rejected
    owns_fork: bool = True  # and so may let others push to it
    limit: SecondaryLimit | None = None
    minted: dict[str, tuple[str, float]] = field(default_factory=dict)  # by token: its repository, its end

    def caller(self, request: Request, repository: str) -> str:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            token = base64.b64decode(token).decode().removeprefix("x-access-token:")
        if token == self.token:
            return self.login
        scope, end = self.minted.get(token, ("", 0))
        if not self.app or end < time.time():
            raise Refusal(401, "Bad credentials", {"WWW-Authenticate": "Basic"})
        if scope != repository:
            raise Refusal(403, "Resource not accessible by integration")
        return f"{self.app.slug}[bot]"

    def require(self, permission: str, *, to_write: bool) -> None:
        if self.permissions.get(permission) not in (("write",) if to_write else ("read", "write")):
            who = "integration" if self.app else "personal access token"
            raise Refusal(403, f"Resource not accessible by {who}")

    def as_app(self, request: Request) -> App:
        refusal = Refusal(401, "A JSON web token could not be decoded")
        if not self.app:
            raise refusal
        token, required = request.headers.get("Authorization", "").removeprefix("Bearer "), ["exp", "iat"]
        try:
            claims = jwt.decode(
                token, self.app.public_key, ["RS256"], issuer=self.app.id, options={"require": required}
            )
        except jwt.PyJWTError as error:
            raise refusal from error
        if claims["exp"] > time.time() + _LONGEST_JWT_SECONDS:
            raise Refusal(401, "'Expiration time' claim ('exp') is too far in the future")
        return self.app

    def mint(self, app: App, installation: int, names: list[str]) -> Json:
        if not 0 < installation <= len(app.installed_on):
            raise Refusal(404, "Not Found")
        if set(names) - {app.installed_on[installation - 1].partition("/")[2]}:
            raise Refusal(422, "At least one repository does not exist, or is not the installation's")
        token = f"ghs_{app.id}_{secrets.token_urlsafe(24)}.{secrets.token_urlsafe(24)}"
        self.minted[token] = (app.installed_on[installation - 1], time.time() + app.token_seconds)
        return {"token": token, "expires_at": stamp(timedelta(seconds=app.token_seconds))}

    def count(self, request: Request) -> None:
        if not (limit := self.limit):
            return
        if request.method != "GET":
            limit.writes -= 1
            if limit.writes == -1:
                limit.until = time.time() + limit.seconds
        if time.time() < limit.until:
            headers = {"Retry-After": str(limit.seconds)} if limit.names_the_wait else {}
            raise Refusal(403, "You have exceeded a secondary rate limit.", headers)

"""Who may read and act. The caller's address counts for nothing: a proxy makes every caller local."""

import hashlib
import ipaddress
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from fastapi import HTTPException, Request
from itsdangerous import BadData, URLSafeTimedSerializer

from memsheriff.ingest.webhook import token_matches
from memsheriff.store.sessions import Sessions
from memsheriff.web.guesses import Guesses

COOKIE = "memsheriff"
_LONGEST_NAME = 40
_HOST_HEADER = re.compile(r"(?:\[(?P<address>[\da-f:.]+)\]|(?P<name>[\w.-]+?)\.?)(?::\d{1,5})?", re.ASCII)


@dataclass(frozen=True)
class Session:
    name: str
    csrf: str  # every form carries it, and no other site can read it


def asker_name(given: str) -> str:
    """The token is shared, so a name is only what its holder calls themselves in the audit log."""
    return " ".join(re.sub(r"[^\w .@'-]", "", given).split())[:_LONGEST_NAME] or "a maintainer"


class Access:
    def __init__(self, token: str | None, sessions: Sessions, *, is_public: bool, is_demo: bool) -> None:
        self._token, self._is_public, self._is_demo = token, is_public, is_demo
        self._guesses = Guesses()
        self._sessions = sessions
        self._cookies = URLSafeTimedSerializer(
            token or "", salt="sign-in", signer_kwargs={"digest_method": hashlib.sha256}
        )

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    def require_reader(self, request: Request) -> None:
        if not self._is_public:
            self.require_insider(request)

    def require_insider(self, request: Request) -> None:
        """For what the public should not read, such as which secrets are missing."""
        if not (self._is_demo or self._is_bearer(request) or self.session(request)):
            raise self._refusal()

    def require_bearer(self, request: Request) -> None:
        """For the API's actions. A browser never adds this header by itself, as it does a cookie."""
        if not self._is_bearer(request):
            raise self._refusal("This needs the header `Authorization: Bearer ACCESS_TOKEN`.")

    def require_form(self, request: Request, csrf: str) -> Session:
        if not (session := self.session(request)):
            raise self._refusal()
        refuse_other_sites(request)
        if not token_matches(session.csrf, csrf):
            raise HTTPException(403, "The form is from another sign-in. Reload its page, and try again.")
        return session

    def delay_for(self, token: str) -> float:
        """Seconds to wait before answering one who offers this token. Raises if there are too many."""
        return self._guesses.delay(is_right=self.accepts(token)) if token and self._token else 0

    def accepts(self, token: str) -> bool:
        return self._token is not None and token_matches(self._token, token.strip())

    def new_cookie(self, name: str) -> str:
        """It proves knowledge of the token without holding it, and dies at sign-out or with the token."""
        self._sessions.begin(secret := secrets.token_hex(16))
        return self._cookies.dumps([name, secret])

    def end(self, session: Session) -> None:
        self._sessions.end(session.csrf)

    def session(self, request: Request) -> Session | None:
        if not self._token:
            return None  # anyone could sign with the empty key
        try:
            session = Session(*self._cookies.loads(request.cookies.get(COOKIE, "")))
        except BadData:
            return None
        return session if self._sessions.is_live(session.csrf) else None

    def _is_bearer(self, request: Request) -> bool:
        return self.accepts(bearer_token(request))

    def _refusal(self, detail: str = "This needs the access token.") -> HTTPException:
        if not self._token:
            return HTTPException(401, "This is closed until `MEMSHERIFF_ACCESS_TOKEN` is set.")
        return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def bearer_token(request: Request) -> str:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    return credentials if scheme.lower() == "bearer" else ""


def refuse_other_sites(request: Request) -> None:
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise HTTPException(403, "The form was sent from another site.")


def admits_host(header: str, allowed: Sequence[str]) -> bool:
    """Another site can point a name of its own at this server, but never an address or `localhost`."""
    if not (found := _HOST_HEADER.fullmatch(header.lower())):
        return False
    host = found["address"] or found["name"]
    with suppress(ValueError):
        ipaddress.ip_address(host)
        return True
    names = ("localhost", *allowed)
    return any(host.endswith(name[1:]) if name.startswith("*") else host == name for name in names)

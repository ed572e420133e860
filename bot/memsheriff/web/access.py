"""Who may read. The caller's address counts for nothing, since a proxy makes every caller local."""

import hmac
import time

from fastapi import HTTPException, Request

from memsheriff.ingest.webhook import token_matches

COOKIE = "memsheriff"
SIGN_IN_SECONDS = 14 * 24 * 3600


class Access:
    def __init__(self, token: str | None, *, is_open: bool) -> None:
        self._token, self._is_open = token, is_open

    def require(self, request: Request) -> None:
        if self._is_open:
            return
        if not self._token:
            raise HTTPException(401, "Pages and API are closed until MEMSHERIFF_ACCESS_TOKEN is set.")
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        if not ((scheme.lower() == "bearer" and self.accepts(credentials)) or self._is_signed_in(request)):
            raise HTTPException(401, "This needs the access token.", {"WWW-Authenticate": "Bearer"})

    def accepts(self, token: str) -> bool:
        return self._token is not None and token_matches(self._token, token.strip())

    def new_cookie(self) -> str:
        return self._cookie(str(int(time.time()) + SIGN_IN_SECONDS))

    def _is_signed_in(self, request: Request) -> bool:
        cookie = request.cookies.get(COOKIE, "")
        expiry = cookie.partition(".")[0]
        return token_matches(self._cookie(expiry), cookie) and int(expiry) > time.time()

    def _cookie(self, expiry: str) -> str:
        """It proves knowledge of the token without holding it, and dies when the token changes."""
        proof = hmac.new((self._token or "").encode(), f"sign-in {expiry}".encode(), "sha256")
        return f"{expiry}.{proof.hexdigest()}"

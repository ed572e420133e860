"""Who memsheriff is on GitHub: a token's user, or an App."""

import threading
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from github import Auth
from jwt import PyJWTError

from memsheriff.config import Settings
from memsheriff.edges import clock
from memsheriff.edges.github.api import IF_RENAMED, Api
from memsheriff.edges.github.payloads import AppInstallation, InstallationToken, User
from memsheriff.model.errors import BadInputError, OutsideError, RejectedError

# PyGithub renews 20 seconds before the end, which a first fetch of a large project would outlast.
# A token also keeps the permissions that it was made with, so a new grant waits for the next token.
_LEAST_LIFE = timedelta(minutes=55)  # of its hour


class Credentials(Protocol):
    def token(self, repository: str) -> str: ...

    def login(self, repository: str) -> str: ...

    def forget(self, repository: str) -> None:
        """GitHub has turned the token down."""


class _Token:
    def __init__(self, api: Api, token: str) -> None:
        self._api, self._token = api, token
        self._login: str | None = None

    def token(self, repository: str) -> str:
        return self._token

    def login(self, repository: str) -> str:
        if not self._login:
            self._login = self._api.call(User, "name our user", Auth.Token(self._token), "GET", "/user").login
        return self._login

    def forget(self, repository: str) -> None:
        self._login = None


class _App:
    """Each repository has a token of its own, good for that one alone, and kept only in memory."""

    def __init__(self, api: Api, auth: Auth.AppAuth) -> None:
        self._api, self._auth = api, auth
        self._minted: dict[str, tuple[AppInstallation, InstallationToken]] = {}
        self._lock = threading.Lock()

    def token(self, repository: str) -> str:
        return self._current(repository)[1].token.get_secret_value()

    def login(self, repository: str) -> str:
        return f"{self._current(repository)[0].app_slug}[bot]"

    def forget(self, repository: str) -> None:
        self._minted.pop(repository, None)

    def _current(self, repository: str) -> tuple[AppInstallation, InstallationToken]:
        with self._lock:
            minted = self._minted.get(repository)
            if not minted or minted[1].expires_at - clock.now() < _LEAST_LIFE:
                minted = self._minted[repository] = self._mint(repository)
            return minted

    def _mint(self, repository: str) -> tuple[AppInstallation, InstallationToken]:
        purpose = "sign in as the App"
        try:
            found = self._api.call(
                AppInstallation, purpose, self._auth, "GET", f"/repos/{repository}/installation"
            )
            path = f"/app/installations/{found.id}/access_tokens"
            scope = {"repositories": [repository.partition("/")[2]]}
            return found, self._api.call(InstallationToken, purpose, self._auth, "POST", path, scope)
        except RejectedError as error:  # not final, since installing the App cures it
            raise OutsideError(f"the GitHub App is not installed on {repository}; {IF_RENAMED}") from error


def credentials_of(settings: Settings, api: Api) -> Credentials | None:
    app, key, token = settings.github_app_id, settings.github_app_key, settings.github_token
    if app and key:
        return _App(api, _app_auth(app, key.get_secret_value()))
    if app or key:
        raise BadInputError(
            f"MEMSHERIFF_GITHUB_APP_{'KEY' if app else 'ID'}: is missing, and an App needs it"
        )
    return _Token(api, token.get_secret_value()) if token else None


def _app_auth(app: str, key: str) -> Auth.AppAuth:
    try:
        # Many secret stores hold one line only.
        pem = key.replace("\\n", "\n") if "-----BEGIN" in key else Path(key).expanduser().read_text()
        auth = Auth.AppAuth(app, pem)
        auth.create_jwt()
    except (OSError, ValueError, TypeError, AttributeError, AssertionError, PyJWTError):
        raise BadInputError(
            "MEMSHERIFF_GITHUB_APP_KEY: must be the App's private key in PEM form, or a file that holds it"
        ) from None
    return auth

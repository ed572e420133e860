"""One request at a time to GitHub, with its failures sorted and its rate limits obeyed."""

import logging
import re
import time
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, cast

import requests
from github import Auth, Github, GithubException
from pydantic import TypeAdapter

from memsheriff.edges.shared import InMemory, Shared
from memsheriff.model.errors import DeniedError, OutsideError, RejectedError
from memsheriff_probes.logs.errors import excerpt
from memsheriff_probes.redact import MASK

T = TypeVar("T")

_FIRST_WAIT_SECONDS = 60  # what GitHub asks for when it names no time
_LONGEST_WAIT_SECONDS = 3600
# A 403 that no credential cures.
_SHUT = re.compile(r"\b(?:locked|archived|commenting is disabled)\b", re.I)
IF_RENAMED = "if the repository has been renamed or moved, set `repository` to its new name"
_adapter = cache(TypeAdapter)

# At the level DEBUG, PyGithub logs whole answers, and one of them is an App's new token.
logging.getLogger("github.Requester").setLevel(logging.INFO)


class UnavailableError(OutsideError):
    """No sound answer came, which says nothing about the credential."""


class RateLimitedError(OutsideError):
    pass


class Api:
    """Shared by every project and worker, since a limit holds for the whole account."""

    def __init__(self, url: str, shared: Shared | None = None) -> None:
        self._url = url.rstrip("/")
        self._shared = shared or InMemory()
        self._strikes = 0

    def call(
        self,
        kind: type[T],
        purpose: str,
        auth: Auth.Auth,
        method: str,
        path: str,
        fields: Mapping[str, object] | None = None,
    ) -> T:
        """It never sleeps and never repeats: the reconciler looks first, and then tries again."""
        known, now = self._shared.read()
        if (wait := known.get("quiet_until", now) - now) > 0:
            raise RateLimitedError(f"cannot {purpose}: GitHub's rate limit holds for another {wait:.0f} s")
        query, body = (dict(fields or {}), None) if method == "GET" else (None, fields)
        # A client for each call, since PyGithub's is not thread-safe. Its default retry repeats a POST.
        client = Github(
            auth=auth, base_url=self._url, api_version="2022-11-28", user_agent="memsheriff", retry=None
        )
        try:
            _, answer = client.requester.requestJsonAndCheck(method, path, query, input=body)
            self._strikes = 0
            # PyGithub follows the 301 that a read gets, but takes a write's 307 for success.
            if isinstance(answer, dict) and answer.get("message") == "Moved Permanently":
                raise OutsideError(f"cannot {purpose}: GitHub redirects it; {IF_RENAMED}")
            return cast("T", _adapter(cast("Any", kind)).validate_python(answer))
        except GithubException as error:
            raise self._failure(error, purpose, auth.token) from None
        except requests.RequestException as error:
            raise UnavailableError(f"cannot reach GitHub to {purpose}: {type(error).__name__}") from None
        except (ValueError, RuntimeError, AssertionError):  # the last two are PyGithub's, for a redirect
            raise UnavailableError(
                f"cannot {purpose}: the answer is not that of GitHub's API; check MEMSHERIFF_GITHUB_API_URL"
            ) from None
        finally:
            client.close()

    def _failure(self, error: GithubException, purpose: str, token: str) -> OutsideError:
        detail = excerpt(_causes(error.data).replace(token, MASK))
        message = f"GitHub answered {error.status} when asked to {purpose}: {detail}"
        if (wait := self._wait(error.status, error.headers or {}, detail.lower())) is not None:
            wait = min(max(wait, 0), _LONGEST_WAIT_SECONDS)
            with self._shared.edit() as (known, now):
                known["quiet_until"] = now + wait
            return RateLimitedError(f"{message}; it gets no request for {wait:.0f} s")
        if (error.status == 403 and _SHUT.search(detail)) or error.status in (404, 410, 422):
            return RejectedError(message, error.status)
        if error.status == 401:
            message += "; check MEMSHERIFF_GITHUB_TOKEN, or the App's key"
        return DeniedError(message, error.status) if error.status in (401, 403) else UnavailableError(message)

    def _wait(self, status: int, headers: Mapping[str, str], detail: str) -> float | None:
        """None unless the answer is a rate limit."""
        if status in (403, 429):
            if (after := headers.get("retry-after", "")).isdecimal():
                return int(after)
            reset = headers.get("x-ratelimit-reset", "")
            if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
                return int(reset) - time.time()
        if status == 429 or (status in (403, 422) and ("rate limit" in detail or "too quickly" in detail)):
            self._strikes += 1
            return float(_FIRST_WAIT_SECONDS << min(self._strikes - 1, 8))
        return None


def _causes(data: object) -> str:
    answer = data if isinstance(data, dict) else {}
    causes = [
        " ".join(str(entry[key]) for key in ("field", "message") if entry.get(key))
        + ("" if entry.get("message") else f" is {entry.get('code')}")
        if isinstance(entry, dict)
        else str(entry)
        for entry in answer.get("errors") or []
    ]
    return "; ".join(causes) or str(answer.get("message") or "no reason given")

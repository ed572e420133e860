"""Checks a GitHub delivery, and takes from it only which comment or pull request to look at."""

import hashlib
import hmac
import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from memsheriff.commands.parse import commands_in
from memsheriff.ingest.webhook import token_matches
from memsheriff.model.errors import BadInputError

# A comment and its issue's text hold 65,536 characters each, and an escape can take twelve bytes.
MAX_BODY_BYTES = 2 << 20


@dataclass(frozen=True)
class GitHubHint:
    repository: str
    comment: int | None = None
    pull_request: int | None = None


def signature_matches(secret: str, header: str, body: bytes) -> bool:
    return token_matches(f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}", header)


def read_hint(event: str, body: bytes) -> GitHubHint | None:
    if event not in ("issue_comment", "pull_request"):
        return None
    try:
        # A form is what GitHub sends unless the webhook's content type is changed.
        text = parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body
        payload = json.loads(text)
    except (ValueError, KeyError, RecursionError) as error:
        raise BadInputError("the body is not valid JSON") from error
    repository, action = str(_field(payload, "repository", "full_name")), _field(payload, "action")
    if event == "pull_request":
        is_news = action in ("closed", "reopened")
        return (
            GitHubHint(repository, pull_request=_number(payload, "pull_request", "number"))
            if is_news
            else None
        )
    if action != "created" or not commands_in(str(_field(payload, "comment", "body"))):
        return None
    return GitHubHint(repository, comment=_number(payload, "comment", "id"))


def _field(payload: Any, *path: str) -> object:
    for name in path:
        payload = payload.get(name) if isinstance(payload, dict) else None
    return payload


def _number(payload: object, *path: str) -> int:
    number = _field(payload, *path)
    if type(number) is not int or not 0 < number < 2**63:
        raise BadInputError(f"{'.'.join(path)} is missing, or is not a number")
    return number

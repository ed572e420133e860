"""Checks a GitHub delivery, and takes from it only which comment or pull request to look at."""

import hashlib
import hmac
from dataclasses import dataclass
from urllib.parse import parse_qs

from memsheriff.commands.parse import commands_in
from memsheriff.ingest.webhook import field, json_object, number_at, token_matches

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
    # A form is what GitHub sends unless the webhook's content type is changed.
    form = parse_qs(body.decode(errors="replace")) if body.startswith(b"payload=") else {}
    payload = json_object(form["payload"][0] if "payload" in form else body)
    repository, action = str(field(payload, "repository", "full_name")), field(payload, "action")
    if event == "pull_request" and action in ("closed", "reopened"):
        return GitHubHint(repository, pull_request=number_at(payload, "pull_request", "number"))
    if action != "created" or not commands_in(str(field(payload, "comment", "body"))):
        return None
    return GitHubHint(repository, comment=number_at(payload, "comment", "id"))

"""Checks a Buildkite delivery, and takes from it only which build to look at."""

import hashlib
import hmac
import json
import re
from dataclasses import dataclass

from memsheriff.config import Config, Project
from memsheriff.model.errors import BadInputError
from memsheriff.model.tasks import Delivery

REPLAY_WINDOW_SECONDS = 300
# A delivery holds one build without its jobs, and one pipeline with its steps: tens of kilobytes.
MAX_BODY_BYTES = 1 << 20

_EVENTS = ("build.finished", "build.failing", "job.finished")
_PIPELINE_URL = re.compile(
    r"https?://[^/]+/(?:.*/organizations/|organizations/)?([\w.-]+)/(?:pipelines/)?([\w.-]+)/?"
)


@dataclass(frozen=True)
class Hint:
    event: Delivery
    is_news: bool  # otherwise it matters only if we are waiting for a run in that build


def token_matches(secret: str, token: str) -> bool:
    return hmac.compare_digest(_digest(secret.encode()), _digest(token.encode()))


def signature_matches(secret: str, header: str, body: bytes, now: float) -> bool:
    fields = {
        name.strip(): value.strip() for name, _, value in (part.partition("=") for part in header.split(","))
    }
    timestamp = fields.get("timestamp", "")
    if not re.fullmatch(r"[0-9]{1,12}", timestamp) or abs(now - int(timestamp)) > REPLAY_WINDOW_SECONDS:
        return False
    expected = hmac.new(secret.encode(), timestamp.encode() + b"." + body, hashlib.sha256).hexdigest()
    return token_matches(expected, fields.get("signature", ""))


def read_hint(body: bytes, config: Config) -> Hint | None:
    """None for an event or a pipeline that we do not watch. The signature covers only the body."""
    payload = json_object(body)
    kind, project = field(payload, "event"), _project(field(payload, "pipeline"), config)
    if kind not in _EVENTS or project is None:
        return None
    number, job = number_at(payload, "build", "number", below=2**31), field(payload, "job")
    # A full build finishes 300 jobs, and looking at it for each would use up the rate limit.
    is_quiet = kind == "job.finished" and (
        field(job, "state") == "passed" or field(job, "soft_failed") is True
    )
    is_watched = field(payload, "build", "branch") in (None, project.branch)
    is_news = is_watched and not is_quiet and not field(payload, "build", "pull_request")
    return Hint(Delivery(_digest(body).hex(), project.pipeline, str(kind), number), is_news)


def json_object(body: bytes | str) -> object:
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadInputError("the body is not valid JSON") from error
    if not isinstance(payload, dict):
        raise BadInputError("the body is not a JSON object")
    return payload


def field(payload: object, *path: str) -> object:
    for name in path:
        payload = payload.get(name) if isinstance(payload, dict) else None
    return payload


def number_at(payload: object, *path: str, below: int = 2**63) -> int:
    number = field(payload, *path)
    if type(number) is not int or not 0 < number < below:
        raise BadInputError(f"{'.'.join(path)} is missing, or is not a number in range")
    return number


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _project(pipeline: object, config: Config) -> Project | None:
    for name in ("url", "web_url"):
        if address := _PIPELINE_URL.fullmatch(str(field(pipeline, name))[:500]):
            return config.watching(f"{address[1]}/{address[2]}")
    # Only the addresses name the organisation. Without them the slug will do, for a mere hint.
    return next((p for p in config.project if p.pipeline.partition("/")[2] == field(pipeline, "slug")), None)

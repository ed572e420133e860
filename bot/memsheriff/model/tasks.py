"""What reaches the service's queue, and how its tasks have fared."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class TaskFailure:
    project: str
    kind: str
    number: int  # of the build for `sync`, of the investigation for `advance`, of the URL for `tell`
    failures: int  # in a row
    error: str
    is_denied: bool  # a token was turned down, which only a person can cure
    since: datetime
    retry_at: datetime
    killed_its_worker: bool = False


@dataclass(frozen=True)
class Delivery:
    digest: str  # of the body, since a redelivery keeps nothing else
    project: str
    kind: str
    build: int

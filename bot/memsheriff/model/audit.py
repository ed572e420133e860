"""What people have told memsheriff."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Pause:
    by: str
    since: datetime


@dataclass(frozen=True)
class AuditEntry:
    project: str
    at: datetime
    by: str
    via: str
    action: str
    detail: str  # what was done, or why not; anything quoted is in backticks
    rule: str | None = None  # the one that refused it
    investigation: int | None = None
    key: str | None = None  # of the request, so that a repeat of it does nothing

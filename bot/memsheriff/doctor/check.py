"""What one check found."""

from dataclasses import dataclass
from enum import StrEnum


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"  # it works, but not as well as it could, or it could not be checked
    PROBLEM = "problem"  # something that the mode needs cannot work


@dataclass(frozen=True)
class Check:
    name: str
    health: Health
    detail: str  # anything quoted is in backticks, here and in the advice
    advice: str | None = None
    project: str | None = None

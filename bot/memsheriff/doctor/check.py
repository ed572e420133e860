"""What one check found."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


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
    was_made: bool = True

    @classmethod
    def not_made(cls, name: str, detail: str, advice: str | None = None) -> Self:
        return cls(name, Health.WARNING, detail, advice, was_made=False)

    @property
    def passed(self) -> bool:
        return self.was_made and self.health is not Health.PROBLEM

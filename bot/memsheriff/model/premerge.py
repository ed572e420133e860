"""What a pull request's readings showed before its merge."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class PullShift:
    """A reading of a pull request that moved beyond noise. Nothing in it is text from that log."""

    series: int
    before: float
    after: float
    is_worse: bool
    base_url: str | None
    base_line: int
    base: str  # the merge base
    gap: int  # how many commits before it `before` was read
    build: int
    url: str | None
    line: int

    @property
    def delta(self) -> float:
        return self.after - self.before

    @property
    def is_exact(self) -> bool:
        return not self.gap


@dataclass(frozen=True)
class PullCheck:
    pull: int
    is_due: bool = False
    is_asked: bool = False  # by a person, who gets an answer whatever it is
    build: int | None = None
    finished_at: datetime | None = None  # of the build, which ends again after each retry
    read: tuple[str, ...] = ()  # its jobs
    compared: int = 0
    shifts: tuple[PullShift, ...] = ()
    accepted: tuple[PullShift, ...] = ()
    accepted_by: str | None = None


LEEWAY = 1.25  # how much larger than the shift that was accepted another may be

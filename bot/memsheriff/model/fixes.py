"""What the fix strategies propose."""

from dataclasses import dataclass
from enum import StrEnum


class Strategy(StrEnum):
    CAP_DEFAULT = "cap_default"
    PARTIAL_REVERT = "partial_revert"
    FIT_TEST = "fit_test"
    REVERT = "revert"


@dataclass(frozen=True)
class KnobChange:
    name: str
    before: float | str | None  # none if it was not set, or is not known
    after: float | str


@dataclass(frozen=True)
class Fix:
    """Its sentences set what they quote in backticks."""

    strategy: Strategy
    title: str
    reason: str
    arithmetic: tuple[str, ...] = ()
    patch: str | None = None  # none for a proposal in words
    files: tuple[str, ...] = ()
    is_stop_gap: bool = False  # it turns the job green, and users still lose the memory
    knobs: tuple[KnobChange, ...] = ()


@dataclass(frozen=True)
class Fixes:
    proposals: tuple[Fix, ...]  # best first
    notes: tuple[str, ...] = ()  # why a strategy has nothing to propose

"""What the fix strategies propose."""

from dataclasses import dataclass
from enum import IntEnum, auto


class Rank(IntEnum):
    """Where a strategy's fixes stand among the others', best first."""

    BORNE_OUT = auto()  # the logs show its cause, and it keeps most of the culprit
    MEASURED = auto()
    FROM_THE_DIFF = auto()
    ONLY_THE_TEST = auto()  # a stop-gap, wherever the product itself can be fixed
    FALLBACK = auto()


@dataclass(frozen=True)
class KnobChange:
    name: str
    before: float | str | None  # none if it was not set, or is not known
    after: float | str


@dataclass(frozen=True)
class Fix:
    """Its sentences set what they quote in backticks."""

    strategy: str  # its name, which is stored and public
    title: str
    reason: str
    arithmetic: tuple[str, ...] = ()
    patch: str | None = None  # none for a proposal in words
    files: tuple[str, ...] = ()
    is_stop_gap: bool = False  # it turns the job green, and users still lose the memory
    knobs: tuple[KnobChange, ...] = ()


@dataclass(frozen=True)
class Fixes:
    proposals: tuple[Fix, ...] = ()  # best first
    notes: tuple[str, ...] = ()  # why a strategy has nothing to propose
    rank: Rank = Rank.FALLBACK

"""What a search is asked, and what it answers. Commits are always listed oldest first."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    GOOD = "good"
    BAD = "bad"
    CANNOT_TEST = "cannot_test"


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    SUSPECT = "suspect"
    NO_CULPRIT = "no_culprit"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Observation:
    commit: str
    outcome: Outcome
    value: float | None = None  # the reading that the search follows
    fresh: bool = True  # started after the first failure, so on the machines as they are now
    build: str | None = None  # runs inside one build share its image, and so are not independent


@dataclass(frozen=True)
class Question:
    good: str
    range: tuple[str, ...]  # the commits after `good`, up to the bad one
    observations: tuple[Observation, ...]
    runnable: frozenset[str]
    earlier: tuple[str, ...] = ()  # ancestors of `good`, on which a control may run


@dataclass(frozen=True)
class Culprit:
    sha: str
    confidence: float
    delta: float | None  # its reading less its parent's


@dataclass(frozen=True)
class Decision:
    """What the observations prove so far. It is final once `wanted` is empty."""

    verdict: Verdict
    reason: str
    range: tuple[str, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    wanted: tuple[str, ...] = ()  # commits to run next, most useful first


# A search keeps no state, so it can be resumed, repeated and audited from stored observations.
Search = Callable[[Question], Decision]

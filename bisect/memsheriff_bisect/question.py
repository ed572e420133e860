"""What a search is asked, and what it answers. Commits are always listed oldest first."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
    outcome: Outcome | None  # none while only the reading is known, or matters
    value: float | None = None  # the reading that the search follows
    fresh: bool = True  # started after the first failure, so on the machines as they are now
    build: str | None = None  # runs inside one build share its image, and so are not independent
    hardware: str | None = None  # where CI or the log names it
    agent: str | None = None


@dataclass(frozen=True)
class Question:
    good: str
    range: tuple[str, ...]  # the commits after `good`, up to the bad one
    observations: tuple[Observation, ...]  # in the order in which their runs started
    runnable: Mapping[str, float] = field(hash=False)  # what one more run of a commit costs, in any unit
    # Ancestors of `good`. Their results are history, and a control may run there.
    earlier: tuple[str, ...] = ()
    later: tuple[str, ...] = ()  # descendants of the bad commit, whose results show how steadily it fails
    prior: Mapping[str, float] | None = field(default=None, hash=False)  # it steers runs, and is no evidence
    cleared: frozenset[str] = frozenset()  # a maintainer has said that these are innocent
    needs_failure: bool = False  # a shift in the reading is not enough: a culprit must be seen to fail
    worse: int = 0  # the sign of a change in the reading that does harm, where that is known
    shortfall: float | None = None  # what the failing run lacked, in the reading's unit
    is_exact: bool = False  # the readings are computed, as by a simulated probe, so no machine can sway them
    running: tuple[str, ...] = ()
    at_once: int = 1  # runs that may be under way together, those in `running` included


@dataclass(frozen=True)
class Culprit:
    sha: str
    confidence: float
    delta: int | float | None  # its reading less its parent's


@dataclass(frozen=True)
class Decision:
    """What the observations prove so far. It is final once nothing is wanted or running."""

    verdict: Verdict
    reason: str
    range: tuple[str, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    wanted: tuple[str, ...] = ()  # commits to run next, most useful first
    chances: tuple[float, ...] = ()  # of being a culprit, for each commit that the search began with
    wrong_end: str | None = None  # an end of the range that its own runs contradict

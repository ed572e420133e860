"""An investigation's lifecycle: its phases, what can happen to it, and the phase that follows.

`transition` is the only code that chooses a phase, and `store.lifecycle` the only code that writes one.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from memsheriff.model.reasons import Reason


class Phase(StrEnum):
    SEARCHING = "searching"
    MONITORING = "monitoring"  # a drift stands, until it recovers or is accepted
    PROPOSING = "proposing"  # a culprit is known, and a patch is being chosen
    VALIDATING = "validating"  # the patch is on a branch, and the failing jobs run on it
    IN_REVIEW = "in_review"  # its draft is open
    HANDED_OVER = "handed_over"  # a culprit is known and no draft is open, so the fix is up to people
    AWAITING_FIX = "awaiting_fix"  # a maintainer has named a pull request as the fix, and it has not landed
    CLOSED = "closed"


# Here memsheriff has work to do, which is what the API calls `open`. In the others people have.
OPEN_PHASES = (Phase.SEARCHING, Phase.MONITORING, Phase.PROPOSING, Phase.VALIDATING)


class Resolution(StrEnum):
    MERGED = "merged"
    FIXED = "fixed"  # the culprit's harm is mended, but not by our draft
    RECOVERED = "recovered"  # by itself, while the investigation was open
    ACCEPTED = "accepted"
    EXPLAINED = "explained"  # a shift that needs no fix has been traced to its commit
    FLAKE = "flake"
    NO_CULPRIT = "no_culprit"
    WRONG_CULPRIT = "wrong_culprit"
    NOT_SEARCHED = "not_searched"
    DISMISSED = "dismissed"
    EXPIRED = "expired"
    HISTORY_REWRITTEN = "history_rewritten"

    @property
    def is_a_fix(self) -> bool:
        return self in (Resolution.MERGED, Resolution.FIXED)

    @property
    def clears_the_commit(self) -> bool:
        return self in (Resolution.WRONG_CULPRIT, Resolution.FLAKE)


# Buildkite's shortest retention. After it, the builds that a search needs may be gone.
LONGEST_LIFE = timedelta(days=30)


@dataclass(frozen=True)
class State:
    phase: Phase
    reason: Reason | None = None  # what blocks it or what it waits for, or else why it was closed
    resolution: Resolution | None = None

    @property
    def blocker(self) -> Reason | None:
        return self.reason if self.reason and self.reason.rule and self.phase is not Phase.CLOSED else None


UNOPENED = State(Phase.CLOSED)  # what an investigation's first event is applied to


@dataclass(frozen=True)
class Event:
    reason: Reason | None = None
    url: str | None = None


class SearchBegun(Event):
    """Triage found a regression or a drift, a failure came back, or a maintainer asked."""


class SearchGoesOn(Event):
    """With a reason, it is blocked."""


class DriftStands(Event):
    """There is nothing more to search for, and the reading has not come back."""


class CulpritFound(Event):
    """Confirmed, or a suspect for which a maintainer wants a proposal."""


class ProposalWaits(Event):
    """For a probe, for another investigation, or for a rule to lift."""


class ValidationGoesOn(Event):
    """The reason says what is being run."""


class CandidateRejected(Event):
    """By the policy or by its validation. The next candidate gets its turn."""


class DraftOpened(Event):
    """Or found open, or opened again by a person."""


class DraftFaulted(Event):
    """It stays open, but has failed a later validation, or its culprit's author cannot be told of it."""


class NoDraft(Event):
    """No candidate is left, or the draft was closed unmerged, or was merged and did not cure the job."""


class FixNamed(Event):
    """By a maintainer."""


@dataclass(frozen=True, kw_only=True)
class Resolved(Event):
    resolution: Resolution


def transition(state: State, event: Event) -> State:
    """An event that does not fit the phase has been overtaken by another, and changes nothing."""
    is_open = state.phase in OPEN_PHASES
    match event:
        case SearchBegun():
            return State(Phase.SEARCHING)
        case Resolved():
            return State(Phase.CLOSED, event.reason, event.resolution)
        case FixNamed():
            return State(Phase.AWAITING_FIX, event.reason)
        case SearchGoesOn() if is_open:
            return State(Phase.SEARCHING, event.reason)
        case DriftStands() if is_open:
            return State(Phase.MONITORING)
        case CulpritFound() if state.phase is Phase.SEARCHING:
            return State(Phase.PROPOSING)
        case ProposalWaits() | CandidateRejected() if state.phase in (Phase.PROPOSING, Phase.VALIDATING):
            return State(Phase.PROPOSING, event.reason)
        case ValidationGoesOn() if state.phase in (Phase.PROPOSING, Phase.VALIDATING):
            return State(Phase.VALIDATING, event.reason)
        case DraftOpened() if _has_a_culprit(state) and state.phase is not Phase.IN_REVIEW:
            return State(Phase.IN_REVIEW)
        case DraftFaulted() if state.phase is Phase.IN_REVIEW:
            return replace(state, reason=event.reason)
        case NoDraft() if _has_a_culprit(state) and state.phase is not Phase.HANDED_OVER:
            return State(Phase.HANDED_OVER, event.reason)
    return state


def _has_a_culprit(state: State) -> bool:
    return state.phase in (Phase.PROPOSING, Phase.VALIDATING, Phase.IN_REVIEW, Phase.HANDED_OVER)


def is_news(before: State, after: State) -> bool:
    """Whether it belongs on the timeline. A blocker that lifts, or only changes its figures, does not."""
    if (before.phase, before.resolution) != (after.phase, after.resolution):
        return True
    if before.reason and after.reason and after.reason.is_temporary:
        return before.reason.code is not after.reason.code
    return after.reason not in (None, before.reason)


@dataclass(frozen=True)
class TimelineEntry:
    """Written once, and never changed."""

    at: datetime
    reason: Reason | None
    url: str | None = None
    phase: Phase | None = None  # that it led to. A job's failure and a run's end lead to none
    resolution: Resolution | None = None
    key: str | None = None  # of the job or the run, so that each is entered once

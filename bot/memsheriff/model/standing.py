"""Where an investigation stands today: red, in need of a person, and so on.

`Standing.groups` is the only rule for that. The overview, the lists, the API and the messages all ask it.
"""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from memsheriff.model.investigation import Triage
from memsheriff.model.lifecycle import OPEN_PHASES, Phase, Resolution
from memsheriff.model.reasons import NEED_NOBODY
from memsheriff_probes.facts import Cause

MEMORY = "memory"
_OTHER = "other"
_ERROR = re.compile(r"(?:\w+\.)*(\w*(?:Error|Exception))\b|(assert|timed out|exit status)\b")
# Closed in one of these ways, nobody has said what is to become of the failure.
_UNANSWERED = (
    Resolution.NOT_SEARCHED,
    Resolution.NO_CULPRIT,
    Resolution.WRONG_CULPRIT,
    Resolution.EXPIRED,
    Resolution.HISTORY_REWRITTEN,
)


class Group(StrEnum):
    WAITING = "waiting"  # for a person
    # An investigation is in at most one of these four.
    RED = "red"
    DRIFTING = "drifting"
    FIXING = "fixing"  # a maintainer has named the fix, and no run has shown that it works
    SET_ASIDE = "set_aside"  # its job has not passed since, but it is a flake, infrastructure or dismissed
    # And in one of these.
    OPEN = "open"
    CLOSED = "closed"


def kind_of_failure(cause: Cause, signature: str) -> str:
    """What failures are grouped by: `memory`, or else the class of their error."""
    if cause.ran_out_of_memory or cause is Cause.DEVICE_BUSY:
        return MEMORY
    if cause is not Cause.TEST_FAILURE:
        return cause.value
    if not (error := _ERROR.match(signature.partition(":")[2])):
        return _OTHER
    return "AssertionError" if error[2] == "assert" else error[1] or error[2]


@dataclass(frozen=True)
class Standing:
    id: int
    project: str
    triage: Triage
    phase: Phase
    resolution: Resolution | None = None
    blocker: str | None = None
    cause: Cause = Cause.NONE  # of its first failure
    signature: str = ""
    has_error: bool = False  # memsheriff's own last attempt at it failed
    is_failing: bool = False  # one of its jobs has not passed since it failed
    has_shift: bool = False  # that has neither recovered nor been accepted
    has_named_fix: bool = False
    has_run_dry: bool = False  # its search has asked for no run for a day
    has_draft: bool = False  # that needs a person. Of those that share one, only the first has it

    @property
    def kind(self) -> str:
        return kind_of_failure(self.cause, self.signature)

    @cached_property
    def groups(self) -> frozenset[Group]:
        is_open, trouble = self.phase in OPEN_PHASES, self._trouble()
        is_waiting = (
            self.has_draft or (is_open and self.has_error) or (trouble is Group.RED and self._has_stopped())
        )
        groups = (Group.OPEN if is_open else Group.CLOSED, trouble, Group.WAITING if is_waiting else None)
        return frozenset(filter(None, groups))

    def _trouble(self) -> Group | None:
        is_drop = self.triage is Triage.DRIFT and self.has_shift
        is_failing = self.is_failing and not self.triage.is_shift and self.triage is not Triage.ALREADY_FIXED
        if self.has_named_fix and (self.phase is Phase.AWAITING_FIX or self.resolution is Resolution.FIXED):
            return Group.FIXING if is_failing or is_drop else None
        if self.triage is Triage.DRIFT:
            is_unanswered = is_drop and self.resolution in (Resolution.NOT_SEARCHED, Resolution.EXPIRED)
            return Group.DRIFTING if self.phase in OPEN_PHASES or is_unanswered else None
        if not is_failing or self.resolution is Resolution.FIXED:  # then it is another test that fails there
            return None
        is_blameless = self.triage in (Triage.FLAKE, Triage.INFRASTRUCTURE)
        is_dismissed = self.resolution in (Resolution.DISMISSED, Resolution.FLAKE)
        return Group.SET_ASIDE if is_blameless or is_dismissed else Group.RED

    def _has_stopped(self) -> bool:
        if self.blocker:
            return self.blocker not in NEED_NOBODY
        if self.phase is Phase.SEARCHING:
            return self.has_run_dry
        return self.phase is Phase.HANDED_OVER or self.resolution in _UNANSWERED

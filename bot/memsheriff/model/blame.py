"""A commit that memsheriff has blamed, with its draft."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from memsheriff.model.proposals import Proposal, PullState
from memsheriff.model.reasons import Refusal


class Fate(StrEnum):
    MERGED = "merged"
    FIXED_OTHERWISE = "fixed_otherwise"
    WRONG_CULPRIT = "wrong_culprit"
    FLAKE = "flake"
    CLOSED = "closed"  # with no word on whether the blame was right

    @property
    def clears_the_commit(self) -> bool:
        return self in (Fate.WRONG_CULPRIT, Fate.FLAKE)


@dataclass(frozen=True)
class Ending:
    fate: Fate
    reason: str


@dataclass(frozen=True)
class Blame:
    """One for each root cause, however many investigations reach it."""

    project: str
    culprit: str
    investigations: tuple[int, ...]  # the comment carries the first one's evidence
    blamed_at: datetime
    culprit_pull: int | None = None
    comment: str | None = None  # a digest of what it says; empty while it is only intended
    heads: tuple[str, ...] = ()  # every commit that we pushed or meant to. Any other is a person's
    drafted_at: datetime | None = None  # when we set out to open the draft
    opening: Proposal | None = None  # GitHub may or may not have been told of it
    proposal: Proposal | None = None  # the one that has a pull request
    pull_state: PullState | None = None
    replaces: int | None = None  # our earlier draft, still to be closed
    tried_onto: str | None = None  # the base of the last attempt at a refresh
    tried_at: datetime | None = None
    stale: Refusal | None = None  # why the branch is not refreshed
    ending: Ending | None = None
    has_closed: bool = False  # we close a draft once, so one that a person reopens stays open
    is_done: bool = False

    @property
    def pull_request(self) -> int | None:
        return self.proposal.pull_request if self.proposal else None

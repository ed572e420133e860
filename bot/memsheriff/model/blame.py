"""A commit that memsheriff has blamed, with its draft."""

from dataclasses import dataclass
from datetime import datetime

from memsheriff.model.lifecycle import Resolved
from memsheriff.model.proposals import Proposal, PullState
from memsheriff.model.reasons import Reason, Rule


@dataclass(frozen=True)
class Blame:
    """One for each culprit. Investigations that reach the same commit share it, and so share its draft."""

    project: str
    culprit: str
    investigations: tuple[int, ...]  # the comment carries the first one's evidence
    blamed_at: datetime
    culprit_pull: int | None = None
    notifies_author: bool = False  # the culprit's pull request has our comment, or is to get it
    heads: tuple[str, ...] = ()  # every commit that we pushed or meant to. Any other is a person's
    drafted_at: datetime | None = None  # when we set out to open the draft
    opening: Proposal | None = None  # GitHub may or may not have been told of it
    proposal: Proposal | None = None  # the one that has a pull request
    pull_state: PullState | None = None
    replaces: int | None = None  # our earlier draft, still to be closed
    tried_onto: str | None = None  # the base of the last attempt at a refresh
    tried_at: datetime | None = None
    stale: Reason | None = None  # why the branch is not refreshed, or the draft not closed
    resolved: Resolved | None = None
    has_closed: bool = False  # we close a draft once, so one that a person reopens stays open
    is_done: bool = False

    @property
    def pull_request(self) -> int | None:
        return self.proposal.pull_request if self.proposal else None

    @property
    def close_refusal(self) -> Reason | None:
        return self.stale if self.stale and self.stale.code is Rule.CLOSE_REFUSED else None

    @property
    def is_left_open(self) -> bool:
        """Its draft has outlasted it: a person opened that again, or GitHub would not close it."""
        is_open = self.pull_state is PullState.OPEN
        return bool(is_open and self.resolved and (self.has_closed or self.close_refusal))

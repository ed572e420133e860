"""Each commit that memsheriff has blamed: its draft, its comment, and how the matter ended."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from memsheriff.investigation import Proposal, PullState, Refusal
from memsheriff.store.database import Database, row_of
from memsheriff.store.oversight_tables import follow_ups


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
class FollowUp:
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


class FollowUps:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def save(self, follow_up: FollowUp) -> FollowUp:
        row = row_of(follow_up, follow_ups)
        insert = self._database.upsert(follow_ups).values(row)
        with self._database.write() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=follow_ups.primary_key, set_=row))
        return follow_up

    def update(self, culprit: str, **changes: Any) -> FollowUp:
        """The caller holds the culprit's lock."""
        return self.save(replace(self.of(culprit), **changes))

    def of(self, culprit: str) -> FollowUp:
        return self._find(follow_ups.c.culprit == culprit)[0]

    def get(self, culprit: str) -> FollowUp | None:
        return next(iter(self._find(follow_ups.c.culprit == culprit)), None)

    def unfinished(self) -> list[FollowUp]:
        return self._find(~follow_ups.c.is_done)

    def of_investigation(self, investigation: int) -> list[FollowUp]:
        return [found for found in self._find() if investigation in found.investigations]

    def on_pull_request(self, number: int) -> FollowUp | None:
        """By our draft's number, or that of the culprit's own pull request."""
        return next((f for f in self._find() if number in (f.pull_request, f.culprit_pull)), None)

    def drafted_since(self, time: datetime) -> list[FollowUp]:
        return self._find(follow_ups.c.drafted_at >= time)

    def _find(self, *conditions: sa.ColumnElement[bool]) -> list[FollowUp]:
        query = follow_ups.select().where(follow_ups.c.project == self._project, *conditions)
        return self._database.load(FollowUp, query.order_by(follow_ups.c.blamed_at.desc()))

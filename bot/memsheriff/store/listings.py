"""Which investigations a list shows."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Phase, Resolution
from memsheriff.model.reasons import NEED_NOBODY
from memsheriff.model.series import StoredSeries
from memsheriff.store.database import Database
from memsheriff.store.investigations import IS_OPEN, WITH_OVERRIDES
from memsheriff.store.people_tables import overrides
from memsheriff.store.series_tables import findings, series
from memsheriff.store.tables import investigations, jobs, logs, runs, triaged_failures
from memsheriff_bisect import Verdict

RECENT = timedelta(days=30)  # a step that has not run for so long is no longer called red
_NEVER_RED = (Triage.FLAKE, Triage.INFRASTRUCTURE, Triage.ALREADY_FIXED, Triage.DRIFT, Triage.IMPROVEMENT)
# Closed in one of these ways, nobody has said what is to become of the failure.
_UNANSWERED = (
    Resolution.NOT_SEARCHED,
    Resolution.NO_CULPRIT,
    Resolution.EXPIRED,
    Resolution.HISTORY_REWRITTEN,
)


class Group(StrEnum):
    WAITING = "waiting"  # for a person
    RED = "red"
    DRIFTING = "drifting"
    OPEN = "open"
    CLOSED = "closed"


@dataclass(frozen=True)
class Wanted:
    projects: Collection[str] | None = None
    state: Group | None = None
    verdict: Verdict | None = None
    triage: Triage | None = None
    search: str = ""
    before: int | None = None
    red: Collection[int] | None = None  # if the caller has already found them, which is the costly part

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        own = investigations.c
        return [
            *([] if self.projects is None else [own.project.in_(self.projects)]),
            *([_in_state(self.state, self.red)] if self.state else []),
            *([own.decision["verdict"].as_string() == self.verdict.value] if self.verdict else []),
            *([own.triage == self.triage.value] if self.triage else []),
            *map(_mentions, self.search.split()[:5]),
            *([own.id < self.before] if self.before else []),
        ]


def find(database: Database, wanted: Wanted, limit: int) -> list[Investigation]:
    """Newest first."""
    query = WITH_OVERRIDES.where(*wanted.conditions()).order_by(investigations.c.id.desc())
    return database.load(Investigation, query.limit(limit))


def numbers(database: Database, wanted: Wanted) -> list[int]:
    """Newest first."""
    query = sa.select(investigations.c.id).select_from(investigations.outerjoin(overrides))
    return database.column(query.where(*wanted.conditions()).order_by(investigations.c.id.desc()))


def numbered(database: Database, ids: Collection[int]) -> list[Investigation]:
    return database.load(Investigation, WITH_OVERRIDES.where(investigations.c.id.in_(ids)))


def blamed_for(database: Database, of: StoredSeries, limit: int) -> list[int]:
    """The newest that confirmed a culprit for a failure of this series' job and test."""
    own = investigations.c
    is_its_test = triaged_failures.c.test == of.test if of.test else sa.true()
    failed = (
        sa.select(triaged_failures.c.investigation)
        .select_from(triaged_failures.join(jobs).outerjoin(logs))
        .where(jobs.c.project == of.project, jobs.c.step == of.step, jobs.c.setup == of.setup, is_its_test)
        .where(logs.c.hardware.is_(None) | sa.literal(of.hardware or "").startswith(logs.c.hardware))
    )
    is_failure = own.triage.not_in([triage for triage in Triage if triage.is_shift])
    query = sa.select(own.id).where(
        own.id.in_(failed), is_failure, *Wanted(verdict=Verdict.CONFIRMED).conditions()
    )
    return database.column(query.order_by(own.id.desc()).limit(limit))


def projects(database: Database) -> list[str]:
    """Also those that are no longer configured."""
    return database.column(sa.select(investigations.c.project).distinct())


def _in_state(state: Group, red: Collection[int] | None) -> sa.ColumnElement[bool]:
    own = investigations.c
    match state:
        case Group.OPEN:
            return IS_OPEN
        case Group.CLOSED:
            return ~IS_OPEN
        case Group.RED:
            return _is_red()
        case Group.DRIFTING:
            stands = sa.exists().where(findings.c.investigation == own.id, findings.c.state == "standing")
            is_unanswered = own.resolution.in_((Resolution.NOT_SEARCHED, Resolution.EXPIRED)) & stands
            return sa.and_(IS_OPEN | is_unanswered, own.triage == Triage.DRIFT.value)
        case Group.WAITING:
            # Investigations can share a draft, which needs one review.
            sharing = investigations.alias()
            in_review = sa.select(sa.func.min(sharing.c.id)).where(sharing.c.phase == Phase.IN_REVIEW)
            drafts = in_review.group_by(sharing.c.project, sharing.c.proposal["culprit"].as_string())
            is_stopped = sa.case(
                (own.phase == Phase.IN_REVIEW, own.blocker.is_not(None)),
                (own.blocker.is_not(None), own.blocker.not_in(NEED_NOBODY)),
                (own.phase == Phase.SEARCHING, _has_run_dry()),
                else_=(own.phase == Phase.HANDED_OVER) | own.resolution.in_(_UNANSWERED),
            )
            is_red = _is_red() if red is None else own.id.in_(red)
            return sa.or_(IS_OPEN & own.error.is_not(None), own.id.in_(drafts), is_stopped & is_red)


def _has_run_dry() -> sa.ColumnElement[bool]:
    """Open for a day, with no run asked for in that time: the search cannot get further alone."""
    day = clock.now() - timedelta(days=1)
    lately = sa.exists().where(runs.c.investigation == investigations.c.id, runs.c.requested_at >= day)
    return (investigations.c.opened_at < day) & ~lately


def _is_red() -> sa.ColumnElement[bool]:
    """One of its jobs has not passed since it failed, in a retry or in a later build of CI's own."""
    place = ("project", "step", "shard", "setup")
    failed = (
        sa.select(triaged_failures.c.investigation, jobs.c.build, *(jobs.c[name] for name in place))
        .join_from(triaged_failures, jobs)
        .where(jobs.c.finished_at >= clock.now() - RECENT)
        .cte("failed")
    )
    # Each step's newest pass is looked up once, however many investigations it has.
    steps = sa.select(*(failed.c[name] for name in place)).distinct().subquery("steps")
    ours = sa.exists().where(
        runs.c.project == jobs.c.project, runs.c.build == jobs.c.build, runs.c.action == "build"
    )
    newest = sa.select(sa.func.max(jobs.c.build)).where(
        jobs.c.project == steps.c.project,
        jobs.c.step == steps.c.step,
        jobs.c.shard.is_not_distinct_from(steps.c.shard),
        jobs.c.setup == steps.c.setup,
        jobs.c.state == "passed",
        ~jobs.c.soft_failed,
        ~ours,
    )
    passes = (
        sa.select(steps, newest.correlate(steps).scalar_subquery().label("build"))
        .cte("passes")
        .prefix_with("MATERIALIZED")
    )
    still = (
        sa.select(failed.c.investigation)
        .join(passes, sa.and_(*(failed.c[name].is_not_distinct_from(passes.c[name]) for name in place)))
        .where(sa.func.coalesce(passes.c.build, 0) < failed.c.build)
    )
    own = investigations.c
    return sa.and_(own.id.in_(still), own.triage.not_in(_NEVER_RED), overrides.c.dismissal.is_(None))


def _mentions(word: str) -> sa.ColumnElement[bool]:
    def has(column: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        return column.icontains(word, autoescape=True)

    own = investigations.c
    failing = sa.select(triaged_failures.c.investigation).join(jobs)
    moved = sa.select(findings.c.investigation).join(series).where(has(series.c.words))
    return sa.or_(
        own.id.in_(
            failing.where(has(jobs.c.name) | has(triaged_failures.c.test) | has(triaged_failures.c.signature))
        ),
        own.id.in_(moved),
        has(sa.cast(own.decision["culprits"], sa.Text)),
        has(own.proposal["title"].as_string()),
    )

"""Investigations, with their failures and observations."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.investigation import Investigation, TriagedFailure
from memsheriff.model.lifecycle import OPEN_PHASES, UNOPENED, Event, Phase, TimelineEntry
from memsheriff.model.observations import JobObservation
from memsheriff.model.reasons import Rule, Why
from memsheriff.store import lifecycle
from memsheriff.store.bulk import observations_of
from memsheriff.store.database import Database, row_of
from memsheriff.store.people_tables import overrides
from memsheriff.store.runs import in_build
from memsheriff.store.search import words_of
from memsheriff.store.tables import investigations, jobs, observations, runs, triaged_failures
from memsheriff.text.inert import quoted
from memsheriff_probes.facts import Cause

# Each has a writer of its own, which may have set it since the investigation was loaded.
_NOT_SAVED = ("id", "state", "begun_at", "is_notified", "dry_run")
IS_OPEN = investigations.c.phase.in_(OPEN_PHASES)
WITH_OVERRIDES = sa.select(
    investigations,
    sa.func.coalesce(overrides.c.cleared, sa.literal([], sa.JSON)).label("cleared"),
    *(sa.func.coalesce(overrides.c[name], 0).label(name) for name in ("extra_runs", "searches_asked")),
    sa.func.coalesce(overrides.c.is_range_given, False).label("is_range_given"),
    overrides.c.request,
    overrides.c.dismissal,
).select_from(investigations.outerjoin(overrides))


class Investigations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, draft: Investigation, primary: TriagedFailure, event: Event) -> int:
        """The primary failure is the one that is bisected. It stays the first."""
        with self._database.write() as connection:
            return insert_investigation(connection, draft, primary, event)

    def save(self, investigation: Investigation, *events: Event, ended: Iterable[TimelineEntry] = ()) -> None:
        """Its facts, the runs that have ended and what has happened to it, in one transaction."""
        with self._database.write() as connection:
            lifecycle.enter(connection, investigation.id, ended)
            update_investigation(connection, investigation, events)

    def apply(self, investigation: int, event: Event) -> None:
        with self._database.write() as connection:
            lifecycle.apply(connection, investigation, event)

    def save_observations(self, investigation: Investigation, seen: Sequence[JobObservation]) -> None:
        rows = [row_of(s, observations, investigation=investigation.id, job=s.job.id) for s in seen]
        with self._database.write() as connection:
            update_investigation(connection, investigation, ())
            connection.execute(observations.delete().where(observations.c.investigation == investigation.id))
            if rows:
                connection.execute(observations.insert(), rows)

    def mark(self, investigation: int, **flags: bool) -> None:
        self._database.execute(
            investigations.update().where(investigations.c.id == investigation).values(flags)
        )

    def get(self, investigation: int) -> Investigation | None:
        return next(iter(self._find(investigations.c.id == investigation)), None)

    def newest(self, limit: int, *, project: str | None = None) -> list[Investigation]:
        return self._find(*([investigations.c.project == project] if project else []), limit=limit)

    def open_ids(self, project: str) -> list[int]:
        return self._ids(project, IS_OPEN)

    def due_ids(self, project: str) -> list[int]:
        """Those that are open or wait for a fix, or that have changed since people were last told."""
        own = investigations.c
        return self._ids(project, IS_OPEN | (own.phase == Phase.AWAITING_FIX) | ~own.is_notified)

    def searching_with_runs(self, project: str) -> list[int]:
        """Those that have begun to spend runs, and that nothing blocks but want of room."""
        own, room = investigations.c, Rule.RUNS_AT_ONCE.public_name
        is_free = own.blocker.is_(None) | (own.blocker == room)
        has_runs = own.id.in_(sa.select(runs.c.investigation).where(runs.c.probe.is_(None)))
        return self._ids(project, own.phase == Phase.SEARCHING, own.error.is_(None), is_free, has_runs)

    def open_for(self, project: str, causes: Collection[Cause]) -> list[Investigation]:
        """The open ones with a failure of one of these causes."""
        failing = sa.select(triaged_failures.c.investigation).where(triaged_failures.c.cause.in_(causes))
        return self._find(
            investigations.c.id.in_(self._ids(project, IS_OPEN, investigations.c.id.in_(failing)))
        )

    def of_build(self, project: str, number: int) -> list[Investigation]:
        """Those that explain one of the build's failures, or that reran one of its jobs."""
        failing = (
            sa.select(triaged_failures.c.investigation)
            .join(jobs)
            .where(jobs.c.project == project, jobs.c.build == number)
        )
        rerun = sa.select(runs.c.investigation).where(*in_build(project, number))
        return self._find(investigations.c.id.in_(failing.union(rerun)))[::-1]

    def explaining(self, job: str, test: str | None, signature: str) -> int | None:
        query = sa.select(triaged_failures.c.investigation).where(*_is_failure(job, test, signature))
        return next(iter(self._database.column(query)), None)

    def add_failure(self, investigation: int, failure: TriagedFailure) -> None:
        with self._database.write() as connection:
            _insert_failure(connection, investigation, failure)

    def update_failure(self, old: TriagedFailure, new: TriagedFailure) -> None:
        own = triaged_failures.update().where(*_is_failure(old.job, old.test, old.signature))
        self._database.execute(own.values(row_of(new, triaged_failures)))

    def release_failure(self, failure: TriagedFailure) -> None:
        """Sends a failure back to triage."""
        self._database.execute(
            triaged_failures.delete().where(*_is_failure(failure.job, failure.test, failure.signature)),
            jobs.update().where(jobs.c.id == failure.job, jobs.c.triage == "done").values(triage="waiting"),
        )

    def failures(self, investigation: int, limit: int | None = None) -> list[TriagedFailure]:
        query = triaged_failures.select().where(triaged_failures.c.investigation == investigation)
        return self._database.load(TriagedFailure, query.order_by(triaged_failures.c.id).limit(limit))

    def primary(self, investigation: int) -> TriagedFailure:
        return self.failures(investigation, 1)[0]

    def failed_between(self, investigation: int) -> tuple[datetime | None, datetime | None]:
        """When the first and the last of its failing jobs finished."""
        own = jobs.c.id.in_(sa.select(triaged_failures.c.job).filter_by(investigation=investigation))
        ends = [end for end in self._database.column(sa.select(jobs.c.finished_at).where(own)) if end]
        return min(ends, default=None), max(ends, default=None)

    def observations(self, investigation: int) -> list[JobObservation]:
        return observations_of(self._database, [investigation])[investigation]

    def _ids(self, project: str, *conditions: sa.ColumnElement[bool]) -> list[int]:
        own = investigations.c
        query = sa.select(own.id).where(own.project == project, ~own.dry_run, *conditions)
        return self._database.column(query.order_by(own.id))

    def _find(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Investigation]:
        query = WITH_OVERRIDES.where(*conditions).order_by(investigations.c.id.desc())
        return self._database.load(Investigation, query.limit(limit))


def insert_investigation(
    connection: sa.Connection, draft: Investigation, primary: TriagedFailure, event: Event
) -> int:
    row = _row(draft) | lifecycle.state_columns(UNOPENED)
    del row["id"]
    number: int = connection.scalar(investigations.insert().values(row).returning(investigations.c.id))
    _insert_failure(connection, number, primary)
    lifecycle.apply(connection, number, event)
    return number


def update_investigation(
    connection: sa.Connection, investigation: Investigation, events: Iterable[Event]
) -> None:
    row = {name: value for name, value in _row(investigation).items() if name not in _NOT_SAVED}
    connection.execute(investigations.update().where(investigations.c.id == investigation.id).values(row))
    for event in events:
        lifecycle.apply(connection, investigation.id, event)


def _row(investigation: Investigation) -> dict[str, object]:
    return row_of(investigation, investigations, words=words_of(investigation))


def _insert_failure(connection: sa.Connection, investigation: int, failure: TriagedFailure) -> None:
    connection.execute(
        triaged_failures.insert(), row_of(failure, triaged_failures, investigation=investigation)
    )
    if failure.cause is not Cause.NONE:
        job = connection.execute(jobs.select().where(jobs.c.id == failure.job)).one()
        failed = Why.JOB_FAILED(job=quoted(job.name), build=job.build)
        lifecycle.enter(connection, investigation, [TimelineEntry(clock.now(), failed, job.url, key=job.id)])


def _is_failure(job: str, test: str | None, signature: str) -> list[sa.ColumnElement[bool]]:
    own = triaged_failures.c
    return [own.job == job, own.test.is_not_distinct_from(test), own.signature == signature]

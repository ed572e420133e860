"""Investigations, with their members, observations and runs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from memsheriff.model.ci import Job
from memsheriff.model.investigation import Investigation, TriagedFailure
from memsheriff.model.observations import JobObservation
from memsheriff.model.runs import OPEN_STATES, Action, Run, RunState
from memsheriff.store.database import Database, row_of
from memsheriff.store.people_tables import DIRECTED, directions
from memsheriff.store.tables import investigations, jobs, observations, runs, triaged_failures
from memsheriff_bisect import Outcome
from memsheriff_probes.facts import Cause


class Investigations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, draft: Investigation, primary: TriagedFailure) -> Investigation:
        """The lead is the failure that is bisected. It stays the first member."""
        with self._database.write() as connection:
            return replace(draft, id=insert_investigation(connection, draft, primary))

    def save(self, investigation: Investigation, seen: Sequence[JobObservation] | None = None) -> None:
        with self._database.write() as connection:
            own = investigations.update().where(investigations.c.id == investigation.id)
            row = row_of(investigation, investigations)
            del row["look_only"], row["annotated"]  # each may have been set since it was loaded
            connection.execute(own.values(row))
            if seen is None:
                return
            connection.execute(observations.delete().where(observations.c.investigation == investigation.id))
            rows = [row_of(s, observations, investigation=investigation.id, job=s.job.id) for s in seen]
            if rows:
                connection.execute(observations.insert(), rows)

    def claim(self, investigation: int) -> None:
        with self._database.write() as connection:
            connection.execute(
                investigations.update().where(investigations.c.id == investigation).values(look_only=False)
            )

    def mark_annotated(self, investigation: int, digest: str) -> None:
        with self._database.write() as connection:
            connection.execute(
                investigations.update().where(investigations.c.id == investigation).values(annotated=digest)
            )

    def get(self, investigation: int) -> Investigation | None:
        return next(iter(self._find(investigations.c.id == investigation)), None)

    def newest(
        self, limit: int, *, before: int | None = None, project: str | None = None
    ) -> list[Investigation]:
        conditions = [] if before is None else [investigations.c.id < before]
        return self._find(
            *conditions, *([investigations.c.project == project] if project else []), limit=limit
        )

    def open_ids(self, project: str) -> list[int]:
        query = sa.select(investigations.c.id).where(
            investigations.c.project == project, investigations.c.is_open, ~investigations.c.look_only
        )
        return [row["id"] for row in self._database.read(query)]

    def open_for(self, project: str, causes: Collection[Cause]) -> list[Investigation]:
        """The open ones with a failure of one of these causes."""
        own, failing = (
            investigations.c,
            sa.select(triaged_failures.c.investigation).where(triaged_failures.c.cause.in_(causes)),
        )
        return self._find(own.project == project, own.is_open, ~own.look_only, own.id.in_(failing))

    def of_build(self, project: str, number: int) -> list[Investigation]:
        """Those that explain one of the build's failures, or that reran one of its jobs."""
        failing = (
            sa.select(triaged_failures.c.investigation)
            .join(jobs)
            .where(jobs.c.project == project, jobs.c.build == number)
        )
        rerun = sa.select(runs.c.investigation).where(*_in_build(project, number))
        return self._find(investigations.c.id.in_(failing.union(rerun)))[::-1]

    def explaining(self, job: str, test: str | None, signature: str) -> int | None:
        query = sa.select(triaged_failures.c.investigation).where(*_is_failure(job, test, signature))
        return next((row["investigation"] for row in self._database.read(query)), None)

    def add_failure(self, investigation: int, triaged: TriagedFailure) -> None:
        with self._database.write() as connection:
            connection.execute(
                triaged_failures.insert().values(
                    row_of(triaged, triaged_failures, investigation=investigation)
                )
            )

    def update_failure(self, old: TriagedFailure, new: TriagedFailure) -> None:
        with self._database.write() as connection:
            own = triaged_failures.update().where(*_is_failure(old.job, old.test, old.signature))
            connection.execute(own.values(row_of(new, triaged_failures)))

    def release_failure(self, triaged: TriagedFailure) -> None:
        """Sends a failure back to triage."""
        with self._database.write() as connection:
            connection.execute(
                triaged_failures.delete().where(*_is_failure(triaged.job, triaged.test, triaged.signature))
            )
            connection.execute(
                jobs.update()
                .where(jobs.c.id == triaged.job, jobs.c.triage == "done")
                .values(triage="waiting")
            )

    def triaged_failures(self, investigation: int) -> list[TriagedFailure]:
        query = (
            triaged_failures.select()
            .where(triaged_failures.c.investigation == investigation)
            .order_by(triaged_failures.c.id)
        )
        return self._database.load(TriagedFailure, query)

    def primary(self, investigation: int) -> TriagedFailure:
        query = (
            triaged_failures.select()
            .where(triaged_failures.c.investigation == investigation)
            .order_by(triaged_failures.c.id)
        )
        return self._database.load(TriagedFailure, query.limit(1))[0]

    def failed_between(self, investigation: int) -> tuple[datetime | None, datetime | None]:
        """When the first and the last of its failing jobs finished."""
        ends = sa.select(
            sa.func.min(jobs.c.finished_at).label("first"), sa.func.max(jobs.c.finished_at).label("last")
        )
        (row,) = self._database.read(
            ends.select_from(triaged_failures.join(jobs)).where(
                triaged_failures.c.investigation == investigation
            )
        )
        return row["first"], row["last"]

    def observations(self, investigation: int) -> list[JobObservation]:
        own = observations.c.investigation == investigation
        # These first, since a worker may replace them between the two reads. Jobs are never deleted.
        rows = self._database.read(observations.select().where(own).order_by(observations.c.id))
        their_jobs = jobs.select().where(jobs.c.id.in_([row["job"] for row in rows]))
        by_id = {job.id: job for job in self._database.load(Job, their_jobs)}
        return [
            JobObservation(
                by_id[row["job"]],
                row["outcome"] and Outcome(row["outcome"]),
                row["note"],
                row["value"],
                row["line"],
                row["fresh"],
            )
            for row in rows
        ]

    def intend(self, project: str, run: Run) -> bool:
        """False if another investigation has already claimed the same gate or job."""
        insert = self._database.upsert(runs).values(row_of(run, runs, project=project))
        with self._database.write() as connection:
            return (
                connection.execute(insert.on_conflict_do_nothing().returning(runs.c.id)).first() is not None
            )

    def withdraw(self, run: Run) -> None:
        with self._database.write() as connection:
            connection.execute(runs.delete().where(runs.c.target == run.target))

    def save_run(self, run: Run) -> None:
        with self._database.write() as connection:
            connection.execute(runs.update().where(runs.c.target == run.target).values(row_of(run, runs)))

    def open_runs(self, project: str) -> list[Run]:
        return self._runs(runs.c.project == project, runs.c.state.in_(OPEN_STATES))

    def timed_out_runs(self, project: str) -> list[Run]:
        """Those in CI's own builds."""
        in_own_build = runs.c.action.in_([Action.UNBLOCK, Action.PICK, Action.RETRY])
        return self._runs(runs.c.project == project, runs.c.state == RunState.TIMED_OUT, in_own_build)

    def minutes_since(self, project: str, since: datetime) -> float:
        query = sa.select(sa.func.sum(runs.c.minutes).label("minutes"))
        (row,) = self._database.read(query.where(runs.c.project == project, runs.c.requested_at >= since))
        return float(row["minutes"] or 0)

    def runs(self, investigation: int) -> list[Run]:
        return self._runs(runs.c.investigation == investigation)

    def runs_in_build(self, project: str, number: int) -> list[Run]:
        return self._runs(*_in_build(project, number))

    def runs_of_steps(self, project: str, steps: Sequence[str]) -> list[Run]:
        return self._runs(runs.c.project == project, runs.c.step.in_(steps))

    def _runs(self, *conditions: sa.ColumnElement[bool]) -> list[Run]:
        return self._database.load(Run, runs.select().where(*conditions).order_by(runs.c.id))

    def _find(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Investigation]:
        query = investigations.select().where(*conditions).order_by(investigations.c.id.desc()).limit(limit)
        directed = query.add_columns(*DIRECTED).select_from(investigations.outerjoin(directions))
        return self._database.load(Investigation, directed)


def insert_investigation(connection: sa.Connection, draft: Investigation, primary: TriagedFailure) -> int:
    row = row_of(draft, investigations)
    del row["id"]
    number: int = connection.execute(
        investigations.insert().values(row).returning(investigations.c.id)
    ).scalar_one()
    connection.execute(
        triaged_failures.insert().values(row_of(primary, triaged_failures, investigation=number))
    )
    return number


def _in_build(project: str, number: int) -> list[sa.ColumnElement[bool]]:
    """A probe's build is in another pipeline, which has numbers of its own."""
    return [runs.c.project == project, runs.c.build == number, runs.c.probe.is_(None)]


def _is_failure(job: str, test: str | None, signature: str) -> list[sa.ColumnElement[bool]]:
    return [
        triaged_failures.c.job == job,
        triaged_failures.c.test.is_not_distinct_from(test),
        triaged_failures.c.signature == signature,
    ]

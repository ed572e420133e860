"""The watched branch's builds and jobs, and how far Buildkite's list of them has been read."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from memsheriff.model.ci import PICKER_FIELD, Build, Job
from memsheriff.model.runs import Run
from memsheriff.store.database import Database, row_of
from memsheriff.store.tables import builds, cursors, job_lists, jobs

# The selections of a build's jobs. Any other is a step's key, which cannot hold an asterisk.
ALL_JOBS, FAILED_JOBS = "*", "*failed"

_NEVER = datetime.max.replace(tzinfo=UTC)
_IS_CURRENT = sa.and_(
    job_lists.c.project == builds.c.project,
    job_lists.c.build == builds.c.number,
    job_lists.c.state == builds.c.state,
    job_lists.c.finished_at.is_not_distinct_from(builds.c.finished_at),
)
_FAILED_HARD = (jobs.c.state.in_(["failed", "timed_out"]), ~jobs.c.soft_failed)


@dataclass(frozen=True)
class Cursor:
    """Times are Buildkite's, so that our own clock cannot open a gap."""

    polled_to: datetime | None = None
    listed_from: datetime | None = None  # every build created since is stored
    listed_commit: str | None = None  # and so, near enough, is every build of a later commit
    listed_all: bool = False


class Builds:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def save(self, found: Collection[Build]) -> None:
        build_rows = [row_of(build, builds, project=self._project) for build in found]
        insert = self._database.upsert(builds)
        changes = {name: insert.excluded[name] for name in ("commit", "state", "finished_at")}
        upsert = insert.on_conflict_do_update(index_elements=builds.primary_key, set_=changes)
        if build_rows:
            with self._database.write() as connection:
                connection.execute(upsert, build_rows)

    def save_jobs(self, build: Build, selection: str | None) -> None:
        """Of a stored build. They are all of its jobs that `selection` names."""
        rows = [row_of(job, jobs, project=self._project, triage="unasked") for job in build.jobs]
        with self._database.write() as connection:
            if rows:
                insert = self._database.upsert(jobs)
                changes = {name: insert.excluded[name] for name in rows[0] if name not in ("id", "triage")}
                # Answers can arrive out of order, and a finished job never starts again.
                current = jobs.c.finished_at.is_(None) | insert.excluded.finished_at.is_not(None)
                connection.execute(
                    insert.on_conflict_do_update(index_elements=["id"], set_=changes, where=current), rows
                )
            if selection:
                row = row_of(build, job_lists, project=self._project, build=build.number, selection=selection)
                connection.execute(self._database.putting(job_lists, row))

    def fetched(self, number: int) -> set[str]:
        """The selections of a build's jobs that have been stored since it last changed."""
        query = sa.select(job_lists.c.selection).join(builds, _IS_CURRENT)
        own = query.where(builds.c.project == self._project, builds.c.number == number)
        return set(self._database.column(own))

    def with_all_jobs(self) -> set[int]:
        query = sa.select(builds.c.number).join(job_lists, _IS_CURRENT)
        whole = query.where(builds.c.project == self._project, job_lists.c.selection == ALL_JOBS)
        return set(self._database.column(whole))

    def lacking_jobs(self, since: datetime) -> list[Build]:
        """Those that have finished since then, and whose jobs are not all stored. Newest first."""
        is_whole = sa.exists().where(_IS_CURRENT, job_lists.c.selection == ALL_JOBS)
        return self._builds(builds.c.finished_at >= since, ~is_whole)[::-1]

    def build(self, number: int) -> Build | None:
        return next(iter(self._builds(builds.c.number == number)), None)

    def job(self, job_id: str) -> Job:
        return self._jobs(jobs.c.id == job_id)[0]

    def jobs_of_build(self, number: int) -> list[Job]:
        return self._jobs(jobs.c.build == number)

    def jobs_of_run(self, run: Run) -> list[Job]:
        return [job for job in self.jobs_of_build(run.build) if run.owns(job)] if run.build else []

    def jobs_of_steps(self, steps: Collection[str], commit: str | None = None) -> list[Job]:
        return self._jobs(jobs.c.step.in_(steps), *([jobs.c.commit == commit] if commit else []))

    def jobs_with_keys(self, numbers: Collection[int], keys: Collection[str]) -> list[Job]:
        """In these builds, together with the picker's own."""
        is_wanted = jobs.c.key.in_(keys) | jobs.c.key.contains(f"-{PICKER_FIELD}")
        return self._jobs(jobs.c.build.in_(numbers), is_wanted)

    def builds_by_commit(self) -> dict[str, list[Build]]:
        """CI's own, and not those that memsheriff created."""
        found: dict[str, list[Build]] = {}
        for build in self._builds(builds.c.tag.is_(None)):
            found.setdefault(build.commit, []).append(build)
        return found

    def newest_commit(self) -> str | None:
        query = sa.select(builds.c.commit).where(builds.c.project == self._project, builds.c.tag.is_(None))
        return next(iter(self._database.column(query.order_by(builds.c.number.desc()).limit(1))), None)

    def awaiting_triage(self) -> list[Job]:
        return self._jobs(jobs.c.triage == "waiting")

    def hard_failures(self, number: int) -> list[Job]:
        return self._jobs(jobs.c.build == number, *_FAILED_HARD)

    def untriaged(self, number: int) -> list[Job]:
        return self._jobs(jobs.c.build == number, jobs.c.triage != "done", *_FAILED_HARD)

    def mark_triaged(self, job: Job) -> None:
        self._database.execute(jobs.update().where(jobs.c.id == job.id).values(triage="done"))

    def ask_for_triage(self, number: int, finished_since: datetime | None = None) -> None:
        unasked = [jobs.c.project == self._project, jobs.c.build == number, jobs.c.triage == "unasked"]
        if finished_since:
            unasked.append(jobs.c.finished_at >= finished_since)
        self._database.execute(jobs.update().where(*unasked, *_FAILED_HARD).values(triage="waiting"))

    def cursor(self, branch: str) -> Cursor:
        query = cursors.select().where(cursors.c.project == self._project, cursors.c.branch == branch)
        return next(iter(self._database.load(Cursor, query)), Cursor())

    def move_cursor(self, branch: str, **changes: datetime | str | bool | None) -> None:
        insert = self._database.upsert(cursors).values(
            {"project": self._project, "branch": branch, "listed_all": False} | changes
        )
        self._database.execute(insert.on_conflict_do_update(index_elements=cursors.primary_key, set_=changes))

    def _builds(self, *conditions: sa.ColumnElement[bool]) -> list[Build]:
        query = builds.select().order_by(builds.c.number)
        return self._database.load(Build, query.where(builds.c.project == self._project, *conditions))

    def _jobs(self, *conditions: sa.ColumnElement[bool]) -> list[Job]:
        found = self._database.load(Job, jobs.select().where(jobs.c.project == self._project, *conditions))
        # Asked for this order, SQLite would take the index of builds, and read every job of the project.
        return sorted(found, key=lambda job: (job.build, job.started_at or _NEVER, job.id))

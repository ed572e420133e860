"""The finished jobs whose readings have yet to join their series."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from memsheriff.model.ci import Job
from memsheriff.store.database import Database
from memsheriff.store.series_tables import collected, series
from memsheriff.store.tables import jobs, logs

_SAMPLE_EVERY = timedelta(days=1)
# Keeps SQLite off the index of steps. Nearly all of a step's jobs are old, or were never unblocked.
_STEP = jobs.c.step.concat(sa.literal_column("''")).label("step")


@dataclass(frozen=True)
class Backlog:
    database: Database
    project: str
    reader: str
    since: datetime
    skipped: set[str] = field(default_factory=set)  # jobs that could not be read just now

    def next_jobs(self, limit: int) -> list[Job]:
        """Those whose log is stored, then steps that print readings, then a sample of the other steps."""
        stored = self._jobs(limit, logs.c.reader == self.reader)
        return stored or self._jobs(limit, _STEP.in_(self._printing)) or self._samples(limit)

    def steps(self) -> dict[str, int]:
        """How many jobs are left of each step that prints readings."""
        query = self._select(_STEP, sa.func.count().label("left")).group_by(_STEP)
        rows = self.database.read(query.where(*self._waiting, _STEP.in_(self._printing)))
        return {row["step"]: row["left"] for row in rows}

    def was_read_otherwise(self, job: Job) -> bool:
        """By another version of the reader."""
        query = collected.select().where(collected.c.job == job.id, collected.c.reader != self.reader)
        return bool(self.database.read(query))

    def _samples(self, limit: int) -> list[Job]:
        newest = sa.func.max(jobs.c.finished_at)
        read = newest.filter(collected.c.reader == self.reader)
        silent = (jobs.c.state == "passed", jobs.c.step.not_in(self._printing))
        query = self._select(_STEP, jobs.c.shard, newest.label("newest"), read.label("read"))
        due = [
            row
            for row in self.database.read(query.where(*silent).group_by(_STEP, jobs.c.shard))
            if row["newest"] and (not row["read"] or row["newest"] - row["read"] > _SAMPLE_EVERY)
        ]
        return [
            job
            for row in due[:limit]
            for job in self._jobs(
                1, *silent, jobs.c.step == row["step"], jobs.c.shard.is_not_distinct_from(row["shard"])
            )
        ]

    @property
    def _printing(self) -> sa.Select[tuple[str]]:
        return sa.select(series.c.step).where(series.c.project == self.project).distinct()

    @property
    def _waiting(self) -> tuple[sa.ColumnElement[bool], ...]:
        return (
            collected.c.reader.is_distinct_from(self.reader),
            jobs.c.triage != "waiting",
            jobs.c.id.not_in(self.skipped),
        )

    def _jobs(self, limit: int, *conditions: sa.ColumnElement[bool]) -> list[Job]:
        query = self._select(*jobs.c).where(*self._waiting, *conditions)
        return self.database.load(Job, query.order_by(_STEP, jobs.c.finished_at.desc()).limit(limit))

    def _select(self, *columns: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
        return (
            sa.select(*columns)
            .select_from(jobs.outerjoin(collected).outerjoin(logs))
            .where(jobs.c.project == self.project, jobs.c.finished_at >= self.since)
            .where(jobs.c.kind == "script", jobs.c.state.in_(["passed", "failed", "timed_out"]))
        )

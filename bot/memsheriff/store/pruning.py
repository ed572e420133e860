"""The deletions behind the retention setting."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from memsheriff.model.ci import Build
from memsheriff.store.database import Database
from memsheriff.store.investigations import IS_OPEN
from memsheriff.store.series_tables import collected, findings, points, pull_checks, series
from memsheriff.store.tables import (
    builds,
    events,
    investigations,
    job_lists,
    jobs,
    logs,
    observations,
    triaged_failures,
)


class Pruning:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def newest_build_time(self) -> datetime | None:
        newest = sa.select(sa.func.max(builds.c.created_at)).where(builds.c.project == self._project)
        return next(iter(self._database.column(newest)), None)

    def open_since(self, time: datetime) -> list[int]:
        """Also those that were only looked at, since the service may yet take them up."""
        own = (investigations.c.project == self._project, IS_OPEN, investigations.c.begun_at >= time)
        return self._database.column(sa.select(investigations.c.id).where(*own))

    def builds_before(self, horizon: datetime) -> list[Build]:
        """Oldest first."""
        is_old = sa.func.coalesce(builds.c.finished_at, builds.c.created_at) < horizon
        query = builds.select().where(builds.c.project == self._project, is_old)
        return self._database.load(Build, query.order_by(builds.c.number))

    def cited(self, build: int) -> tuple[set[str], set[str]]:
        """Of a build's jobs, those that investigations are about, and all that they name or triage awaits."""
        naming = (
            triaged_failures.c.baseline,
            observations.c.job,
            investigations.c.last_good,
            investigations.c.first_bad,
        )
        has_failed = jobs.c.id.in_(sa.select(triaged_failures.c.job))
        is_cited = sa.or_(
            has_failed, jobs.c.triage == "waiting", *(jobs.c.id.in_(sa.select(column)) for column in naming)
        )
        rows = self._database.read(
            sa.select(jobs.c.id, has_failed.label("has_failed")).where(*self._of(build), is_cited)
        )
        return {row["id"] for row in rows if row["has_failed"]}, {row["id"] for row in rows}

    def drop(self, build: int, kept: Collection[str]) -> None:
        own = sa.select(jobs.c.id).where(*self._of(build))
        going = own.where(jobs.c.id.not_in(kept))
        build_row = (builds.c.project == self._project, builds.c.number == build)
        self._database.execute(
            points.delete().where(points.c.job.in_(own)),
            collected.delete().where(collected.c.job.in_(own)),
            logs.delete().where(logs.c.job.in_(going)),
            jobs.delete().where(*self._of(build), jobs.c.id.not_in(kept)),
            job_lists.delete().where(job_lists.c.project == self._project, job_lists.c.build == build),
            *([] if kept else [builds.delete().where(*build_row)]),
        )

    def drop_the_rest(self, horizon: datetime) -> None:
        empty = (series.c.project == self._project, ~sa.exists().where(points.c.series == series.c.id))
        unshown = (
            findings.c.project == self._project,
            findings.c.investigation.is_(None),
            findings.c.found_at < horizon,
        )
        self._database.execute(
            findings.delete().where(*unshown),
            series.delete().where(*empty, series.c.id.not_in(sa.select(findings.c.series))),
            series.update().where(*empty).values(is_current=False),
            events.delete().where(events.c.project == self._project, events.c.handled_at < horizon),
            pull_checks.delete().where(pull_checks.c.project == self._project, pull_checks.c.at < horizon),
        )

    def _of(self, build: int) -> tuple[sa.ColumnElement[bool], ...]:
        return jobs.c.project == self._project, jobs.c.build == build

"""Which series' tests still run, and which have since run out of memory without printing a reading."""

from collections import defaultdict
from datetime import datetime

import sqlalchemy as sa

from memsheriff.model.series import CACHE, Ending
from memsheriff.store.database import Database
from memsheriff.store.series_tables import collected, series
from memsheriff.store.tables import builds, failures, jobs, logs
from memsheriff_probes.facts import Cause


class SeriesStanding:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def newest_build_time(self) -> datetime | None:
        newest = sa.select(sa.func.max(builds.c.finished_at)).where(builds.c.project == self._project)
        return next(iter(self._database.column(newest)), None)

    def whole_passes(self, step: str, setup: str, since: datetime) -> list[str]:
        """The commits on which every shard of the step passed, and was read to its end."""
        is_read = collected.c.job.is_not(None) & logs.c.error.is_(None) & ~logs.c.truncated
        is_whole = (jobs.c.state == "passed") & ~jobs.c.soft_failed & is_read
        query = (
            sa.select(jobs.c.commit)
            .select_from(jobs.outerjoin(collected).outerjoin(logs))
            .where(*self._jobs_of(step, setup), ~jobs.c.retried)
            .group_by(jobs.c.build, jobs.c.commit)
            .having(sa.func.count() == sa.func.count().filter(is_whole, jobs.c.finished_at >= since))
        )
        return self._database.column(query)

    def shortages(self, step: str, setup: str, since: datetime) -> dict[str | None, list[str]]:
        """For each test, the commits on which it ran out of memory."""
        query = (
            sa.select(failures.c.test, jobs.c.commit)
            .join_from(jobs, failures, failures.c.job == jobs.c.id)
            .where(*self._jobs_of(step, setup), jobs.c.state != "passed", jobs.c.finished_at >= since)
            .where(failures.c.cause.in_([cause for cause in Cause if cause.ran_out_of_memory]))
        )
        found = defaultdict(list)
        for row in self._database.read(query):
            found[row["test"]].append(row["commit"])
        return found

    def ran_out_at(self, step: str, setup: str, test: str | None, position: int) -> None:
        self._update_before(
            position,
            (series.c.step == step, series.c.setup == setup, series.c.test.is_not_distinct_from(test)),
            result=Ending.OUT_OF_MEMORY,
            headroom=None,
            headroom_share=sa.case((series.c.metric == CACHE, 0)),
        )

    def drop_out_before(self, step: str, setup: str, position: int) -> None:
        self._update_before(position, (series.c.step == step, series.c.setup == setup), is_running=False)

    def drop_out_unseen(self, since: datetime) -> None:
        """A test that stays out of memory prints nothing for weeks, and still runs."""
        still_fails = sa.exists().where(
            jobs.c.project == self._project,
            jobs.c.step == series.c.step,
            jobs.c.state == "failed",
            jobs.c.finished_at >= since,
        )
        unseen = (series.c.project == self._project, series.c.is_running, series.c.at < since)
        is_out = sa.case((series.c.result == Ending.OUT_OF_MEMORY, still_fails), else_=False)
        self._database.execute(series.update().where(*unseen, ~is_out).values(is_running=False))

    def _update_before(
        self, position: int, own: tuple[sa.ColumnElement[bool], ...], **values: object
    ) -> None:
        older = (series.c.project == self._project, series.c.position < position, series.c.is_running)
        self._database.execute(series.update().where(*older, *own).values(values))

    def _jobs_of(self, step: str, setup: str) -> tuple[sa.ColumnElement[bool], ...]:
        own = jobs.c
        return own.project == self._project, own.step == step, own.setup == setup, own.kind == "script"

"""Builds in which jobs failed, and what their digests are made of."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from memsheriff.model.ci import Job
from memsheriff.store.database import Database
from memsheriff.store.tables import builds, failures, jobs, triaged_failures
from memsheriff_probes.facts import Cause

_IS_A_FAILURE = triaged_failures.c.cause != Cause.NONE  # a shift's investigation names a job that passed


@dataclass(frozen=True)
class RedBuild:
    project: str
    number: int
    commit: str
    is_scheduled: bool
    failed_jobs: int
    first_failed_at: datetime


def red_builds(
    database: Database, project: str | None, limit: int, *, since: datetime | None = None
) -> list[RedBuild]:
    """Those with a failure that triage has sorted, newest first."""
    own = (builds.c[name] for name in ("project", "number", "commit", "is_scheduled"))
    first = sa.func.min(jobs.c.finished_at)
    # A job counts once, however often it was retried.
    place = jobs.c.step + " " + sa.func.coalesce(sa.cast(jobs.c.shard, sa.Text), "")
    query = (
        sa.select(*own, sa.func.count(place.distinct()).label("failed_jobs"), first.label("first_failed_at"))
        .join_from(jobs, builds)
        .where(jobs.c.id.in_(sa.select(triaged_failures.c.job).where(_IS_A_FAILURE)))
        .where(jobs.c.finished_at.is_not(None), *([builds.c.project == project] if project else []))
        .group_by(builds.c.project, builds.c.number)
        .having(*([sa.func.max(jobs.c.finished_at) >= since] if since else []))
    )
    return database.load(RedBuild, query.order_by(first.desc()).limit(limit))


def investigations_of(database: Database, project: str, build: int) -> list[int]:
    """Those that explain one of the build's failures."""
    query = sa.select(triaged_failures.c.investigation).join(jobs).where(_IS_A_FAILURE)
    return database.column(query.where(jobs.c.project == project, jobs.c.build == build).distinct())


def error_texts(database: Database, failed: Collection[Job]) -> dict[tuple[str, str], str]:
    """By job and signature."""
    query = sa.select(failures.c.job, failures.c.signature, failures.c.text)
    rows = database.read(query.where(failures.c.job.in_({job.id for job in failed})))
    return {(row["job"], row["signature"]): row["text"] for row in rows}

"""Deletes what is older than the retention time, apart from all that a stored report shows."""

from datetime import datetime, timedelta

from memsheriff.context import ProjectContext
from memsheriff.drift.backfill import CURSOR
from memsheriff.edges import clock
from memsheriff.model.ci import Build
from memsheriff.model.mirrors import mirrors_of
from memsheriff.store.pruning import Pruning

_CURSOR = "*retention"
_EVERY = timedelta(hours=1)


def prune(context: ProjectContext) -> None:
    days, now = context.project.retention_days, clock.now()
    last, store = context.builds.cursor(_CURSOR).polled_to, Pruning(context.database, context.pipeline)
    if not days or (last and now - last < _EVERY) or not (newest := store.newest_build_time()):
        return
    horizon = min(now, newest) - timedelta(days=days)  # a pipeline that pauses keeps its last history
    searched = _searched(context, store, horizon)
    old = [build for build in store.builds_before(horizon) if build.commit not in searched]
    if old:
        _forget_listing(context, old[-1], horizon)
    for build in old:
        with context.exclusive("triage"):  # it may be about to take one of these jobs as a baseline
            if build.commit in _searched(context, store, horizon):  # by a search that has opened meanwhile
                continue
            jobs, (failing, cited) = context.builds.jobs_of_build(build.number), store.cited(build.number)
            runs = context.runs.in_build(build.number)
            kept = cited | {job.id for job in jobs if any(run.owns(job) for run in runs)}
            kept |= {mirror.id for job in jobs if job.id in failing for mirror in mirrors_of(job, jobs)}
            store.drop(build.number, kept)
    store.drop_the_rest(horizon)
    context.builds.move_cursor(_CURSOR, polled_to=now)


def _searched(context: ProjectContext, store: Pruning, horizon: datetime) -> set[str]:
    numbers = {*context.investigations.open_ids(context.pipeline), *store.open_since(horizon)}
    searches = filter(None, map(context.investigations.get, numbers))
    return {commit.sha for investigation in searches for commit in investigation.commits}


def _forget_listing(context: ProjectContext, newest: Build, horizon: datetime) -> None:
    """A search for an older baseline, or a longer backfill, must ask Buildkite again."""
    for name in (context.project.branch, CURSOR):
        cursor = context.builds.cursor(name)
        if cursor.listed_all or (cursor.listed_from and cursor.listed_from < horizon):
            context.builds.move_cursor(
                name, listed_all=False, listed_from=horizon, listed_commit=newest.commit
            )

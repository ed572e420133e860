"""Deletes what is older than the retention time, apart from all that a stored report shows."""

from datetime import UTC, datetime, timedelta

from memsheriff.ci import Build
from memsheriff.drift.backfill import CURSOR
from memsheriff.store.pruning import Pruning
from memsheriff.triage.mirrors import mirrors_of
from memsheriff.watch import Watch

_CURSOR = "*retention"
_EVERY = timedelta(hours=1)


def prune(watch: Watch) -> None:
    days, now = watch.project.retention_days, datetime.now(UTC)
    last, store = watch.builds.cursor(_CURSOR).polled_to, Pruning(watch.database, watch.pipeline)
    if not days or (last and now - last < _EVERY) or not (newest := store.newest_build_time()):
        return
    horizon = min(now, newest) - timedelta(days=days)  # a pipeline that pauses keeps its last history
    searched = _searched(watch, store, horizon)
    old = [build for build in store.builds_before(horizon) if build.commit not in searched]
    if old:
        _forget_listing(watch, old[-1], horizon)
    for build in old:
        with watch.exclusive("triage"):  # it may be about to take one of these jobs as a baseline
            if build.commit in _searched(watch, store, horizon):  # by a search that has opened meanwhile
                continue
            jobs, (failing, cited) = watch.builds.jobs_of_build(build.number), store.cited(build.number)
            runs = watch.investigations.runs_in_build(watch.pipeline, build.number)
            kept = cited | {job.id for job in jobs if any(run.owns(job) for run in runs)}
            kept |= {mirror.id for job in jobs if job.id in failing for mirror in mirrors_of(job, jobs)}
            store.drop(build.number, kept)
    store.drop_the_rest(horizon)
    watch.builds.move_cursor(_CURSOR, polled_to=now)


def _searched(watch: Watch, store: Pruning, horizon: datetime) -> set[str]:
    numbers = {*watch.investigations.open_ids(watch.pipeline), *store.open_since(horizon)}
    searches = filter(None, map(watch.investigations.get, numbers))
    return {commit.sha for investigation in searches for commit in investigation.commits}


def _forget_listing(watch: Watch, newest: Build, horizon: datetime) -> None:
    """A search for an older baseline, or a longer backfill, must ask Buildkite again."""
    for name in (watch.project.branch, CURSOR):
        cursor = watch.builds.cursor(name)
        if cursor.listed_all or (cursor.listed_from and cursor.listed_from < horizon):
            watch.builds.move_cursor(name, listed_all=False, listed_from=horizon, listed_commit=newest.commit)

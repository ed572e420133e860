"""Reads finished jobs into their series, with the requests that nothing more urgent needs."""

from datetime import datetime, timedelta

from memsheriff.context import ProjectContext
from memsheriff.drift.standing import update_standing
from memsheriff.edges import clock
from memsheriff.ingest.builds import need_jobs
from memsheriff.ingest.logs import fetch_log, log_of
from memsheriff.ingest.samples import samples_of
from memsheriff.model.ci import Job
from memsheriff.model.commits import History
from memsheriff.model.errors import Problems
from memsheriff.store.backlog import Backlog
from memsheriff.store.series_writer import SeriesWriter

LOCK = "warn"
_BATCH = 25
_MOST_SKIPPED = 10  # so many are an outage
# A failure that triage cannot get through must not hold the early warning up for ever.
_FAILURES_GO_FIRST = timedelta(hours=1)


def may_read(context: ProjectContext) -> bool:
    """Failures and their baselines go first, and half of each minute's requests is kept for them."""
    since = clock.now() - _FAILURES_GO_FIRST
    is_urgent = any(job.finished_at and job.finished_at > since for job in context.builds.awaiting_triage())
    return context.buildkite.has_spare and not is_urgent


def fetch_finished_jobs(context: ProjectContext, since: datetime) -> bool:
    """Lists of builds hold no jobs, so each finished build is fetched once. False if some are left."""
    for build in context.builds.lacking_jobs(since):
        if not may_read(context):
            return False
        need_jobs(context, build)
    return True


def collect(
    context: ProjectContext, backlog: Backlog, problems: Problems, *, before_triage: bool = False
) -> int:
    """One batch. Gives the number of jobs tried. One that fails is left out of the next batches."""
    jobs, done = backlog.next_jobs(_BATCH), 0
    history = history_with(context, {job.commit for job in jobs}) if jobs else History(())
    for job in jobs:
        if not (context.buildkite.has_spare if before_triage else may_read(context)):
            break
        if len(backlog.skipped) == _MOST_SKIPPED:
            problems.raise_first()
        backlog.skipped.add(job.id)
        with problems.put_off():
            _collect(context, backlog, history, job)
            backlog.skipped.remove(job.id)
        done += 1
    if done:
        update_standing(context, history, {(job.step, job.setup) for job in jobs[:done]})
    return done


def history_with(context: ProjectContext, commits: set[str]) -> History:
    history = context.mirror.history()
    return history if commits <= history.position.keys() else context.mirror.fetch()


def _collect(context: ProjectContext, backlog: Backlog, history: History, job: Job) -> None:
    writer = SeriesWriter(context.database, context.pipeline)
    # A fork's branch can have the watched one's name, and we also build our own proposals.
    if job.commit not in history.position:
        writer.add(job, 0, context.reader, ())
        return
    # For a log that is gone, `log_of` falls back on what an earlier reader found.
    facts = (fetch_log if backlog.was_read_otherwise(job) else log_of)(context, job).facts
    is_rerun = any(run.owns(job) for run in context.runs.in_build(job.build))
    samples = samples_of(context.pipeline, job, facts)
    writer.add(job, history.position[job.commit], context.reader, samples, is_rerun=is_rerun)

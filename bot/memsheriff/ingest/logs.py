"""Reads a job's log once, and from the store after that."""

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta

from tenacity import retry_if_result

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.edges.retries import retrying
from memsheriff.ingest.builds import jobs_beside
from memsheriff.model.ci import Job
from memsheriff.model.errors import RejectedError
from memsheriff.model.investigation import TriagedFailure
from memsheriff.model.mirrors import mirrors_of
from memsheriff.model.observations import Log
from memsheriff.model.subject import Subject, subject_of
from memsheriff_bisect.suspects.printed import distinct_lines
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import UnreadableLogError, read_log

log = logging.getLogger(__name__)

_PAUSES = (1, 3)


def log_of(context: ProjectContext, job: Job) -> Log:
    """A log that is gone, or is no log, gives an empty result that says why."""
    if stored := context.logs.load(job.id, context.reader):
        return stored
    repeat = retrying(retry_if_result(lambda result: _may_be_lagging(job, result)), _PAUSES)
    result = repeat(fetch_log, context, job)
    if result.error and (older := context.logs.load(job.id)):
        result = older  # Buildkite deletes old logs; what an earlier reader found is all that is left
    context.logs.save(job.id, result, context.reader)
    return result


def load_subject(context: ProjectContext, triaged: TriagedFailure, job_id: str | None = None) -> Subject:
    """A stored failure with its log, in its own job unless another is named."""
    job = context.builds.job(job_id or triaged.job)
    return subject_of(triaged, job, log_of(context, job))


def _may_be_lagging(job: Job, result: Log) -> bool:
    """Buildkite does not say whether a log is whole when its job is reported finished."""
    is_recent = job.finished_at and clock.now() - job.finished_at < timedelta(minutes=1)
    return bool(
        is_recent
        and job.kind == "script"
        and job.state == "failed"
        and not job.lost_its_agent
        and not result.facts.failures
    )


def fetch_log(
    context: ProjectContext, job: Job, trim: Callable[[Iterable[bytes]], Iterable[bytes]] = iter
) -> Log:
    """From Buildkite, without the store. `trim` can hold back a part of what arrives."""
    if job.kind == "trigger":
        return Log(LogFacts(), "it belongs to a triggered build, in which no failed job could be read")
    log.info("Reading the log of %s in build %d", job.name, job.build)
    try:
        return Log(
            context.buildkite.read_log(
                context.pipeline, job, lambda chunks: read_log(trim(chunks), context.patterns)
            )
        )
    except UnreadableLogError as error:
        return Log(LogFacts(), f"it {error}")
    except RejectedError as error:
        return Log(LogFacts(), f"Buildkite answered {error.status}")


def lines_of(context: ProjectContext, job: Job) -> frozenset[bytes] | None:
    """The log's distinct lines, fetched anew since no text is stored. None if they cannot be had."""
    try:
        return context.buildkite.read_log(context.pipeline, job, distinct_lines)
    except RejectedError:
        return None


def read_mirrors(context: ProjectContext, job: Job) -> None:
    for mirror in mirrors_of(job, jobs_beside(context, job)):
        log_of(context, mirror)

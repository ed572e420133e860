"""Reads a job's log once, and from the store after that."""

import logging
import time
from datetime import UTC, datetime, timedelta

from memsheriff.ci import Job
from memsheriff.errors import RejectedError
from memsheriff.investigation import Log
from memsheriff.watch import Watch
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import UnreadableLogError, read_log

log = logging.getLogger(__name__)

_PAUSES = (1, 3)


def log_of(watch: Watch, job: Job) -> Log:
    """A log that is gone, or is no log, gives an empty result that says why."""
    if stored := watch.logs.load(job.id, watch.reader):
        return stored
    result = fetch_log(watch, job)
    for pause in _PAUSES:
        if not _may_be_lagging(job, result):
            break
        time.sleep(pause)
        result = fetch_log(watch, job)
    if result.error and (older := watch.logs.load(job.id)):
        result = older  # Buildkite deletes old logs; what an earlier reader found is all that is left
    watch.logs.save(job.id, result, watch.reader)
    return result


def _may_be_lagging(job: Job, result: Log) -> bool:
    """Buildkite does not say whether a log is whole when its job is reported finished."""
    is_recent = job.finished_at and datetime.now(UTC) - job.finished_at < timedelta(minutes=1)
    return bool(
        is_recent
        and job.kind == "script"
        and job.state == "failed"
        and not job.lost_its_agent
        and not result.facts.failures
    )


def fetch_log(watch: Watch, job: Job) -> Log:
    """From Buildkite, without the store."""
    if job.kind == "trigger":
        return Log(LogFacts(), "it belongs to a triggered build, in which no failed job could be read")
    log.info("Reading the log of %s in build %d", job.name, job.build)
    try:
        return Log(
            watch.buildkite.read_log(watch.pipeline, job, lambda chunks: read_log(chunks, watch.patterns))
        )
    except UnreadableLogError as error:
        return Log(LogFacts(), f"it {error}")
    except RejectedError as error:
        if error.status in (401, 403):
            raise  # a better token will read it
        return Log(LogFacts(), f"Buildkite answered {error.status}")

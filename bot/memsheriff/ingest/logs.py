"""Reads a job's log once, and from the store after that."""

import logging

from memsheriff.ci import Job
from memsheriff.errors import RejectedError
from memsheriff.investigation import Log
from memsheriff.watch import Watch
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import UnreadableLogError, read_log

log = logging.getLogger(__name__)


def log_of(watch: Watch, job: Job) -> Log:
    """A log that is gone, or is no log, gives an empty result that says why."""
    if stored := watch.logs.load(job.id, watch.reader):
        return stored
    result = _read(watch, job)
    if result.error and (older := watch.logs.load(job.id)):
        result = older  # Buildkite deletes old logs; what an earlier reader found is all that is left
    watch.logs.save(job.id, result, watch.reader)
    return result


def _read(watch: Watch, job: Job) -> Log:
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

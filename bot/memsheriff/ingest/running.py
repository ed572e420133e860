"""Reads the log of a job that has not ended. A reading appears minutes into a job that may take hours."""

from collections.abc import Iterable, Iterator

from memsheriff.context import ProjectContext
from memsheriff.ingest.logs import fetch_log
from memsheriff.model.ci import Job
from memsheriff.model.observations import Log
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.series import Series

_LONGEST_LINE_HELD = 1 << 20


def log_so_far(context: ProjectContext, job: Job, wanted: Series) -> LogFacts:
    """It is fetched again until it holds the reading. Once the job has a result, `log_of` reads it anew."""
    # The store caches facts by version, so each look that finds more needs a version of its own.
    version = f"{context.reader} so far, {wanted if job.is_under_way else 'canceled'}"
    stored = context.logs.load(job.id, version)
    if stored:
        return stored.facts
    facts = fetch_log(context, job, _whole_lines).facts
    if wanted.reading_in(facts) or not job.is_under_way:
        context.logs.save(job.id, Log(facts), version)
    return facts


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The log may end in the middle of a number."""
    held = b""
    for chunk in chunks:
        held += chunk
        end = len(held) if len(held) > _LONGEST_LINE_HELD else held.rfind(b"\n") + 1
        yield held[:end]
        held = held[end:]

"""Which of a log's readings are followed over time, and in which series."""

import math
from collections.abc import Iterator, Sequence

from memsheriff.model.ci import Job
from memsheriff.model.hardware import hardware_of
from memsheriff.model.observations import Log
from memsheriff.model.series import CACHE, Ending, Sample, SeriesKey, digest
from memsheriff.model.subject import failures_of
from memsheriff_probes.comparison import Side, sides
from memsheriff_probes.facts import Failure, LogFacts, Reading, Result
from memsheriff_probes.harm import worse_when
from memsheriff_probes.series import is_incidental

_MOST = 20_000  # from one log; a program that prints a new name on every line must not fill the database
_LARGEST = 2.0**62


def samples_of(project: str, job: Job, facts: LogFacts) -> list[Sample]:
    """The first reading of each series, which is the one that a search follows."""
    found: dict[SeriesKey, Sample] = {}
    failures, hardware = failures_of(job, Log(facts)), hardware_of(job, facts)
    for side in (side for group in sides(facts).values() for side in group if side.readings):
        result = _ending(facts, failures, side.readings[0]) if failures else Ending.PASSED
        for sample in _of_engine(project, job, hardware, side, result):
            found.setdefault(sample.key, sample)
    return list(found.values())[:_MOST]


def _ending(facts: LogFacts, failures: Sequence[Failure], reading: Reading) -> Ending:
    """Of one engine start in a job that failed."""
    own = [f for f in failures if f.test == reading.test and f.engine in (None, reading.engine)]
    if any(failure.cause.ran_out_of_memory for failure in own):
        return Ending.OUT_OF_MEMORY
    result = facts.result_of(reading.test) if reading.test else None
    if own or result is Result.FAILED:
        return Ending.FAILED
    return Ending.PASSED if result is Result.PASSED else Ending.UNKNOWN


def _of_engine(project: str, job: Job, hardware: str | None, side: Side, result: Ending) -> Iterator[Sample]:
    # Only what the test asked for. A default that changes is the very thing to find.
    settings = digest(sorted(side.start.requested.items()) if side.start else [])
    for r in side.readings:
        if is_incidental(r.metric) or not worse_when(r.metric, r.is_size) or not abs(r.value) < _LARGEST:
            continue
        key = SeriesKey(
            project,
            r.metric,
            r.source,
            job.step,
            job.setup,
            hardware,
            r.test,
            r.model,
            r.engine,
            r.rank or 0,
            r.is_size,
        )
        yield Sample(key, settings, r, result, *(_needed(side) if r.metric == CACHE else (None, False)))


def _needed(side: Side) -> tuple[float | None, bool]:
    """The KV cache of one request of the longest kind, and whether that is an estimate."""
    if needed := side.lowest("kv_cache_needed"):
        return needed.value, False
    available, tokens, longest = map(side.lowest, ("kv_cache_available", "kv_cache_tokens", "max_model_len"))
    # With sliding windows a request can be longer than the cache, and then tokens say nothing.
    if available and tokens and longest and 0 < longest.value <= tokens.value:
        return math.ceil(available.value * longest.value / tokens.value), True
    return None, False

"""Series of readings, their points, and the shifts found in them."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from memsheriff.model.commits import Commit
from memsheriff.model.investigation import TriagedFailure
from memsheriff_bisect.drift import Shape
from memsheriff_probes.facts import Reading
from memsheriff_probes.series import Series

CACHE = "kv_cache_available"  # the one metric that has a failure line, and so headroom
_OF_THE_CACHE = (CACHE, "kv_cache_tokens", "gpu_blocks")


class Ending(StrEnum):
    """How the test that printed a reading ended."""

    PASSED = "passed"
    OUT_OF_MEMORY = "out_of_memory"
    FAILED = "failed"  # for another reason, or in another of its engine starts
    UNKNOWN = "unknown"  # its job failed, and the log does not say how this test ended


@dataclass(frozen=True)
class StoredSeries:
    id: int
    project: str
    metric: str
    source: str
    step: str
    setup: str  # as in `Job`
    hardware: str | None
    test: str | None
    model: str | None
    engine: int | None
    rank: int
    is_size: bool
    family: str  # shared by the series that differ only in `settings` or `reader`
    settings: str  # a digest of what the test asked of its engine
    reader: str
    name: str  # of the job
    is_current: bool  # no other series of its family has a newer point
    is_running: bool  # false once its step has passed without it, or has long not run
    accepted: int | None  # the position of the baseline that a person accepted
    # The newest point.
    position: int
    commit: str
    job: str
    line: int
    value: float
    at: datetime
    failure_line: float | None  # the value below which the test fails
    is_estimate: bool  # the failure line is worked out from the cache's tokens, and was not printed
    result: Ending  # or `OUT_OF_MEMORY`, if a later run ended so before it printed a reading
    headroom: float | None
    headroom_share: float | None  # of the value

    @property
    def in_log(self) -> Series:
        return Series(self.metric, self.test, self.model, self.engine, self.rank, self.is_size)

    @property
    def engine_start(self) -> tuple[object, ...]:
        """Shared by the readings that divide one card's memory between them."""
        return self.step, self.setup, self.hardware, self.test, self.model, self.engine, self.rank

    @property
    def precedence(self) -> int:
        """The KV cache is what users lose, so it speaks for the rest."""
        return _OF_THE_CACHE.index(self.metric) if self.metric in _OF_THE_CACHE else len(_OF_THE_CACHE)


class Value(NamedTuple):
    """A point without its job's details."""

    position: int
    commit: str
    job: str
    value: float
    line: int


@dataclass(frozen=True)
class StoredPoint:
    position: int
    commit: str
    job: str
    value: float
    line: int
    failure_line: float | None
    is_estimate: bool
    result: Ending
    build: int
    url: str | None
    at: datetime | None
    is_rerun: bool = False  # ours


class FindingState(StrEnum):
    STANDING = "standing"
    RECOVERED = "recovered"
    ACCEPTED = "accepted"
    WITHDRAWN = "withdrawn"  # later readings showed it to be noise


@dataclass(frozen=True)
class StoredFinding:
    """One series' shift. Those that shifted together share an investigation, which names any culprit."""

    id: int
    project: str
    series: int
    shape: Shape
    is_worse: bool
    last_good: int
    first_changed: int
    good: Commit  # at those two positions
    changed: Commit
    before: float
    after: float
    noise: float
    confidence: float
    found_at: datetime
    state: FindingState = FindingState.STANDING
    investigation: int | None = None
    accepted_by: str | None = None

    @property
    def delta(self) -> float:
        return self.after - self.before

    @property
    def share(self) -> float:
        return abs(self.delta) / (max(abs(self.before), abs(self.after)) or 1)

    def overlaps(self, other: "StoredFinding") -> bool:
        return max(self.last_good, other.last_good) < min(self.first_changed, other.first_changed)


@dataclass(frozen=True)
class Shift:
    finding: StoredFinding
    series: StoredSeries

    def goes_with(self, other: "Shift") -> bool:
        """Whether both are one change of one engine's budget, on any of its ranks."""
        if self.series.test != other.series.test:  # as for nearly all pairs, of which there can be millions
            return False
        ours, theirs = (replace(shift.series, rank=0).engine_start for shift in (self, other))
        return ours == theirs and self.finding.overlaps(other.finding)


def primary_signature(primary: StoredSeries) -> str:
    """An investigation of a shift has one subject: the first job at the new level, in the series searched."""
    return f"series:{primary.id}"


def primary_among(shifts: Collection[Shift], primary: TriagedFailure) -> Shift | None:
    own = (shift for shift in shifts if primary_signature(shift.series) == primary.signature)
    return min(own, key=lambda shift: shift.finding.id, default=None)


@dataclass(frozen=True)
class SeriesKey:
    project: str
    metric: str
    source: str
    step: str
    setup: str
    hardware: str | None
    test: str | None
    model: str | None
    engine: int | None
    rank: int
    is_size: bool

    @property
    def family(self) -> str:
        return digest(tuple(vars(self).values()))


@dataclass(frozen=True)
class Sample:
    """A reading, with all that decides its series."""

    key: SeriesKey
    settings: str
    reading: Reading
    result: Ending
    failure_line: float | None = None
    is_estimate: bool = False

    @property
    def headroom(self) -> float | None:
        """None where the result belies it: cache to spare is no room for a test that ran out elsewhere."""
        if self.failure_line is None:
            return None
        left = self.reading.value - self.failure_line
        return left if (left < 0) == (self.result is Ending.OUT_OF_MEMORY) else None

    @property
    def headroom_share(self) -> float | None:
        if self.headroom is not None:
            return self.headroom / max(self.reading.value, 1)
        return 0 if self.result is Ending.OUT_OF_MEMORY and self.key.metric == CACHE else None


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]

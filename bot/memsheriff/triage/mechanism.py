"""Whether two failures, perhaps with different errors, look like the work of one change."""

from dataclasses import dataclass
from typing import Self

from memsheriff.model.subject import Subject, says_nothing
from memsheriff.triage.shifts import TAKERS
from memsheriff_probes.comparison import pair_of
from memsheriff_probes.facts import LogFacts


@dataclass(frozen=True)
class Mechanism:
    signature: str
    is_memory: bool
    # The most telling kind of thing that moved: settings, or else what takes memory, or else any reading.
    moved: frozenset[str]
    steps: frozenset[str]

    @classmethod
    def of(cls, subject: Subject, green: LogFacts) -> Self:
        pair = pair_of(subject.failure, green, subject.log.facts)
        settings = {setting.name for setting in pair.settings} if pair else set()
        metrics = {change.metric for change in pair.changes if change.is_clear} if pair else set()
        moved = settings or metrics & TAKERS or metrics - {"device_free"}
        failure = subject.failure
        return cls(
            failure.signature, failure.cause.ran_out_of_memory, frozenset(moved), frozenset(subject.steps)
        )

    def matches(self, other: "Mechanism", *, is_culprits: bool = False) -> bool:
        """`is_culprits`: this is what one blamed commit did, so it must explain whatever moved in `other`."""
        if self.is_memory and other.is_memory and (self.moved or is_culprits) and other.moved:
            return bool(self.moved & other.moved)
        if says_nothing(self.signature) and not self.steps & other.steps:
            return False
        return self.signature == other.signature

"""Whether two failures, perhaps with different errors, look like the work of one change."""

from dataclasses import dataclass
from typing import Self

from memsheriff.triage.judge import Subject
from memsheriff_probes.comparison import pair_of
from memsheriff_probes.facts import LogFacts

_TAKERS = frozenset(
    {"weights", "non_torch", "peak_activation", "cudagraph_memory", "cudagraph_memory_estimate"}
)


@dataclass(frozen=True)
class Mechanism:
    signature: str
    is_memory: bool
    # The most telling kind of thing that moved: settings, or else what takes memory, or else any reading.
    moved: frozenset[str]

    @classmethod
    def of(cls, subject: Subject, green: LogFacts) -> Self:
        pair = pair_of(subject.failure, green, subject.log.facts)
        settings = {setting.name for setting in pair.settings} if pair else set()
        metrics = {change.metric for change in pair.changes if change.is_clear} if pair else set()
        moved = settings or metrics & _TAKERS or metrics - {"device_free"}
        return cls(subject.failure.signature, subject.failure.cause.ran_out_of_memory, frozenset(moved))

    def matches(self, other: "Mechanism") -> bool:
        if self.is_memory and other.is_memory and (self.moved or other.moved):
            return bool(self.moved & other.moved)
        return self.signature == other.signature

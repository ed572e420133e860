"""Follows one reading from log to log."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

from memsheriff_probes.comparison import Change
from memsheriff_probes.facts import LogFacts, Reading

# These say what the card held or refused at one moment, and so vary with whatever else was on it.
_INCIDENTAL = frozenset({"device_free", "oom_requested", "reserved_unallocated"})


@dataclass(frozen=True)
class Series:
    """What makes two readings of one job comparable."""

    metric: str
    test: str | None
    model: str | None
    engine: int | None
    rank: int
    is_size: bool
    repeat: int = 0  # which one, if a run prints the metric several times

    @classmethod
    def of(cls, reading: Reading) -> Self:
        return cls(
            reading.metric, reading.test, reading.model, reading.engine, reading.rank or 0, reading.is_size
        )

    @classmethod
    def of_change(cls, change: Change) -> Self:
        return replace(cls.of(change.after), repeat=change.repeat)

    def reading_in(self, facts: LogFacts) -> Reading | None:
        first = replace(self, repeat=0)
        own = (r for r in facts.readings if r.metric == self.metric and Series.of(r) == first)
        return next(islice(own, self.repeat, None), None)


def is_incidental(metric: str) -> bool:
    return metric in _INCIDENTAL


def clearest(changes: Iterable[Change]) -> Change | None:
    clear = (change for change in changes if change.is_clear and change.metric not in _INCIDENTAL)
    return max(clear, key=lambda change: change.share, default=None)

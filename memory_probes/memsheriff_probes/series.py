"""Follows one reading from log to log."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from statistics import median
from typing import Self

from memsheriff_probes.comparison import Change
from memsheriff_probes.facts import LogFacts, Reading
from memsheriff_probes.harm import worse_when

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


def harm_along(series: Series, runs: Sequence[Sequence[LogFacts]]) -> int:
    """1 if the reading is worse on the last commit than on the first, -1 if it is better, and else 0."""
    values = _values(series, runs)
    change = median(values[-1]) - median(values[0]) if values else 0
    return ((change > 0) - (change < 0)) * worse_when(series.metric, series.is_size)


def series_to_follow(candidates: Iterable[Series], runs: Sequence[Sequence[LogFacts]]) -> Series | None:
    """One that got worse before any other, then the steadiest, then the one that moved most.

    `runs` holds the logs of each commit, oldest commit first.
    """
    ranks = {}
    for series in candidates:
        by_commit = _values(series, runs)
        values = [value for own in by_commit for value in own]
        if travelled := sum(abs(after - before) for before, after in pairwise(values)):
            first, last = median(by_commit[0]), median(by_commit[-1])
            steadiness = round(abs(last - first) / travelled, 1)  # 1 if it only ever moves one way
            share = abs(last - first) / (max(abs(first), abs(last)) or 1)
            ranks[series] = harm_along(series, runs), steadiness, share
    return max(ranks, key=ranks.__getitem__, default=None)


def _values(series: Series, runs: Sequence[Sequence[LogFacts]]) -> list[list[float]]:
    by_commit = ([r.value for facts in own if (r := series.reading_in(facts))] for own in runs)
    return [values for values in by_commit if values]

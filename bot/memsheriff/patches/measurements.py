"""Runs with some of the culprit's hunks undone, and how each is judged."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST
from memsheriff.patches.hunks import Hunks
from memsheriff.patches.subsets import MOST_MEASUREMENTS, Answer, Measure, Subset, next_measurement
from memsheriff_bisect import Outcome
from memsheriff_probes.comparison import Change, compare
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.series import Series, clearest

_ROOM = re.compile("available|free|headroom|kv_cache_tokens|_blocks")  # of all else, less is better
ENOUGH = 0.9  # of what undoing every hunk gives back


@dataclass(frozen=True)
class Run:
    """Of a probe or a test, on a scratch commit."""

    status: int
    facts: LogFacts

    @property
    def cannot_test(self) -> bool:
        return self.status == CANNOT_TEST

    @property
    def failures(self) -> frozenset[str]:
        return frozenset(failure.signature for failure in self.facts.failures)


@dataclass(frozen=True)
class Baseline:
    """Judges a run by the two ends: the commit as it is, and with every hunk undone."""

    as_is: Run
    undone: Run
    change: Change | None  # from `undone` to `as_is`

    @classmethod
    def of(cls, as_is: Run, undone: Run, metric: str | None = None) -> Self:
        if undone.status:  # the readings of a run that broke are no goal
            return cls(as_is, undone, None)
        matched = [change for pair in compare(undone.facts, as_is.facts).pairs for change in pair.matched]
        if metric and all(change.metric != metric for change in matched) and not as_is.status:
            known = ", ".join(sorted({change.metric for change in matched})) or "none"
            raise BadInputError(
                f"the metric {metric} is not in the command's output at both ends; those that are: {known}"
            )
        losses = [change for change in matched if change.is_clear and _is_a_loss(change)]
        if metric:
            asked = (change for change in losses if change.metric == metric)
            return cls(as_is, undone, max(asked, key=lambda change: change.share, default=None))
        # A setting can come back without the memory, so a size is the better witness.
        return cls(as_is, undone, clearest(c for c in losses if c.after.is_size) or clearest(losses))

    def value(self, run: Run) -> float | None:
        reading = self.change and Series.of_change(self.change).reading_in(run.facts)
        return reading.value if reading else None

    def judge(self, run: Run) -> Outcome:
        """A run that breaks in a new way proves nothing, however little memory it had taken by then."""
        if run.cannot_test:
            return Outcome.CANNOT_TEST
        if run.status:
            is_same = run.status == self.as_is.status and run.failures <= self.as_is.failures
            is_named = bool(run.failures or not self.as_is.failures)
            return Outcome.BAD if is_same and is_named else Outcome.CANNOT_TEST
        if not self.change:
            return Outcome.GOOD if self.as_is.status else Outcome.BAD
        if (value := self.value(run)) is None:
            return Outcome.CANNOT_TEST
        return (
            Outcome.GOOD if (self.change.after.value - value) / self.change.delta >= ENOUGH else Outcome.BAD
        )


def _is_a_loss(change: Change) -> bool:
    return change.delta < 0 if _ROOM.search(change.metric) else change.delta > 0


@dataclass(frozen=True)
class Measured:
    baseline: Baseline
    runs: Mapping[Subset, Run]  # by the keys of the hunks that were undone
    most: int = MOST_MEASUREMENTS


def next_subset(hunks: Hunks, measured: Measured) -> Measure | Answer:
    results = {subset: measured.baseline.judge(run) for subset, run in measured.runs.items()}
    return next_measurement({hunk.key: hunk.weight for hunk in hunks.reversible}, results, measured.most)


def measure(hunks: Hunks, run: Callable[[Subset], Run], most: int, metric: str | None = None) -> Measured:
    """Runs the two ends, and then each subset that the search asks for."""
    everything = frozenset(hunk.key for hunk in hunks.reversible)
    as_is, runs = run(frozenset()), {everything: run(everything)}
    measured = Measured(Baseline.of(as_is, runs[everything], metric), runs, most)
    while isinstance(wanted := next_subset(hunks, measured), Measure):
        runs[wanted.subset] = run(wanted.subset)
    return measured

"""A run of a probe or a test on changed code, and how it is judged."""

import re
from dataclasses import dataclass, field
from typing import Self

from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST
from memsheriff_bisect import Outcome
from memsheriff_probes.comparison import Change, compare
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.probes import result as probes
from memsheriff_probes.series import Series, clearest

_ROOM = re.compile("available|free|headroom|kv_cache_tokens|_blocks")  # of all else, less is better
ENOUGH = 0.9  # of what undoing every hunk gives back
# A probe's own exit status is 0 when memory runs out, and 125 when the code raises.
_STATUS_OF = {probes.Outcome.PASSED: 0, probes.Outcome.CANNOT_TEST: CANNOT_TEST}


@dataclass(frozen=True)
class Run:
    status: int = CANNOT_TEST
    facts: LogFacts = field(default_factory=LogFacts)
    probe: probes.ProbeResult | None = None

    @classmethod
    def of_probe(cls, result: probes.ProbeResult, facts: LogFacts) -> Self:
        return cls(_STATUS_OF.get(result.measurement.outcome, 1), facts, result)

    @property
    def cannot_test(self) -> bool:
        return self.status == CANNOT_TEST

    @property
    def fails(self) -> bool:
        return bool(self.status) and not self.cannot_test

    @property
    def failures(self) -> frozenset[str]:
        if self.probe:
            return frozenset(filter(None, [self.probe.measurement.failure]))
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

    def share_back(self, run: Run) -> float | None:
        """Of the reading's loss."""
        reading = self.change and Series.of_change(self.change).reading_in(run.facts)
        return (
            (self.change.after.value - reading.value) / self.change.delta if self.change and reading else None
        )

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
        if (share := self.share_back(run)) is None:
            return Outcome.CANNOT_TEST
        return Outcome.GOOD if share >= ENOUGH else Outcome.BAD


def _is_a_loss(change: Change) -> bool:
    return change.delta < 0 if _ROOM.search(change.metric) else change.delta > 0

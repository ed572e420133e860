"""What the runs of a local command say: which reading to follow, and each run as an observation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST, LocalRun
from memsheriff_bisect import Observation, Outcome
from memsheriff_probes.comparison import Change, compare
from memsheriff_probes.series import Series, is_incidental


@dataclass(frozen=True)
class LocalEvidence:
    red: LocalRun  # the bad end's failure, or its first run if it has not failed
    step: Change | None  # the reading at both ends
    by_reading_alone: bool

    @classmethod
    def of(cls, runs: Sequence[LocalRun], order: Mapping[str, int], metric: str | None) -> Self:
        """The first run is of the bad end, and the second of the good end. Either may be run again."""
        at_bad_end = [run for run in reversed(runs) if run.commit == runs[0].commit]
        red = next((run for run in at_bad_end if run.status not in (0, CANNOT_TEST)), runs[0])
        green = next((run for run in runs if run.commit == runs[1].commit and not run.status), runs[1])
        matched = [change for pair in compare(green.facts, red.facts).pairs for change in pair.matched]
        if metric:
            asked = [change for change in matched if change.metric == metric]
            if not asked and not (red.status and any(r.metric == metric for r in green.facts.readings)):
                known = ", ".join(sorted({change.metric for change in matched})) or "none"
                raise BadInputError(
                    f"the metric {metric} is not in the output of both ends; those that are: {known}"
                )
            return cls(red, max(asked, key=lambda change: change.share, default=None), bool(asked))
        moved = [change for change in matched if change.delta and not is_incidental(change.metric)]
        ordered = sorted(runs, key=lambda run: order[run.commit])
        step = max(moved, key=lambda change: (_steadiness(change, ordered), change.share), default=None)
        return cls(red, step, by_reading_alone=bool(step) and not red.status)

    @property
    def series(self) -> Series | None:
        return Series.of_change(self.step) if self.step else None

    def observe(self, run: LocalRun) -> Observation:
        reading = self.series.reading_in(run.facts) if self.series else None
        value = reading.value if reading else None
        if run.status == CANNOT_TEST or (run.status and not self._fails_alike(run, value)):
            return Observation(run.commit, Outcome.CANNOT_TEST)
        if self.by_reading_alone:
            return Observation(run.commit, Outcome.CANNOT_TEST if value is None else None, value)
        return Observation(run.commit, Outcome.BAD if run.status else Outcome.GOOD, value)

    def _fails_alike(self, run: LocalRun, value: float | None) -> bool:
        if self.red.status:
            ours, theirs = ({failure.signature for failure in r.facts.failures} for r in (run, self.red))
            return bool(ours & theirs) or (not (ours or theirs) and run.status == self.red.status)
        # The bad end may only have scraped through, and then its reading is all that can be recognised.
        step = self.step
        return bool(
            step and value is not None and abs(value - step.after.value) < abs(value - step.before.value)
        )


def _steadiness(change: Change, ordered: Sequence[LocalRun]) -> float:
    """1 for a reading that only ever moves one way along the commits, and near 0 for noise."""
    series = Series.of_change(change)
    values = [reading.value for run in ordered if (reading := series.reading_in(run.facts))]
    travelled = sum(abs(after - before) for before, after in pairwise(values))
    return round(abs(change.delta) / travelled, 1) if travelled else 0

"""The runs that bear on one suspect, and what a proof may still lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import NamedTuple

from memsheriff_bisect.evidence import Evidence, Placed
from memsheriff_bisect.question import Outcome, Question


class Gap(NamedTuple):
    reason: str
    commits: Sequence[str]  # a run of any of these might close it, best first
    is_of_failure: bool = False


@dataclass(frozen=True)
class Case:
    """The case against one commit: the runs on the level that it ends, and on the one that it begins."""

    question: Question
    evidence: Evidence
    position: int
    start: int
    stop: int
    by_reading: bool

    @cached_property
    def runs(self) -> list[Placed]:
        return [
            run
            for run in self.evidence.placed
            if self.start <= run.position < self.stop
            and (run.observation.value if self.by_reading else run.observation.outcome) is not None
        ]

    @cached_property
    def commits(self) -> tuple[str, ...]:
        return (self.question.good, *self.question.range)

    def is_after(self, run: Placed) -> bool:
        return run.position >= self.position

    def commit(self, *, after: bool) -> str:
        """The culprit, or its parent."""
        return self.commits[self.position - (not after)]

    def stand_ins(self, *, after: bool) -> Sequence[str]:
        """That commit, and then the others on its level, nearest first."""
        if after:
            return self.commits[self.position : self.stop]
        earlier = () if self.start else self.question.earlier
        return (*earlier, *self.commits[self.start : self.position])[::-1]

    def agrees(self, run: Placed) -> bool:
        return self.by_reading or run.observation.outcome is (
            Outcome.BAD if self.is_after(run) else Outcome.GOOD
        )

    def first_seen(self, *, after: bool) -> int | None:
        """The index of the first run in which that commit was what the blame says."""
        commit = self.commit(after=after)
        own = (n for n, run in enumerate(self.runs) if run.observation.commit == commit and self.agrees(run))
        return next(own, None)

    @cached_property
    def picking(self) -> int:
        """How many runs it took to see both commits. They chose this pair, and so cannot also prove it."""
        return 1 + max(self.first_seen(after=after) or 0 for after in (False, True))

    def speaks_for_the_pair(self, run: Placed) -> bool:
        """A neighbour's run counts only for a commit that cannot be run again."""
        commit = self.commit(after=self.is_after(run))
        return run.observation.fresh and (run.observation.commit == commit or not self.can_run(commit))

    def can_run(self, commit: str) -> bool:
        is_offered = commit in self.question.runnable and commit not in self.evidence.untestable
        return is_offered or commit in self.question.running

    @cached_property
    def proving(self) -> list[Placed]:
        return [run for run in self.runs[self.picking :] if self.speaks_for_the_pair(run)]

    def values(self, *, after: bool) -> list[float]:
        return [run.observation.value or 0 for run in self.runs if self.is_after(run) is after]

    @cached_property
    def shift(self) -> float:
        return median(self.values(after=True)) - median(self.values(after=False))

    @cached_property
    def errors(self) -> list[float]:
        """How far each reading lies from its level."""
        sides = ((side, median(side)) for side in (self.values(after=False), self.values(after=True)))
        return [abs(value - level) for side, level in sides for value in side]

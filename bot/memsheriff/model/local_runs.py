"""Runs of a command on this machine, as `memsheriff bisect` makes them."""

from dataclasses import dataclass

from memsheriff_bisect import Decision, Observation
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.series import Series

CANNOT_TEST = 125


@dataclass(frozen=True)
class LocalRun:
    commit: str
    status: int
    facts: LogFacts
    problem: str | None = None  # why the command did not start, or did not end
    last_line: str = ""

    @property
    def complaint(self) -> str:
        """What a failed run said, also where the reader knows no error in it."""
        known = next((failure.text for failure in self.facts.failures), None)
        return known or self.last_line or f"exit status {self.status}"


@dataclass(frozen=True)
class Bisection:
    decision: Decision
    series: Series | None
    runs: tuple[LocalRun, ...]
    observations: tuple[Observation, ...]  # one for each run

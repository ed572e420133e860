"""Runs of a command on this machine, as `bisect` and `check` make them."""

from dataclasses import dataclass
from functools import cached_property

from memsheriff_bisect import Decision, Observation
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.probes.result import ProbeResult
from memsheriff_probes.series import Series
from memsheriff_probes.symptoms import Output, Symptom

CANNOT_TEST = 125


@dataclass(frozen=True)
class LocalRun:
    commit: str
    status: int
    facts: LogFacts
    problem: str | None = None  # why the command did not start, or did not end
    last_lines: tuple[str, ...] = ()
    results: tuple[ProbeResult, ...] = ()  # of the probes that it ran

    @cached_property
    def output(self) -> Output:
        return Output(self.status, self.facts, self.last_lines)

    @property
    def has_failed(self) -> bool:
        return self.status not in (0, CANNOT_TEST)

    @property
    def complaint(self) -> str:
        """What a failed run said, also where the reader knows no error in it."""
        return self.output.symptoms[0].text


@dataclass(frozen=True)
class Bisection:
    decision: Decision
    symptom: Symptom | None  # the failure that was followed
    series: Series | None  # and the reading
    runs: tuple[LocalRun, ...]
    observations: tuple[Observation, ...]  # one for each run

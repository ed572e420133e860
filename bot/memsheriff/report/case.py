"""All that a report says, as it is stored. It needs neither git nor the network."""

from dataclasses import dataclass
from functools import cached_property

from memsheriff.model.blame import Blame
from memsheriff.model.ci import Build, Job
from memsheriff.model.hardware import hardware_of
from memsheriff.model.investigation import Investigation, TriagedFailure
from memsheriff.model.observations import JobObservation, Log
from memsheriff.model.runs import Run, RunState
from memsheriff.model.series import Shift, primary_among
from memsheriff.model.subject import Subject
from memsheriff.text.document import Code, Link
from memsheriff_probes.comparison import Comparison, compare
from memsheriff_probes.facts import LogFacts


@dataclass(frozen=True)
class JobLog:
    job: Job
    build: Build | None
    log: Log

    @property
    def facts(self) -> LogFacts:
        return self.log.facts

    @property
    def hardware(self) -> str | None:
        return hardware_of(self.job, self.facts)

    @property
    def link(self) -> Link:
        return Link(Code(self.job.name), self.job.url)


@dataclass(frozen=True)
class Red:
    """One failing job at its first failure, beside its baseline."""

    source: JobLog
    subjects: tuple[Subject, ...]
    baseline: JobLog | None
    mirrors: tuple[JobLog, ...]  # the same tests, passing on other hardware
    again_in: tuple[Job, ...]  # later runs that failed in the same way

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.baseline.facts if self.baseline else LogFacts(), self.source.facts)


@dataclass(frozen=True)
class Case:
    investigation: Investigation
    failures: tuple[tuple[TriagedFailure, Job], ...]
    reds: tuple[Red, ...]  # the bisected one first
    observations: tuple[JobObservation, ...]
    runs: tuple[Run, ...]
    run_jobs: tuple[Job, ...]
    last_good: JobLog | None
    first_bad: JobLog | None
    blame: Blame | None = None
    after: tuple[JobLog, ...] = ()  # the failing jobs, as they ran on the proposal
    probe_runs: tuple[Run, ...] = ()  # on its commits, whichever investigation asked for them
    shifts: tuple[Shift, ...] = ()  # the series that moved in its range

    @property
    def primary_shift(self) -> Shift | None:
        return primary_among(self.shifts, self.failures[0][0])

    @property
    def reruns(self) -> int:
        return sum(run.counts for run in self.runs)

    @property
    def probes(self) -> int:
        return sum(run.state is not RunState.REFUSED for run in self.probe_runs)

    def probe_run(self, commit: str | None) -> Run | None:
        return next((run for run in reversed(self.probe_runs) if run.commit == commit and run.result), None)

    @property
    def gpu_minutes(self) -> float:
        """Of the jobs that have ended, for each of their cards."""
        return sum(run.minutes for run in self.runs if not run.is_open)

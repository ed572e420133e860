"""All that a report says, as it is stored. It needs neither git nor the network."""

from dataclasses import dataclass
from functools import cached_property

from memsheriff.ci import Build, Job
from memsheriff.ingest.hardware import hardware_of
from memsheriff.investigation import Investigation, Log, Member, Run, RunState, Sighting
from memsheriff.store.follow_ups import FollowUp
from memsheriff.store.series import Move, lead_among
from memsheriff.triage.judge import Subject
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
    members: tuple[tuple[Member, Job], ...]
    reds: tuple[Red, ...]  # the bisected one first
    sightings: tuple[Sighting, ...]
    runs: tuple[Run, ...]
    run_jobs: tuple[Job, ...]
    last_good: JobLog | None
    first_bad: JobLog | None
    follow_up: FollowUp | None = None
    after: tuple[JobLog, ...] = ()  # the failing jobs, as they ran on the proposal
    probe_runs: tuple[Run, ...] = ()  # on its commits, whichever investigation asked for them
    moves: tuple[Move, ...] = ()  # the series that moved in its range

    @property
    def lead_move(self) -> Move | None:
        return lead_among(self.moves, self.members[0][0])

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

"""Loads all that a report says from the store. It needs neither git nor the network."""

from dataclasses import dataclass
from functools import cached_property

from memsheriff.ci import Build, Job
from memsheriff.investigation import Investigation, Log, Member, Run, RunState, Sighting
from memsheriff.store.builds import Builds
from memsheriff.store.database import Database
from memsheriff.store.follow_ups import FollowUp, FollowUps
from memsheriff.store.investigations import Investigations
from memsheriff.store.logs import Logs
from memsheriff.store.series import Move, SeriesStore, lead_among
from memsheriff.triage.judge import Subject, hardware_of, same_hardware, subject_of
from memsheriff.triage.mirrors import mirrors_of
from memsheriff_probes.comparison import Comparison, compare
from memsheriff_probes.facts import LogFacts, Result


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
        """Of the jobs that have ended. A job on several cards counts once."""
        return sum(run.minutes for run in self.runs if not run.is_open)


def load_case(database: Database, investigation: Investigation) -> Case:
    builds, logs, store = Builds(database, investigation.project), Logs(database), Investigations(database)

    def load(job_id: str) -> JobLog:
        job = builds.job(job_id)
        return JobLog(job, builds.build(job.build), logs.load(job_id) or Log(LogFacts()))

    def red(first: list[Member], again: list[Member]) -> Red:
        source = load(first[0].job)
        subjects = tuple(subject_of(member, source.job, source.log) for member in first)
        candidates = (load(job.id) for job in mirrors_of(source.job, builds.jobs_of_build(source.job.build)))
        return Red(
            source,
            subjects,
            load(first[0].baseline) if first[0].baseline else None,
            tuple(mirror for mirror in candidates if _passes_elsewhere(source, subjects, mirror)),
            tuple(map(builds.job, dict.fromkeys(member.job for member in again))),
        )

    validation = investigation.proposal.validation if investigation.proposal else None
    runs, members = store.runs(investigation.id), store.members(investigation.id)
    return Case(
        investigation,
        tuple((member, builds.job(member.job)) for member in members),
        tuple(red(*group) for group in _by_job(members)),
        tuple(store.sightings(investigation.id)),
        tuple(runs),
        tuple({job.id: job for run in runs for job in builds.jobs_of_run(run)}.values()),
        load(investigation.last_good) if investigation.last_good else None,
        load(investigation.first_bad) if investigation.first_bad else None,
        follow_up=_follow_up(database, investigation),
        after=tuple(map(load, validation.jobs)) if validation else (),
        moves=tuple(SeriesStore(database).moves_of(investigation.id)) if investigation.triage.is_move else (),
        probe_runs=_probe_runs(store, investigation),
    )


def _probe_runs(store: Investigations, investigation: Investigation) -> tuple[Run, ...]:
    probing, commits = investigation.probing, {commit.sha for commit in investigation.commits}
    shared = store.runs_of_steps(investigation.project, [probing.step]) if probing else []
    return tuple(run for run in shared if run.commit in commits)


def _follow_up(database: Database, investigation: Investigation) -> FollowUp | None:
    proposal = investigation.proposal
    return FollowUps(database, investigation.project).get(proposal.culprit) if proposal else None


def _by_job(members: list[Member]) -> list[tuple[list[Member], list[Member]]]:
    """For each job, the failures first seen in it, and their repeats in other jobs."""
    first_seen: dict[tuple[str, str | None], str] = {}
    groups: dict[str, tuple[list[Member], list[Member]]] = {}
    for member in members:
        job = first_seen.setdefault((member.steps[-1], member.test), member.job)
        groups.setdefault(job, ([], []))[job != member.job].append(member)
    return list(groups.values())


def _passes_elsewhere(source: JobLog, subjects: tuple[Subject, ...], mirror: JobLog) -> bool:
    if (
        mirror.hardware
        and source.hardware
        and same_hardware(source.job, source.facts, mirror.job, mirror.facts)
    ):
        return False
    tests = (subject.failure.test for subject in subjects)
    return all(test is None or mirror.facts.result_of(test) is Result.PASSED for test in tests)

"""Loads many cases in a fixed number of queries, however many failures and runs each has."""

from collections.abc import Sequence
from enum import Enum, auto

from memsheriff.model.ci import Job
from memsheriff.model.hardware import same_hardware
from memsheriff.model.investigation import Investigation, TriagedFailure
from memsheriff.model.mirrors import mirrors_of
from memsheriff.model.observations import Log
from memsheriff.model.subject import Subject, subject_of
from memsheriff.report.case import Case, JobLog, Red
from memsheriff.store import bulk
from memsheriff.store.database import Database
from memsheriff.store.logs import logs_of
from memsheriff_probes.facts import LogFacts, Result


class Depth(Enum):
    """How much is read. A job's log holds up to thousands of readings, and a list needs none of them."""

    HEADLINE = auto()  # enough for `headline` and `summarise`
    EXPLANATION = auto()  # also the failing tests' readings, on the culprit and its parent
    WHOLE = auto()


def load_case(database: Database, investigation: Investigation) -> Case:
    return load_cases(database, [investigation], Depth.WHOLE)[0]


def load_cases(database: Database, investigations: Sequence[Investigation], depth: Depth) -> list[Case]:
    shelf = _Shelf(database, investigations, depth)
    return [shelf.case(investigation) for investigation in investigations]


class _Shelf:
    def __init__(self, database: Database, investigations: Sequence[Investigation], depth: Depth) -> None:
        ids, is_whole = [one.id for one in investigations], depth is Depth.WHOLE
        self._failures = bulk.failures_of_each(database, ids)
        self._runs = bulk.runs_of(database, investigations, with_results=is_whole)
        self._blames = bulk.blames_of(database, {i.proposal.culprit for i in investigations if i.proposal})
        self._shifts = bulk.shifts_of(database, [one.id for one in investigations if one.triage.is_shift])
        self._observations = bulk.observations_of(database, ids if is_whole else [])
        asked = [(p, run) for p, runs in self._runs.items() for run in runs if run.investigation in ids]
        self._near_runs = bulk.jobs_near(database, asked if is_whole else [])

        everyone = [(one.project, triaged) for one in investigations for triaged in self._failures[one.id]]
        firsts = [(i.project, first[0]) for i in investigations for first, _ in _by_job(self._failures[i.id])]
        shown = {job: project for project, first in firsts for job in (first.job, first.baseline) if job}
        shown |= {job: one.project for one in investigations for job in (*_ends(one), *_after(one))}
        self._jobs = bulk.jobs_named(database, {*shown, *(triaged.job for _, triaged in everyone)})
        reds = [(project, self._jobs[first.job]) for project, first in firsts]
        beside = bulk.jobs_in(database, {(project, job.build) for project, job in reds if is_whole})
        self._mirrors = {job.id: mirrors_of(job, beside[project, job.build]) for project, job in reds}
        self._builds = bulk.builds_named(
            database, {(p, self._jobs[job].build) for job, p in shown.items() if job in self._jobs}
        )

        if is_whole:
            mirrors = (job.id for found in self._mirrors.values() for job in found)
            self._logs = logs_of(database, {*shown, *mirrors})
        elif depth is Depth.EXPLANATION:
            primaries = [failures[0] for one in investigations if (failures := self._failures[one.id])]
            ends = (job for one in investigations for job in _ends(one))
            wanted = {*ends, *(primary.job for primary in primaries)}
            self._logs = logs_of(database, wanted, {primary.test for primary in primaries if primary.test})
        else:
            self._logs = {}

    def case(self, investigation: Investigation) -> Case:
        project, failures = investigation.project, self._failures[investigation.id]
        proposal, probing = investigation.proposal, investigation.probing
        runs = [run for run in self._runs[project] if run.investigation == investigation.id]
        owned = (job for run in runs for job in self._near_runs[project, run.build or 0] if run.owns(job))
        commits = {commit.sha for commit in investigation.commits}

        def load(job: str) -> JobLog:
            return self._job_log(project, self._jobs[job])

        return Case(
            investigation,
            tuple((triaged, self._jobs[triaged.job]) for triaged in failures),
            tuple(self._red(project, *group) for group in _by_job(failures)),
            tuple(self._observations[investigation.id]),
            tuple(runs),
            tuple({job.id: job for job in owned}.values()),
            load(investigation.last_good) if investigation.last_good else None,
            load(investigation.first_bad) if investigation.first_bad else None,
            blame=self._blames.get((project, proposal.culprit)) if proposal else None,
            shifts=tuple(self._shifts[investigation.id]),
            after=tuple(load(job) for job in _after(investigation) if job in self._jobs),  # unless pruned
            probe_runs=tuple(
                run
                for run in self._runs[project]
                if probing and run.step == probing.step and run.commit in commits
            ),
        )

    def _red(self, project: str, first: list[TriagedFailure], again: list[TriagedFailure]) -> Red:
        source, baseline = self._job_log(project, self._jobs[first[0].job]), first[0].baseline
        subjects = tuple(subject_of(triaged, source.job, source.log) for triaged in first)
        mirrors = (self._job_log(project, job) for job in self._mirrors[source.job.id])
        return Red(
            source,
            subjects,
            self._job_log(project, self._jobs[baseline]) if baseline else None,
            tuple(mirror for mirror in mirrors if _passes_elsewhere(source, subjects, mirror)),
            tuple(self._jobs[job] for job in dict.fromkeys(triaged.job for triaged in again)),
        )

    def _job_log(self, project: str, job: Job) -> JobLog:
        return JobLog(job, self._builds.get((project, job.build)), self._logs.get(job.id) or Log(LogFacts()))


def _ends(investigation: Investigation) -> list[str]:
    return [job for job in (investigation.last_good, investigation.first_bad) if job]


def _after(investigation: Investigation) -> tuple[str, ...]:
    validation = investigation.proposal.validation if investigation.proposal else None
    return validation.jobs if validation else ()


def _by_job(failures: list[TriagedFailure]) -> list[tuple[list[TriagedFailure], list[TriagedFailure]]]:
    """For each job, the failures first seen in it, and their repeats in other jobs."""
    first_seen: dict[tuple[str, str | None], str] = {}
    groups: dict[str, tuple[list[TriagedFailure], list[TriagedFailure]]] = {}
    for triaged in failures:
        job = first_seen.setdefault((triaged.steps[-1], triaged.test), triaged.job)
        groups.setdefault(job, ([], []))[job != triaged.job].append(triaged)
    return list(groups.values())


def _passes_elsewhere(source: JobLog, subjects: tuple[Subject, ...], mirror: JobLog) -> bool:
    are_known = mirror.hardware and source.hardware
    if are_known and same_hardware(source.job, source.facts, mirror.job, mirror.facts):
        return False
    tests = (subject.failure.test for subject in subjects)
    return all(test is None or mirror.facts.result_of(test) is Result.PASSED for test in tests)

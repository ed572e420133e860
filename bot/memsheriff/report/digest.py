"""A build's failures, sorted into what is new, known, flaky or infrastructure. For messages and pages."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from textwrap import shorten

from memsheriff.model.ci import Build, Job
from memsheriff.model.investigation import Triage, TriagedFailure
from memsheriff.model.lifecycle import Phase, Resolution
from memsheriff.model.standing import Group, Standing
from memsheriff.report.case import Case
from memsheriff.report.cases import Depth, load_cases
from memsheriff.report.next_step import awaited_fix, next_step
from memsheriff.report.notes import phase_name
from memsheriff.report.verdict import culprit_names
from memsheriff.store import listings, red_builds, standings
from memsheriff.store.builds import ALL_JOBS, FAILED_JOBS, Builds
from memsheriff.store.database import Database
from memsheriff.text.document import Code, Text, joined, phrase, with_code
from memsheriff.text.figures import CAUSES, count, name_of_test

_LONGEST_ERROR = 100


class Novelty(StrEnum):
    """Most pressing first."""

    NEW = "new"
    KNOWN = "known"
    FLAKY = "flaky"
    INFRASTRUCTURE = "infrastructure"


@dataclass(frozen=True)
class Cluster:
    """The build's failures that one investigation explains."""

    case: Case
    novelty: Novelty
    is_memory: bool
    jobs: tuple[Job, ...]
    what: Text  # went wrong in the first of them
    progress: Text
    next_step: Text | None  # if it needs a person

    @property
    def section(self) -> str:
        is_real = self.novelty in (Novelty.NEW, Novelty.KNOWN)
        return "Memory" if self.is_memory and is_real else self.novelty.capitalize()


@dataclass(frozen=True)
class Digest:
    project: str
    build: Build
    clusters: tuple[Cluster, ...]  # in the order in which they are shown
    unsorted: tuple[Job, ...]  # failed, and not triaged
    is_complete: bool

    @property
    def name(self) -> str:
        return f"{'Nightly' if self.build.is_scheduled else 'Build'} {self.build.number}"

    @property
    def sections(self) -> dict[str, list[Cluster]]:
        found: dict[str, list[Cluster]] = {}
        for cluster in self.clusters:
            found.setdefault(cluster.section, []).append(cluster)
        return found

    @property
    def tally(self) -> dict[Novelty, int]:
        """Of jobs. One that fails in several ways counts as the most pressing."""
        order = list(Novelty)
        ranked = sorted(self.clusters, key=lambda cluster: order.index(cluster.novelty), reverse=True)
        found = Counter({place_of(job): one.novelty for one in ranked for job in one.jobs}.values())
        return {novelty: found[novelty] for novelty in Novelty}

    @property
    def headline(self) -> str:
        parts = {novelty.value: n for novelty, n in self.tally.items()} | {"not sorted": len(self.unsorted)}
        if not (total := sum(parts.values())):
            return "No failed job is known"
        return f"{count(total, 'job')} failed: {', '.join(f'{n} {word}' for word, n in parts.items() if n)}"


def digest_of(database: Database, project: str, build: Build) -> Digest:
    builds = Builds(database, project)
    # Read in this order, a failure that is triaged meanwhile is in one list or the other.
    fetched, untriaged = builds.fetched(build.number), builds.untriaged(build.number)
    numbers = red_builds.investigations_of(database, project, build.number)
    cases = load_cases(database, listings.numbered(database, numbers), Depth.HEADLINE)
    failed, standing = builds.hard_failures(build.number), standings.numbered(database, numbers)
    texts = red_builds.error_texts(database, failed)
    clusters = [_cluster(case, build, texts, standing[case.investigation.id]) for case in cases]
    explained = {place_of(job) for cluster in clusters for job in cluster.jobs}
    unsorted = _each_once(job for job in untriaged if place_of(job) not in explained)
    has_its_jobs = bool(fetched & {ALL_JOBS, FAILED_JOBS})  # a build is stored a moment before they are
    is_complete = build.is_over and has_its_jobs and not untriaged
    return Digest(project, build, tuple(sorted(clusters, key=_rank)), unsorted, is_complete)


def place_of(job: Job) -> tuple[str, int | None]:
    """What all attempts at one job of a build share."""
    return job.step, job.shard


def _each_once(attempts: Iterable[Job]) -> tuple[Job, ...]:
    return tuple({place_of(job): job for job in attempts}.values())


def _rank(cluster: Cluster) -> tuple[object, ...]:
    novelty = list(Novelty).index(cluster.novelty)
    return (
        cluster.section != "Memory",
        novelty,
        not cluster.is_memory,
        -len(cluster.jobs),
        cluster.jobs[0].name,
    )


def _cluster(case: Case, build: Build, texts: Mapping[tuple[str, str], str], standing: Standing) -> Cluster:
    own = [(failure, job) for failure, job in case.failures if job.build == build.number]
    first = min((failure for failure, _ in own), key=lambda failure: not failure.cause.ran_out_of_memory)
    is_memory = first.cause.ran_out_of_memory or first.triage is Triage.LEFTOVER_MEMORY
    victim, text = name_of_test(first.test, "The job"), texts.get((first.job, first.signature))
    what: Text = (victim, f" {CAUSES[first.cause]}.")
    if text and not is_memory:
        error = Code(shorten(text, _LONGEST_ERROR, placeholder="…").removesuffix("."))
        what = ((victim, ": ") if first.test else "", error, ".")
    jobs = _each_once(job for _, job in own)
    is_waiting = Group.WAITING in standing.groups
    progress = joined(_progress(case, is_waiting=is_waiting), " ")
    ask = next_step(case) if is_waiting else None
    return Cluster(case, _novelty(case, first, build), is_memory, jobs, what, progress, ask)


def _novelty(case: Case, failure: TriagedFailure, build: Build) -> Novelty:
    investigation = case.investigation
    if failure.triage is Triage.INFRASTRUCTURE:
        return Novelty.INFRASTRUCTURE
    if failure.triage is Triage.FLAKE or investigation.state.resolution is Resolution.FLAKE:
        return Novelty.FLAKY
    was_seen = any(job.build < build.number for _, job in case.failures)
    is_old = failure.triage in (Triage.ALREADY_FAILING, Triage.ALREADY_FIXED)
    return Novelty.KNOWN if was_seen or is_old else Novelty.NEW


def _progress(case: Case, *, is_waiting: bool) -> Iterator[Text]:
    """For one that waits for a person, its next step says the rest."""
    investigation = case.investigation
    state = investigation.state
    if investigation.confirmed and not (state.resolution and state.resolution.clears_the_commit):
        yield phrase("Culprit: {}.", culprit_names(investigation))
    elif investigation.triage is not Triage.REGRESSION:
        yield with_code(str(investigation.reason))
    if is_waiting or state.reason == investigation.reason:
        return
    if fix := awaited_fix(case):
        yield fix
    elif state.reason and (state.blocker or not investigation.is_open):
        yield with_code(str(state.reason))
    elif state.phase is not Phase.CLOSED:
        yield f"It is {phase_name(state.phase)}."

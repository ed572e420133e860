"""The cheapest way to run each commit of a search once more."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from memsheriff.config import Project
from memsheriff.context import ProjectContext
from memsheriff.model.ci import Build, DeclaredStep, Job
from memsheriff.model.investigation import Investigation
from memsheriff.model.observations import JobObservation
from memsheriff.model.runs import Run
from memsheriff.runners import JOB_RUNNERS
from memsheriff.runners.base import Place, forbidden, forbidden_word
from memsheriff.runners.rerun import block_step_key
from memsheriff.triage.track import Tracker


class Offer(NamedTuple):
    cost: float
    run: Run | None  # none until the commit's builds have been read whole, which is done once it is wanted


def offers_for(
    context: ProjectContext,
    investigation: Investigation,
    tracker: Tracker,
    observations: Sequence[JobObservation],
    tried: Sequence[Run],
    under_way: Collection[str],
) -> dict[str, Offer]:
    project, red = context.project, tracker.subject.job
    shas = [commit.sha for commit in investigation.commits if commit.sha not in under_way]
    runners = [runner for runner in JOB_RUNNERS if runner.setting in project.runners]
    cards = tracker.subject.log.facts.card_count or 1
    minutes = cards * median_high(_minutes_of_step(tracker, j) for j in (red, *(s.job for s in observations)))
    needs = {sha: _dependencies(tracker.declared_at(sha) or {}, red.key) for sha in shas}
    neighbours = _neighbours(context, tracker, needs)
    seen = defaultdict(list)
    for observation in observations:
        seen[observation.job.commit].append(observation)
    offers = {}
    for sha in shas:
        if runners and _may_hold_more(project, tracker, sha):
            offers[sha] = Offer(runners[0].cost, None)
            continue
        # A pick also uploads what the step depends on.
        brings_harm = any(forbidden_word(project, f"{step.key} {step.label}") for step in needs[sha])
        has_picker = any(job.picker_round for job in neighbours[sha])
        place = Place(
            investigation.id,
            sha,
            red,
            minutes,
            cards,
            tracker.jobs_at(sha),
            neighbours[sha],
            _dead_builds(tracker.builds_at(sha), neighbours[sha], needs[sha]),
            tracker.known_at(sha) if has_picker and not brings_harm else (),
            seen[sha],
            tried,
        )
        found = (Offer(runner.cost, run) for runner in runners if (run := runner.offer(project, place)))
        if offer := next(found, None):
            offers[sha] = offer
    return offers


def _may_hold_more(project: Project, tracker: Tracker, sha: str) -> bool:
    """Whether a build that has not run the step may have a block step or a picker that the store lacks."""
    red, ran = tracker.subject.job, {job.build for job in tracker.jobs_at(sha) if not job.is_held}
    if "rerun" not in project.runners or not red.key or forbidden(project, red):
        return False
    unread = (build for build in tracker.builds_at(sha) if not tracker.has_all_jobs(build))
    return any(not b.is_canceled and b.setup == red.setup and b.number not in ran for b in unread)


def _neighbours(
    context: ProjectContext, tracker: Tracker, needs: Mapping[str, Sequence[DeclaredStep]]
) -> dict[str, list[Job]]:
    keys = {step.key for steps in needs.values() for step in steps}
    keys |= {
        key for sha in needs for job in tracker.jobs_at(sha) if (key := block_step_key(context.project, job))
    }
    numbers = [build.number for sha in needs for build in tracker.builds_at(sha)]
    found = defaultdict(list)
    for job in context.builds.jobs_with_keys(numbers, keys):
        found[job.commit].append(job)
    return found


def _dependencies(declared: Mapping[str, DeclaredStep], key: str | None) -> list[DeclaredStep]:
    """Direct or not."""
    found = [declared[key]] if key and key in declared else []
    for step in found:  # which grows meanwhile
        found += [declared[k] for k in step.depends_on if k in declared and declared[k] not in found]
    return found[1:]


def _dead_builds(
    builds: Iterable[Build], neighbours: Iterable[Job], needs: Sequence[DeclaredStep]
) -> set[int]:
    keys = {step.key for step in needs}
    needed = (job for job in neighbours if job.key in keys and not job.retried and not job.soft_failed)
    broken = {job.build for job in needed if job.is_over and not job.passed and job.state != "skipped"}
    return broken | {build.number for build in builds if build.is_canceled}


def _minutes_of_step(tracker: Tracker, job: Job) -> float:
    """All its shards run together."""
    return sum(j.minutes for j in tracker.jobs_at(job.commit) if j.build == job.build and not j.retried)

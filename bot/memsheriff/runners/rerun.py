"""Unblocks or retries the job in a commit's own build."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from memsheriff.config import Project
from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.ingest.builds import sync_build
from memsheriff.model.ci import Job
from memsheriff.model.errors import RejectedError
from memsheriff.model.observations import Note
from memsheriff.model.runs import Action, Run, RunState
from memsheriff.runners.base import Place, are_over, forbidden, refreshed_jobs
from memsheriff_bisect import Outcome

log = logging.getLogger(__name__)

_MOST_LOST_JOBS = 3  # on one commit; after that, the commit itself may be what breaks the machine


def block_step_key(project: Project, job: Job) -> str | None:
    return project.gate.replace("<key>", job.key) if job.key else None


class Rerun:
    actions: tuple[str, ...] = (Action.UNBLOCK, Action.RETRY)
    setting = "rerun"
    cost = 1.0

    def offer(self, project: Project, place: Place) -> Run | None:
        used = {run.target for run in place.tried}
        for action, target, job in _choices(project, place):
            is_possible = not (target.id in used or job.elsewhere or job.build in place.dead_builds)
            if is_possible and not forbidden(project, target, job):
                return Run(
                    place.investigation,
                    job.commit,
                    job.step,
                    action,
                    target.id,
                    clock.now(),
                    job.minutes * place.cards if action is Action.RETRY else place.minutes,
                    job.build,
                    tuple(j.id for j in place.jobs if j.build == job.build and not j.is_held),
                    step_keys=(job.key,) if job.key else (),
                    cards=place.cards,
                )
        return None

    def send(self, context: ProjectContext, run: Run) -> Run:
        target = context.builds.job(run.target)
        log.info(
            "Asking Buildkite to %s %s on %s (build %d)", run.action, run.step, run.commit[:10], target.build
        )
        ask = context.buildkite.unblock if run.action == Action.UNBLOCK else context.buildkite.retry
        try:
            ask(context.pipeline, target)
        except RejectedError as error:
            log.info("%s", error)
            if error.status != 404:  # someone may have been quicker, and their run serves as well
                sync_build(context, target.build)
            if not _has_arrived(context, run):
                return replace(run, state=RunState.REFUSED, minutes=0)
        return replace(run, state=RunState.QUEUED)

    def follow(self, context: ProjectContext, run: Run) -> Run | None:
        if (jobs := refreshed_jobs(context, run)) is None:
            return replace(run, state=RunState.TIMED_OUT, minutes=0)
        if run.state is RunState.INTENDED and not _has_arrived(context, run):
            return None
        return run.with_jobs(jobs, clock.now(), is_over=are_over(jobs))

    def cancel(self, context: ProjectContext, run: Run) -> bool:
        return False


def _choices(project: Project, place: Place) -> Iterator[tuple[Action, Job, Job]]:
    """What to do to which job, and the job that then runs. Best first."""
    for job in place.jobs:
        for block_step in place.neighbours if job.is_held else ():
            is_its_own = block_step.build == job.build and block_step.key == block_step_key(project, job)
            is_shut = block_step.kind == "manual" and block_step.state == "blocked"
            if is_its_own and is_shut and block_step.unblockable:
                yield Action.UNBLOCK, block_step, job
    # Buildkite retries a passed job only where its step permits, and one refusal shows that it does not.
    passed_too = not any(run.action == Action.RETRY and run.state is RunState.REFUSED for run in place.tried)
    for observation in place.observations:
        job = observation.job
        has_result = observation.outcome in (Outcome.GOOD, Outcome.BAD)
        if has_result and not job.retried and (passed_too or not job.passed):
            yield Action.RETRY, job, job
    lost = [
        s.job for s in place.observations if s.note is Note.INFRASTRUCTURE or s.drew_other_hardware(place.red)
    ]
    if len(lost) < _MOST_LOST_JOBS:
        yield from (
            (Action.RETRY, job, job) for job in lost if not job.retried and (passed_too or not job.passed)
        )


def _has_arrived(context: ProjectContext, run: Run) -> bool:
    target = context.builds.job(run.target)
    return (
        target.retried
        or target.state == "unblocked"
        or any(not j.is_held for j in context.builds.jobs_of_run(run))
    )

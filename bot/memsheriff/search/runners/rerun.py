"""Unblocks or retries the job in a commit's own build."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from memsheriff.ci import Job
from memsheriff.config import Project
from memsheriff.errors import RejectedError
from memsheriff.ingest.builds import sync_build
from memsheriff.investigation import Action, Run, RunState
from memsheriff.search.runners.base import Place, are_over, forbidden, refreshed_jobs
from memsheriff.triage.judge import MISHAP
from memsheriff.watch import Watch
from memsheriff_bisect import Outcome

log = logging.getLogger(__name__)

_MOST_MISHAPS = 3  # on one commit; after that, the commit itself may be what breaks the machine


def gate_key(project: Project, job: Job) -> str | None:
    return project.gate.replace("<key>", job.key) if job.key else None


class Rerun:
    actions: tuple[Action, ...] = (Action.UNBLOCK, Action.RETRY)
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
                    datetime.now(UTC),
                    job.minutes * place.cards if action is Action.RETRY else place.minutes,
                    job.build,
                    tuple(j.id for j in place.jobs if j.build == job.build and not j.is_held),
                    step_keys=(job.key,) if job.key else (),
                    cards=place.cards,
                )
        return None

    def send(self, watch: Watch, run: Run) -> Run:
        target = watch.builds.job(run.target)
        log.info(
            "Asking Buildkite to %s %s on %s (build %d)", run.action, run.step, run.commit[:10], target.build
        )
        ask = watch.buildkite.unblock if run.action is Action.UNBLOCK else watch.buildkite.retry
        try:
            ask(watch.pipeline, target)
        except RejectedError as error:
            if error.status in (401, 403):
                raise  # a better token will do it
            log.info("%s", error)
            if error.status != 404:
                sync_build(watch, target.build)  # someone may have been quicker, and their run serves as well
            if not _has_arrived(watch, run):
                return replace(run, state=RunState.REFUSED, minutes=0)
        return replace(run, state=RunState.QUEUED)

    def follow(self, watch: Watch, run: Run) -> Run | None:
        if (jobs := refreshed_jobs(watch, run)) is None:
            return replace(run, state=RunState.TIMED_OUT, minutes=0)
        if run.state is RunState.INTENDED and not _has_arrived(watch, run):
            return None
        return run.with_jobs(jobs, is_over=are_over(jobs))

    def cancel(self, watch: Watch, run: Run) -> bool:
        return False


def _choices(project: Project, place: Place) -> Iterator[tuple[Action, Job, Job]]:
    """What to do to which job, and the job that then runs. Best first."""
    for job in place.jobs:
        for gate in place.neighbours if job.is_held else ():
            is_its_gate = (gate.build, gate.key, gate.kind) == (job.build, gate_key(project, job), "manual")
            if is_its_gate and gate.state == "blocked" and gate.unblockable:
                yield Action.UNBLOCK, gate, job
    # Buildkite retries a passed job only where its step permits, and one refusal shows that it does not.
    passed_too = not any(run.action is Action.RETRY and run.state is RunState.REFUSED for run in place.tried)
    for sighting in place.sightings:
        job = sighting.job
        has_result = sighting.outcome in (Outcome.GOOD, Outcome.BAD)
        if has_result and not job.retried and (passed_too or not job.passed):
            yield Action.RETRY, job, job
    mishaps = [sighting.job for sighting in place.sightings if sighting.note == MISHAP]
    if len(mishaps) < _MOST_MISHAPS:
        yield from ((Action.RETRY, job, job) for job in mishaps if not job.retried)


def _has_arrived(watch: Watch, run: Run) -> bool:
    target = watch.builds.job(run.target)
    return (
        target.retried
        or target.state == "unblocked"
        or any(not j.is_held for j in watch.builds.jobs_of_run(run))
    )

"""The default runner: unblocks or retries the job on a commit's own build. It creates no build."""

import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from memsheriff.ci import Job
from memsheriff.config import Project
from memsheriff.errors import RejectedError
from memsheriff.ingest.builds import sync_build
from memsheriff.investigation import Action, Refusal, Run, RunState, Sighting
from memsheriff.triage.judge import MISHAP
from memsheriff.watch import Watch
from memsheriff_bisect import Outcome

log = logging.getLogger(__name__)

_MOST_MISHAPS = 3  # on one commit; after that, the commit itself may be what breaks the machine


def gate_key(project: Project, job: Job) -> str | None:
    return project.gate.replace("<key>", job.key) if job.key else None


def forbidden(project: Project, *jobs: Job) -> Refusal | None:
    """A release step that failed has a gate like any other, and must stay shut all the same."""
    for job in jobs:
        for word in project.never_run:
            if re.search(rf"(?<![a-z]){re.escape(word.lower())}", f"{job.key or ''} {job.name}".lower()):
                return Refusal("never_run", f"`{job.name}` holds the word `{word}`, so it is never rerun.")
    return None


def plan(
    project: Project,
    investigation: int,
    jobs: Sequence[Job],
    gates: Sequence[Job],
    sightings: Sequence[Sighting],
    tried: Sequence[Run],
) -> Run | None:
    """How to get one more result on a commit, given its jobs of one step and its builds' gates."""
    used = {run.target for run in tried}
    choices = [
        (Action.UNBLOCK, gate, job)
        for job in jobs
        if job.is_held
        for gate in gates
        if (gate.build, gate.key, gate.kind) == (job.build, gate_key(project, job), "manual")
        and gate.state == "blocked"
        and gate.unblockable
    ]
    # Buildkite retries a passed job only where its step permits, and one refusal shows that it does not.
    passed_too = not any(run.action is Action.RETRY and run.state is RunState.REFUSED for run in tried)
    results = [s.job for s in sightings if s.outcome is not Outcome.CANNOT_TEST and not s.job.retried]
    choices += [(Action.RETRY, job, job) for job in results if passed_too or not job.passed]
    mishaps = [sighting.job for sighting in sightings if sighting.note == MISHAP]
    choices += [
        (Action.RETRY, job, job) for job in mishaps if not job.retried and len(mishaps) < _MOST_MISHAPS
    ]
    for action, target, job in choices:
        if target.id not in used and not job.elsewhere and not forbidden(project, target, job):
            over = tuple(j.id for j in jobs if j.build == job.build and not j.is_held)
            return Run(
                investigation, job.commit, job.build, job.step, action, target.id, over, datetime.now(UTC)
            )
    return None


def start(watch: Watch, run: Run) -> None:
    if watch.investigations.intend(watch.pipeline, run):
        _send(watch, run)


def follow(watch: Watch, run: Run) -> None:
    """Brings an open run up to date."""
    timed_out = datetime.now(UTC) - run.requested_at > timedelta(minutes=watch.project.run_timeout_minutes)
    jobs = _jobs_of(watch, run)
    if not _are_over(jobs):
        try:
            sync_build(watch, run.build)
        except RejectedError as error:
            if error.status != 404:
                raise
            timed_out = True  # the build has been deleted
        jobs = _jobs_of(watch, run)
    if _are_over(jobs):
        watch.investigations.move_run(run, RunState.FINISHED)
    elif run.state is RunState.STARTED:
        if timed_out:
            watch.investigations.move_run(run, RunState.TIMED_OUT)
    elif _has_arrived(watch, run):
        watch.investigations.move_run(run, RunState.STARTED)
    else:
        watch.investigations.withdraw(run)  # the search will ask again if it still wants this run


def _send(watch: Watch, run: Run) -> None:
    target = watch.builds.job(run.target)
    log.info("Asking Buildkite to %s %s on %s (build %d)", run.action, run.step, run.commit[:10], run.build)
    try:
        (watch.buildkite.unblock if run.action is Action.UNBLOCK else watch.buildkite.retry)(
            watch.pipeline, target
        )
    except RejectedError as error:
        if error.status in (401, 403):
            raise  # a better token will do it
        log.info("%s", error)
        if error.status != 404:
            sync_build(watch, run.build)  # someone may have been quicker, and their run serves as well
        state = RunState.STARTED if _has_arrived(watch, run) else RunState.REFUSED
        watch.investigations.move_run(run, state)
    else:
        watch.investigations.move_run(run, RunState.STARTED)


def _has_arrived(watch: Watch, run: Run) -> bool:
    target = watch.builds.job(run.target)
    return target.retried or target.state == "unblocked" or any(not j.is_held for j in _jobs_of(watch, run))


def _jobs_of(watch: Watch, run: Run) -> list[Job]:
    return [job for job in watch.builds.jobs_of_build(run.build) if run.owns(job)]


def _are_over(jobs: Sequence[Job]) -> bool:
    return bool(jobs) and not any(job.is_held or job.is_under_way for job in jobs)

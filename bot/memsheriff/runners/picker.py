"""Runs a step that its commit's build left out, through the input step that stands for all of those.

People and other investigations share the picker's rounds, and one bad key ends them for everybody. So
only a key that the commit is known to have is offered, and the build is read again just before each pick.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from memsheriff.config import Project
from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.ingest.builds import sync_build
from memsheriff.model.ci import PICKER_FIELD, PICKER_INPUT, Build, Job
from memsheriff.model.errors import NotFoundError, RejectedError
from memsheriff.model.runs import Action, Run, RunState
from memsheriff.runners.base import Place, are_over, forbidden, refreshed_jobs
from memsheriff.runners.own_build import tag_of

log = logging.getLogger(__name__)

# With one of these set, the build's pipeline has fewer steps than its commit declares.
_NARROWING = ("VLLM_CI_ONLY_STEP_KEYS", "VLLM_CI_PLATFORM")


@dataclass(frozen=True)
class Round:
    """The newest round of one build."""

    input: Job
    uploads: tuple[Job, ...]  # of every round, each at its last attempt

    @classmethod
    def among(cls, jobs: Iterable[Job]) -> Self | None:
        own = [job for job in jobs if job.picker_round and not job.retried]
        newest = max((j for j in own if j.kind == "manual"), key=lambda j: j.picker_round or 0, default=None)
        return cls(newest, tuple(job for job in own if job.kind == "script")) if newest else None

    @property
    def field(self) -> str:
        return PICKER_FIELD + (self.input.key or "").removeprefix(PICKER_INPUT)

    @property
    def is_open(self) -> bool:
        """A round shows a moment before the last upload has noted its keys, so that job must have ended."""
        earlier = (job for job in self.uploads if job.picker_round != self.input.picker_round)
        return self.input.state == "blocked" and self.input.unblockable and all(job.passed for job in earlier)

    @property
    def has_failed(self) -> bool:
        return any(job.is_over and not job.passed for job in self.uploads)

    @property
    def may_open(self) -> bool:
        """Now, or once the upload that is under way has ended."""
        taken = [
            j
            for j in self.uploads
            if self.input.state != "blocked" or j.picker_round != self.input.picker_round
        ]
        return self.is_open or (not self.has_failed and not all(job.is_over for job in taken))

    def has_stood_still_since(self, time: datetime) -> bool:
        """As when someone's upload never gets an agent."""
        starts = (job.started_at for job in (self.input, *self.uploads) if job.started_at)
        return max(starts, default=time) < time


class Picker:
    actions: tuple[str, ...] = (Action.PICK,)
    setting = "rerun"
    cost = 1.0

    def offer(self, project: Project, place: Place) -> Run | None:
        used = {run.target for run in place.tried}
        for number in dict.fromkeys(job.build for job in place.neighbours if job.picker_round):
            round_ = Round.among(job for job in place.neighbours if job.build == number)
            if number in place.dead_builds or not (round_ and round_.may_open):
                continue
            uploaded = {job.key for job in place.jobs if job.build == number}
            for job in place.pickable:
                target = tag_of(project.pipeline, number, job.key)
                is_new = job.key not in uploaded and target not in used
                if (
                    job.key
                    and is_new
                    and round_.input.setup == place.red.setup
                    and not forbidden(project, job)
                ):
                    return Run(
                        place.investigation,
                        place.commit,
                        job.step,
                        Action.PICK,
                        target,
                        clock.now(),
                        place.minutes,
                        number,
                        step_keys=(job.key,),
                        cards=place.cards,
                    )
        return None

    def send(self, context: ProjectContext, run: Run) -> Run | None:
        refused, (key,) = replace(run, state=RunState.REFUSED, minutes=0), run.step_keys
        build = _as_it_is_now(context, run)
        if not build or not (round_ := Round.among(build.jobs)):
            return refused
        if _is_picked(build, key):  # someone was quicker, and their run serves as well
            return replace(run, state=RunState.QUEUED)
        if build.is_canceled or not round_.may_open or any(map(build.variables.get, _NARROWING)):
            return refused
        if not round_.is_open:
            patience = timedelta(minutes=context.project.start_timeout_minutes)
            return refused if round_.has_stood_still_since(clock.now() - patience) else None
        log.info("Asking Buildkite to pick %s on %s (build %d)", key, run.commit[:10], build.number)
        try:
            context.buildkite.unblock(context.pipeline, round_.input, {round_.field: key})
        except RejectedError as error:
            log.info("%s", error)
            build = _as_it_is_now(context, run)
            was_taken = build and Round.among(build.jobs) != round_
            return None if was_taken else refused
        return replace(run, state=RunState.QUEUED)

    def follow(self, context: ProjectContext, run: Run) -> Run | None:
        if context.builds.jobs_of_run(run):
            jobs = refreshed_jobs(context, run)
        elif build := _as_it_is_now(context, run):
            if not (jobs := context.builds.jobs_of_run(run)):
                return _before_the_upload(run, build)
        else:
            jobs = None
        if jobs is None:
            return replace(run, state=RunState.TIMED_OUT, minutes=0)  # the build has been deleted
        return run.with_jobs(jobs, clock.now(), is_over=are_over(jobs))

    def cancel(self, context: ProjectContext, run: Run) -> bool:
        return False


def _before_the_upload(run: Run, build: Build) -> Run | None:
    round_, (key,) = Round.among(build.jobs), run.step_keys
    if run.state is RunState.INTENDED and not _is_picked(build, key):
        return None
    is_lost = build.is_canceled or not round_ or round_.has_failed
    return replace(run, state=RunState.REFUSED, minutes=0) if is_lost else replace(run, state=RunState.QUEUED)


def _is_picked(build: Build, key: str) -> bool:
    return key in build.picked or any(job.key == key for job in build.jobs)


def _as_it_is_now(context: ProjectContext, run: Run) -> Build | None:
    assert run.build, "a pick is in a build that exists"
    try:
        return sync_build(context, run.build)
    except NotFoundError:
        return None

"""The opt-in runner: a new build that holds only the failing step."""

import json
import logging
from dataclasses import replace
from datetime import UTC, datetime

from memsheriff.ci import Build
from memsheriff.config import Project
from memsheriff.ingest.builds import save_own_build
from memsheriff.investigation import Action, Run, RunState
from memsheriff.search.runners import own_build
from memsheriff.search.runners.base import Place, forbidden
from memsheriff.watch import Watch
from memsheriff_bisect import Outcome

log = logging.getLogger(__name__)

_MOST_WITHOUT_A_RESULT = 2  # builds of one commit


class OneStep:
    actions: tuple[Action, ...] = (Action.BUILD,)
    cost = 1.5  # under a branch label of its own, a build may have to make its image first

    def offer(self, project: Project, place: Place) -> Run | None:
        red = place.red
        earlier = [r for r in place.tried if r.action is Action.BUILD and r.commit == place.commit]
        useful = {s.job.build for s in place.sightings if s.outcome is not Outcome.CANNOT_TEST}
        wasted = [run for run in earlier if run.build not in useful]
        # A build that ended without the step shows that the commit's pipeline lacks it.
        lacks_step = any(
            run.state is RunState.FINISHED and not any(job.build == run.build for job in place.jobs)
            for run in wasted
        )
        if lacks_step or len(wasted) >= _MOST_WITHOUT_A_RESULT:
            return None
        if not red.key or red.elsewhere or forbidden(project, red):
            return None
        tag = own_build.tag_of(project.pipeline, red.step, place.commit, len(earlier))
        return Run(
            place.investigation,
            place.commit,
            red.step,
            Action.BUILD,
            tag,
            datetime.now(UTC),
            place.minutes,
            step_keys=(red.key,),
            like_build=red.build,
            cards=place.cards,
        )

    def send(self, watch: Watch, run: Run) -> Run:
        assert run.like_build and watch.project.one_step, (
            "a one-step build copies a build, and needs its variables"
        )
        project, original = watch.project, watch.buildkite.build(watch.pipeline, run.like_build).variables
        variables = {name: original[name] for name in project.setup_env if name in original}
        for name, template in (project.one_step or {}).items():
            variables[name] = template.replace("<keys>", json.dumps(run.step_keys)).replace(
                "<key>", ",".join(run.step_keys)
            )
        log.info("Asking Buildkite for a build of %s on %s", run.step, run.commit[:10])
        if not (build := own_build.create(watch, watch.pipeline, run, variables)):
            return replace(run, state=RunState.REFUSED, minutes=0)
        return _state(watch, run, build)

    def follow(self, watch: Watch, run: Run) -> Run | None:
        if build := own_build.find(watch, watch.pipeline, run):
            return _state(watch, run, build)
        return replace(run, state=RunState.TIMED_OUT) if run.build else None

    def cancel(self, watch: Watch, run: Run) -> bool:
        if build := own_build.cancel(watch, watch.pipeline, run):
            save_own_build(watch, build)
        return True


def _state(watch: Watch, run: Run, build: Build) -> Run:
    save_own_build(watch, build)
    run = replace(run, build=build.number, url=build.url)
    return run.with_jobs(
        [job for job in watch.builds.jobs_of_run(run) if job.key in run.step_keys], is_over=build.is_over
    )

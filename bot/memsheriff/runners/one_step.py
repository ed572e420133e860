"""The opt-in runner: a new build that holds only the failing step."""

import json
import logging
from dataclasses import replace

from memsheriff.config import Project
from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.ingest.builds import save_own_build
from memsheriff.model.ci import Build
from memsheriff.model.runs import Action, Run, RunState
from memsheriff.runners import own_build
from memsheriff.runners.base import Place, forbidden
from memsheriff_bisect import Outcome

log = logging.getLogger(__name__)

_MOST_WITHOUT_A_RESULT = 2  # builds of one commit


class OneStep:
    actions: tuple[str, ...] = (Action.BUILD,)
    setting = "build"
    cost = 1.5  # under a branch label of its own, a build may have to make its image first

    def offer(self, project: Project, place: Place) -> Run | None:
        red = place.red
        earlier = [r for r in place.tried if r.action == Action.BUILD and r.commit == place.commit]
        useful = {s.job.build for s in place.observations if s.outcome is not Outcome.CANNOT_TEST}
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
            clock.now(),
            place.minutes,
            step_keys=(red.key,),
            like_build=red.build,
            cards=place.cards,
        )

    def send(self, context: ProjectContext, run: Run) -> Run:
        assert run.like_build and context.project.one_step, (
            "a one-step build copies a build, and needs its variables"
        )
        project, original = context.project, context.buildkite.build(context.pipeline, run.like_build)
        variables = {name: value for name, value in original.variables.items() if name in project.setup_env}
        as_json, as_list = json.dumps(run.step_keys), ",".join(run.step_keys)
        for name, template in (project.one_step or {}).items():
            variables[name] = template.replace("<keys>", as_json).replace("<key>", as_list)
        log.info("Asking Buildkite for a build of %s on %s", run.step, run.commit[:10])
        if not (build := own_build.create(context, context.pipeline, run, variables)):
            return replace(run, state=RunState.REFUSED, minutes=0)
        return _state(context, run, build)

    def follow(self, context: ProjectContext, run: Run) -> Run | None:
        if build := own_build.find(context, context.pipeline, run):
            return _state(context, run, build)
        return replace(run, state=RunState.TIMED_OUT) if run.build else None

    def cancel(self, context: ProjectContext, run: Run) -> bool:
        if build := own_build.cancel(context, context.pipeline, run):
            save_own_build(context, build)
        return True


def _state(context: ProjectContext, run: Run, build: Build) -> Run:
    save_own_build(context, build)
    run = replace(run, build=build.number, url=build.url)
    jobs = [job for job in context.builds.jobs_of_run(run) if job.key in run.step_keys]
    return run.with_jobs(jobs, clock.now(), is_over=build.is_over)

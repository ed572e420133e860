"""Runs a probe as the one job of a build in the project's probe pipeline."""

import base64
import logging
from dataclasses import replace
from functools import partial

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.model.ci import Build, Job
from memsheriff.model.errors import RejectedError
from memsheriff.model.local_runs import CANNOT_TEST
from memsheriff.model.runs import Action, ProbeCall, Run, RunState
from memsheriff.runners import own_build
from memsheriff.runners.probe_output import read_probe, unfit_to_run
from memsheriff_probes.probes.bundle import bundle

log = logging.getLogger(__name__)

_PART = 90_000  # a value of meta-data holds 100 kB, and a variable on Linux 128 KiB


class ProbeJob:
    actions: tuple[str, ...] = (Action.PROBE_JOB,)

    def send(self, context: ProjectContext, run: Run) -> Run:
        assert run.probe, "a probe's run has its call"
        if result := unfit_to_run(run.probe):
            return replace(run, state=RunState.FINISHED, result=result)
        values = _values_for(run.probe)
        variables = {f"MEMSHERIFF_PROBE_{name.upper().replace('-', '_')}": values[name] for name in values}
        meta_data = {f"memsheriff-{name}": values[name] for name in values}
        log.info("Asking Buildkite to probe %s", run.commit[:10])
        create = partial(own_build.create, context, _pipeline(run), run)
        # Buildkite states no limit for a build's variables. If it has one, a job with the agent needs none.
        if not (build := create(variables, meta_data) or create({}, meta_data)):
            return replace(run, state=RunState.REFUSED, minutes=0)
        return _state(context, run, build)

    def follow(self, context: ProjectContext, run: Run) -> Run | None:
        if build := own_build.find(context, _pipeline(run), run):
            return _state(context, run, build)
        return replace(run, state=RunState.TIMED_OUT) if run.build else None

    def cancel(self, context: ProjectContext, run: Run) -> bool:
        own_build.cancel(context, _pipeline(run), run)
        return True


def _values_for(probe: ProbeCall) -> dict[str, str]:
    """What the script in probe-pipeline.yml asks for, by name."""
    code = base64.b64encode(bundle()).decode() if probe.needs_bundle else ""
    parts = [code[start : start + _PART] for start in range(0, len(code), _PART)]
    return {
        "arguments": "\n".join(probe.arguments),
        "parts": str(len(parts)),
        **{f"part-{number}": part for number, part in enumerate(parts)},
    }


def _exit_status(job: Job) -> int | None:
    """None unless its command ended by itself, since readings that were cut short are no result."""
    if job.signal_reason == "process_run_error":
        return CANNOT_TEST  # which the agent takes for a container that did not start, and reports as -1
    is_cut_short = not job.ran or job.lost_its_agent or job.state == "timed_out" or (job.exit_status or 0) < 0
    return None if is_cut_short else job.exit_status


def _pipeline(run: Run) -> str:
    assert run.probe and run.probe.pipeline, "a probe's job has a pipeline"
    return run.probe.pipeline


def _state(context: ProjectContext, run: Run, build: Build) -> Run:
    assert run.probe, "a probe's run has its call"
    probe, jobs = run.probe, [job for job in build.jobs if job.key == "probe"]
    run = replace(run, build=build.number, url=build.url).with_jobs(jobs, clock.now(), is_over=build.is_over)
    run = run if probe.on_gpu else replace(run, minutes=0)
    job = next((job for job in reversed(jobs) if _exit_status(job) is not None), None)
    if not (build.is_over and job):
        return run
    try:
        consume = partial(read_probe, probe=probe, status=_exit_status(job), patterns=context.patterns)
        return replace(run, result=context.buildkite.read_log(_pipeline(run), job, consume))
    except RejectedError:
        return run

"""Runs a probe as the one job of a build in the project's probe pipeline."""

import base64
import logging
from dataclasses import replace
from functools import partial

from memsheriff.ci import Build
from memsheriff.errors import RejectedError
from memsheriff.investigation import Action, Run, RunState
from memsheriff.search.probe_output import read_probe
from memsheriff.search.runners import own_build
from memsheriff.watch import Watch
from memsheriff_probes.probes.bundle import bundle

log = logging.getLogger(__name__)

_PART = 90_000  # a value of meta-data holds 100 kB


class ProbeJob:
    actions: tuple[Action, ...] = (Action.PROBE_JOB,)

    def send(self, watch: Watch, run: Run) -> Run:
        assert run.probe, "a probe's run has its call"
        code = base64.b64encode(bundle()).decode() if run.probe.needs_bundle else ""
        parts = [code[start : start + _PART] for start in range(0, len(code), _PART)]
        meta_data = {
            "memsheriff-arguments": "\n".join(run.probe.arguments),
            "memsheriff-parts": str(len(parts)),
            **{f"memsheriff-part-{number}": part for number, part in enumerate(parts)},
        }
        log.info("Asking Buildkite to probe %s", run.commit[:10])
        if not (build := own_build.create(watch, _pipeline(run), run, {}, meta_data)):
            return replace(run, state=RunState.REFUSED, minutes=0)
        return _state(watch, run, build)

    def follow(self, watch: Watch, run: Run) -> Run | None:
        if build := own_build.find(watch, _pipeline(run), run):
            return _state(watch, run, build)
        return replace(run, state=RunState.TIMED_OUT) if run.build else None

    def cancel(self, watch: Watch, run: Run) -> bool:
        own_build.cancel(watch, _pipeline(run), run)
        return True


def _pipeline(run: Run) -> str:
    assert run.probe and run.probe.pipeline, "a probe's job has a pipeline"
    return run.probe.pipeline


def _state(watch: Watch, run: Run, build: Build) -> Run:
    assert run.probe, "a probe's run has its call"
    probe, jobs = run.probe, [job for job in build.jobs if job.key == "probe"]
    run = replace(run, build=build.number, url=build.url).with_jobs(jobs, is_over=build.is_over)
    run = run if probe.on_gpu else replace(run, minutes=0)
    job = next((job for job in reversed(jobs) if job.ran and not job.lost_its_agent), None)
    if not (build.is_over and job):
        return run
    try:
        consume = partial(read_probe, probe=probe, status=job.exit_status, patterns=watch.patterns)
        return replace(run, result=watch.buildkite.read_log(_pipeline(run), job, consume))
    except RejectedError as error:
        if error.status in (401, 403):
            raise
        return run

"""Runs a probe on memsheriff's own host, which a project has to opt in to."""

import logging
import os
import tempfile
import time
from dataclasses import replace
from functools import partial

from memsheriff.context import ProjectContext
from memsheriff.edges.git.scratch import scratch_worktree
from memsheriff.edges.process import run_to_end
from memsheriff.model.runs import BUNDLE, Action, Run, RunState
from memsheriff.runners.probe_output import cannot_test, read_probe, unfit_to_run
from memsheriff_probes.probes.bundle import bundle

log = logging.getLogger(__name__)

# The service's environment holds its tokens, so the probe gets only what is named here.
_PASSED_ON = (
    "PATH",
    "LANG",
    "LC_ALL",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    "HF_HOME",
    "HF_ENDPOINT",
    "HF_HUB_OFFLINE",
)


class ProbeHere:
    actions: tuple[str, ...] = (Action.PROBE_HERE,)

    def send(self, context: ProjectContext, run: Run) -> Run:
        assert run.probe, "a probe's run has its call"
        if run.commit not in context.mirror.history().position:  # only merged code has been reviewed
            return replace(run, state=RunState.REFUSED, minutes=0)
        if result := unfit_to_run(run.probe):
            return replace(run, state=RunState.FINISHED, result=result)
        log.info("Probing %s on this host", run.commit[:10])
        probe, began = run.probe, time.monotonic()
        with (
            scratch_worktree(context.mirror.repository) as checkout,
            tempfile.TemporaryDirectory(prefix="memsheriff-", ignore_cleanup_errors=True) as home,
            tempfile.TemporaryFile() as output,
        ):
            checkout.run("checkout", "--quiet", "--detach", run.commit)
            (checkout.path / BUNDLE).unlink(missing_ok=True)  # the commit could have a link of that name
            (checkout.path / BUNDLE).write_bytes(bundle())
            environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
            environment |= {"HOME": home, "XDG_CACHE_HOME": str(context.probe_cache)}
            try:
                status = run_to_end(
                    probe.arguments, checkout.path, environment, output, 60 * probe.timeout_minutes
                )
            except OSError as error:
                result = cannot_test(probe, f"cannot start {probe.arguments[0]}: {error.strerror}")
            else:
                output.seek(0)
                result = read_probe(iter(partial(output.read, 1 << 20), b""), probe, status, context.patterns)
        minutes = (time.monotonic() - began) / 60 if probe.on_gpu else 0
        return replace(run, state=RunState.FINISHED, result=result, minutes=minutes)

    def follow(self, context: ProjectContext, run: Run) -> Run | None:
        return None  # it is over before its lock is free, so one that is still open was killed with us

    def cancel(self, context: ProjectContext, run: Run) -> bool:
        return False

"""Measures a culprit's fixes with the project's probe, before any of them costs a run of the job."""

from dataclasses import dataclass, replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.candidates import forward_fixes
from memsheriff.drafts.runs import Pending, probe_on, probed
from memsheriff.edges.git.mirror import PushRefusedError
from memsheriff.edges.git.workbench import Workbench
from memsheriff.model.fixes import Fixes
from memsheriff.model.investigation import Investigation
from memsheriff.model.reasons import Why
from memsheriff.model.runs import ProbeCall
from memsheriff.patches.experiment import Trial
from memsheriff.patches.measurements import Run
from memsheriff.patches.subsets import MOST_MEASUREMENTS
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.result import ProbeResult
from memsheriff_probes.probes.transcript import log_lines

_MOST_ON_A_GPU = 8
_MESSAGE = "Measure a partial revert [skip ci]"  # or each push would start the whole pipeline


def measure_by_probe(
    context: ProjectContext, investigation: Investigation, culprit: str
) -> Fixes | Pending | None:
    """None where no probe can tell. All is replayed from the runs so far, and goes one run further."""
    try:
        return _replay(context, investigation, culprit, may_run=True)
    except _NotYetError as waiting:
        return Pending(waiting.args[0])


def measured_so_far(context: ProjectContext, investigation: Investigation, culprit: str) -> Fixes | None:
    """Writes nothing outside. A fix that has no run yet is unmeasured."""
    return _replay(context, investigation, culprit, may_run=False)


def _replay(
    context: ProjectContext, investigation: Investigation, culprit: str, *, may_run: bool
) -> Fixes | None:
    probing = investigation.probing
    if not (probing and probing.call.pipeline and probing.after and probing.culprits):
        return None
    if not context.mirror.repository.is_ancestor(culprit, probing.after):
        return None
    rig = _Rig(context, investigation, probing.call, f"memsheriff/measure-{culprit[:12]}", may_run)
    # On the commit that the probe blamed, which stays put while the branch moves.
    fixes = forward_fixes(context, investigation, culprit, probing.after, rig)
    if may_run:
        _point(context, rig.branch, "")
    return fixes


class _NotYetError(Exception):
    """A probe is still running."""


@dataclass(frozen=True)
class _Rig:
    context: ProjectContext
    investigation: Investigation
    call: ProbeCall
    branch: str
    may_run: bool
    metric: None = None
    tries_neighbours: bool = False  # validation does, on the very commit that is offered

    @property
    def most_runs(self) -> int:
        return 1 + (_MOST_ON_A_GPU if self.call.on_gpu else MOST_MEASUREMENTS)

    def run(self, bench: Workbench, trial: Trial) -> Run:
        context, call = (
            self.context,
            replace(self.call, arguments=(*self.call.arguments, *trial.probe_options)),
        )
        commit = bench.scratch_commit(trial.changes, _MESSAGE) if trial.changes else bench.commit
        known = probed(context, self.investigation, call)
        if commit in known or not self.may_run:
            return _as_run(known.get(commit))
        bench.scratch.run("update-ref", "--no-deref", "HEAD", commit)
        branch = self.branch if trial.changes else None  # the watched branch has the commit itself
        if branch and not _point(context, branch, context.mirror.adopt(bench.scratch)):
            return Run()
        result = probe_on(context, self.investigation, call, commit, branch)
        if isinstance(result, Pending):
            raise _NotYetError(Why.MEASURING(what=trial.what))
        return _as_run(result)


def _as_run(result: ProbeResult | None) -> Run:
    if not result:
        return Run()
    printed = "".join(f"{line}\n" for line in log_lines(result)).encode()
    return Run.of_probe(result, read_log([printed]) if printed else LogFacts())


def _point(context: ProjectContext, branch: str, commit: str) -> bool:
    """Moves the scratch branch, or deletes it for an empty commit. False if it may not."""
    pushed = context.mirror.remote_branch(branch)
    if (pushed or "") == commit:
        return True
    if pushed and context.mirror.repository.commits([pushed])[0].subject != _MESSAGE:
        return False  # a person has pushed to it
    try:
        context.mirror.push(commit, branch, replacing=pushed)
    except PushRefusedError:
        return False
    return True

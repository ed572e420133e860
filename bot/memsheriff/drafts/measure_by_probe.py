"""Measures subsets of the culprit's hunks with the project's probe, each on a scratch commit."""

from memsheriff.context import ProjectContext
from memsheriff.drafts.runs import Pending, probe_on, probed
from memsheriff.edges.git.mirror import PushRefusedError
from memsheriff.edges.git.workbench import Workbench, workbench
from memsheriff.model.investigation import Investigation
from memsheriff.model.local_runs import CANNOT_TEST
from memsheriff.model.reasons import Why
from memsheriff.model.runs import ProbeCall
from memsheriff.patches.hunks import Hunks, hunks_of, reversal
from memsheriff.patches.measurements import Measured, Run, measure
from memsheriff.patches.subsets import MOST_MEASUREMENTS, Subset
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.command import exit_status
from memsheriff_probes.probes.result import ProbeResult
from memsheriff_probes.probes.transcript import log_lines

_MOST_ON_A_GPU = 8
_MESSAGE = "Measure a partial revert [skip ci]"  # or each push would start the whole pipeline


def measure_by_probe(
    context: ProjectContext, investigation: Investigation, culprit: str
) -> Measured | Pending | None:
    """None where no probe can tell. The search is replayed from the runs so far, and goes one run further."""
    try:
        return _replay(context, investigation, culprit, may_run=True)
    except _NotYetError as waiting:
        return Pending(waiting.args[0])


def measured_so_far(context: ProjectContext, investigation: Investigation, culprit: str) -> Measured | None:
    """Writes nothing outside. A subset that has no run yet counts as one that cannot be tested."""
    return _replay(context, investigation, culprit, may_run=False)


def _replay(
    context: ProjectContext, investigation: Investigation, culprit: str, *, may_run: bool
) -> Measured | None:
    probing = investigation.probing
    if not (probing and probing.call.pipeline and probing.after and probing.culprits):
        return None
    # On the commit that the probe blamed, which stays put while the branch moves.
    with workbench(context.mirror.repository, probing.after) as bench:
        hunks = hunks_of(bench, culprit)
        if len(hunks.reversible) < 2:
            return None
        branch = f"memsheriff/measure-{culprit[:12]}"
        rig = _Rig(context, investigation, probing.call, bench, hunks, branch, may_run)
        measured = measure(hunks, rig.run, _MOST_ON_A_GPU if probing.call.on_gpu else MOST_MEASUREMENTS)
        if may_run:
            _point(context, branch, "")
        return measured


class _NotYetError(Exception):
    """The search needs a probe that is still running."""


class _Rig:
    def __init__(
        self,
        context: ProjectContext,
        investigation: Investigation,
        call: ProbeCall,
        bench: Workbench,
        hunks: Hunks,
        branch: str,
        may_run: bool,
    ) -> None:
        self._hunks = hunks
        self._context, self._investigation, self._call = context, investigation, call
        self._bench, self._branch, self._may_run = bench, branch, may_run
        self._known = probed(context, investigation, call)

    def run(self, subset: Subset) -> Run:
        bench, context = self._bench, self._context
        commit = (
            bench.scratch_commit(reversal(bench, self._hunks, subset), _MESSAGE) if subset else bench.commit
        )
        if commit in self._known or not self._may_run:
            return _as_run(self._known.get(commit))
        bench.scratch.run("update-ref", "--no-deref", "HEAD", commit)
        if not _point(context, self._branch, context.mirror.adopt(bench.scratch)):
            return _as_run(None)
        result = probe_on(context, self._investigation, self._call, commit, self._branch)
        if isinstance(result, Pending):
            raise _NotYetError(Why.PROBING_HUNKS(undone=len(subset), hunks=len(self._hunks.reversible)))
        return _as_run(result)


def _as_run(result: ProbeResult | None) -> Run:
    if not result:
        return Run(CANNOT_TEST, LogFacts())
    printed = "".join(f"{line}\n" for line in log_lines(result)).encode()
    return Run(exit_status(result, gate=True), read_log([printed]) if printed else LogFacts())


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

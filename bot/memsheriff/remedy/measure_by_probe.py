"""Measures subsets of the culprit's hunks with the project's probe, each on a scratch commit."""

from memsheriff.edges.git.mirror import PushRefusedError
from memsheriff.edges.git.workbench import Workbench, workbench
from memsheriff.investigation import Investigation, ProbeCall
from memsheriff.remedy.hunks import Hunks, hunks_of, reversal
from memsheriff.remedy.strategies.partial_revert import Measured, Run, measure
from memsheriff.remedy.subsets import MOST_MEASUREMENTS, Subset
from memsheriff.remedy.trial_runs import Pending, probe_on, probed
from memsheriff.search.local import CANNOT_TEST
from memsheriff.watch import Watch
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.command import exit_status
from memsheriff_probes.probes.result import ProbeResult
from memsheriff_probes.probes.transcript import log_lines

_MOST_ON_A_GPU = 8
_MESSAGE = "Measure a partial revert [skip ci]"  # or each push would start the whole pipeline


def measure_by_probe(watch: Watch, investigation: Investigation, culprit: str) -> Measured | Pending | None:
    """None where no probe can tell. The search is replayed from the runs so far, and goes one run further."""
    try:
        return _replay(watch, investigation, culprit, may_run=True)
    except _NotYetError as waiting:
        return Pending(str(waiting))


def measured_so_far(watch: Watch, investigation: Investigation, culprit: str) -> Measured | None:
    """Writes nothing outside. A subset that has no run yet counts as one that cannot be tested."""
    return _replay(watch, investigation, culprit, may_run=False)


def _replay(watch: Watch, investigation: Investigation, culprit: str, *, may_run: bool) -> Measured | None:
    probing = investigation.probing
    if not (probing and probing.call.pipeline and probing.after and probing.culprits):
        return None
    # On the commit that the probe blamed, which stays put while the branch moves.
    with workbench(watch.mirror.repository, probing.after) as bench:
        hunks = hunks_of(bench, culprit)
        if len(hunks.reversible) < 2:
            return None
        branch = f"memsheriff/measure-{culprit[:12]}"
        rig = _Rig(watch, investigation, probing.call, bench, hunks, branch, may_run)
        measured = measure(hunks, rig.run, _MOST_ON_A_GPU if probing.call.on_gpu else MOST_MEASUREMENTS)
        if may_run:
            _point(watch, branch, "")
        return measured


class _NotYetError(Exception):
    """The search needs a probe that is still running."""


class _Rig:
    def __init__(
        self,
        watch: Watch,
        investigation: Investigation,
        call: ProbeCall,
        bench: Workbench,
        hunks: Hunks,
        branch: str,
        may_run: bool,
    ) -> None:
        self._hunks = hunks
        self._watch, self._investigation, self._call = watch, investigation, call
        self._bench, self._branch, self._may_run = bench, branch, may_run
        self._known = probed(watch, investigation, call)

    def run(self, subset: Subset) -> Run:
        bench, watch = self._bench, self._watch
        commit = (
            bench.scratch_commit(reversal(bench, self._hunks, subset), _MESSAGE) if subset else bench.commit
        )
        if commit in self._known or not self._may_run:
            return _as_run(self._known.get(commit))
        bench.scratch.run("update-ref", "--no-deref", "HEAD", commit)
        if not _point(watch, self._branch, watch.mirror.adopt(bench.scratch)):
            return _as_run(None)
        result = probe_on(watch, self._investigation, self._call, commit, self._branch)
        if isinstance(result, Pending):
            raise _NotYetError(
                f"Probing with {len(subset)} of the commit's {len(self._hunks.reversible)} hunks undone."
            )
        return _as_run(result)


def _as_run(result: ProbeResult | None) -> Run:
    if not result:
        return Run(CANNOT_TEST, LogFacts())
    printed = "".join(f"{line}\n" for line in log_lines(result)).encode()
    return Run(exit_status(result, gate=True), read_log([printed]) if printed else LogFacts())


def _point(watch: Watch, branch: str, commit: str) -> bool:
    """Moves the scratch branch, or deletes it for an empty commit. False if it may not."""
    pushed = watch.mirror.remote_branch(branch)
    if (pushed or "") == commit:
        return True
    if pushed and watch.mirror.repository.commits([pushed])[0].subject != _MESSAGE:
        return False  # a person has pushed to it
    try:
        watch.mirror.push(commit, branch, replacing=pushed)
    except PushRefusedError:
        return False
    return True

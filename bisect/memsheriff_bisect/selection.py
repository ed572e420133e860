"""Picks the runs with the most information for their cost."""

from collections import Counter

import numpy as np

from memsheriff_bisect.arrays import Floats
from memsheriff_bisect.belief import Belief
from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.information import binary_entropy, information
from memsheriff_bisect.onsets import Onsets
from memsheriff_bisect.question import Outcome, Question

_MOST_IN_ONE_BUILD = 12
_READINGS_THAT_DOUBLE_THE_COST = 4
_WORTH_A_RUN = 0.0005  # bits
_WORTH_A_RUN_WITHOUT_PROOF = 0.05
_WORTH_A_RUN_BESIDE_OTHERS = 0.2  # more, since waiting for them might make it needless


def cheapest_runs(question: Question, evidence: Evidence) -> dict[int, str]:
    """For each position that can be run, the commit to run. At position 0, the nearest of the cheapest."""
    runnable = question.runnable.keys() - evidence.untestable - _exhausted(question)
    runs = {position: commit for position, commit in enumerate(question.range, 1) if commit in runnable}
    controls = [commit for commit in (question.good, *reversed(question.earlier)) if commit in runnable]
    return runs | ({0: min(controls, key=question.runnable.__getitem__)} if controls else {})


def _exhausted(question: Question) -> set[str]:
    """After so many failures and no pass, the doubt that is left is about the build, and a retry keeps it."""
    passed = {o.commit for o in question.observations if o.outcome is Outcome.GOOD}
    failures = Counter((o.commit, o.build) for o in question.observations if o.outcome is Outcome.BAD)
    return {commit for (commit, build), n in failures.items() if build and n >= _MOST_IN_ONE_BUILD} - passed


def select(
    question: Question, evidence: Evidence, belief: Belief, failures: Onsets, runs: dict[int, str]
) -> tuple[str, ...]:
    cost = _costs(question, evidence, runs)
    may_be_proved = _may_be_proved(evidence, runs)
    if belief.follows_reading:
        # The estimate of what a reading tells is rough, and may never tire of one commit.
        read = [position for position, o in evidence.placed if o.fresh and o.value is not None]
        repeats = np.bincount(read, minlength=len(cost))
        cost *= 1 + (repeats / _READINGS_THAT_DOUBLE_THE_COST) ** 2
        cost[(repeats > 0) & (not may_be_proved)] = np.inf
    bits = information(belief, failures, needs_failure=question.needs_failure)
    least = _WORTH_A_RUN if may_be_proved else _WORTH_A_RUN_WITHOUT_PROOF
    taken = [evidence.position[commit] for commit in question.running]
    chosen: list[str] = []
    while len(taken) < question.at_once:
        gain = np.minimum(bits, _bits_beside(belief.blame, taken)) if taken else bits
        value = np.where(gain > (_WORTH_A_RUN_BESIDE_OTHERS if taken else least), gain / cost, 0)
        if not value.any():
            break
        # Many positions can be equally telling, and the one nearest the suspect may complete its pair.
        best = np.flatnonzero(value >= 0.999 * value.max())
        taken.append(int(best[np.abs(best - belief.blame.argmax() - 0.5).argmin()]))
        chosen.append(runs[taken[-1]])
    return tuple(chosen)


def _may_be_proved(evidence: Evidence, runs: dict[int, str]) -> bool:
    """Not without a control, which is older than the bad end, and than any commit that fails every time."""
    has_control = any(o.fresh and o.outcome is not Outcome.BAD for _, o in evidence.placed)
    passed = {position for position, o in evidence.placed if o.outcome is Outcome.GOOD}
    failed = Counter(position for position, o in evidence.placed if o.outcome is Outcome.BAD)
    broken = (position for position, times in failed.items() if times > 1 and position not in passed)
    return has_control or min(runs, default=evidence.size) < min(broken, default=evidence.size)


def _costs(question: Question, evidence: Evidence, runs: dict[int, str]) -> Floats:
    cost = np.full(evidence.size + 1, np.inf)
    cost[list(runs)] = [max(question.runnable[commit], 1e-9) for commit in runs.values()]
    # What breaks one commit often breaks its neighbours, and a run there may be wasted too.
    if broken := [evidence.position[commit] for commit in evidence.untestable]:
        distance = np.abs(np.arange(len(cost))[:, None] - broken).min(axis=1)
        cost *= 1 + 1 / np.maximum(distance, 1)
    # A job that has passed can seldom run again, so the oldest unused commit is kept for the control.
    has_run = {o.commit for o in question.observations}
    unrun = [
        evidence.position[commit]
        for commit in question.runnable.keys() - has_run
        if commit in evidence.position
    ]
    # Once its child has run, it may be the culprit's parent, and its turn has come.
    if unrun and min(unrun) > 0 and not any(o.fresh and at == min(unrun) + 1 for at, o in evidence.placed):
        cost[min(unrun)] *= 2
    return cost


def _bits_beside(blame: Floats, taken: list[int]) -> Floats:
    """What a run adds to those under way, if all of them came out clean: it splits one gap between them."""
    up_to = np.concatenate([[0], blame.cumsum()]) / blame.sum()
    edges = np.array(sorted({0, *taken, len(blame)}))
    gap = np.minimum(np.searchsorted(edges, np.arange(len(up_to)), side="right"), len(edges) - 1)
    start, mass = up_to[edges[gap - 1]], up_to[edges[gap]] - up_to[edges[gap - 1]]
    result: Floats = mass * binary_entropy((up_to - start) / np.maximum(mass, 1e-300))
    return result

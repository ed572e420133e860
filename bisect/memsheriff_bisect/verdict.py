"""From the posterior to a verdict, and to the runs that are still wanted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from memsheriff_bisect.arrays import Floats
from memsheriff_bisect.belief import Belief, believe
from memsheriff_bisect.case import Gap
from memsheriff_bisect.change_points import MOST_SHIFTS
from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.onsets import Onsets, onsets
from memsheriff_bisect.proof import gaps
from memsheriff_bisect.question import Culprit, Decision, Outcome, Question, Verdict
from memsheriff_bisect.selection import cheapest_runs, select
from memsheriff_bisect.sizes import delta, is_gradual, total_shift

# The less a run can show, the more the posterior leans on its priors, and the higher the bar. Readings
# show their own noise, and passes do not. All were set with `benchmarks/search.py`.
_CONFIRMS_A_SHIFT, _CONFIRMS_A_FAILURE = 0.98, 0.9985
_CLEARS_A_SHIFT, _CLEARS_A_FAILURE = 0.95, 0.993
_MAY_BE_NOBODY = 0.004  # with no history, mere noise passes the bar for a shift too often
_READINGS_TO_CLEAR = 6  # at each end
_SUSPECTS = 0.75  # of the blame that there is
_UNFOUND = 0.15  # culprits expected beyond those found, at which the search goes on
_POSSIBLE = 0.02  # of the likeliest commit's chance
# For a commit to fail or pass as its reading says. A failure of half the runs hides in 3% of searches.
_TRIES = 5
_EXPLAINS_A_SHORTFALL = 0.5  # the share of it that a shift must reach
_CLEARED = 0.001  # what is left of a commit's prior once a maintainer has called it innocent
_PRIOR_FLOOR = 0.05  # the share that is spread evenly, however sure the ranking is
_OLDER_COMMITS_MOVED = "Older commits now give the new level too, so the environment has changed."

Block = tuple[int, int]  # the first and last position of commits that no run can tell apart


def decide(question: Question) -> Decision:
    """It keeps no state, so a search can be resumed, repeated and audited from stored observations."""
    if question.cleared.issuperset(question.range):
        return Decision(Verdict.NO_CULPRIT, "Every commit of the range has been cleared.")
    evidence = Evidence.of(question)
    if _is_a_bystander(question, evidence):
        return _without_readings(question, evidence)
    failures = onsets(evidence)
    # The verdict comes from an even prior. A wrong ranking can therefore cost runs, and nothing else.
    even = believe(evidence, failures, _prior(question, {}))
    decision = _decide(question, evidence, failures, even)
    decision = replace(decision, chances=decision.chances or tuple(even.blame.round(4).tolist()))
    if any(culprit.sha in question.cleared for culprit in decision.culprits):
        others = tuple(culprit for culprit in decision.culprits if culprit.sha not in question.cleared)
        verdict = Verdict.SUSPECT if others else Verdict.INCONCLUSIVE
        reason = "The runs still point to a commit that a maintainer has cleared."
        return replace(decision, verdict=verdict, reason=reason, culprits=others)
    return decision


def _decide(question: Question, evidence: Evidence, failures: Onsets, even: Belief) -> Decision:
    runs = cheapest_runs(question, evidence)
    if _chance_of_nobody(question, even) >= (_CLEARS_A_FAILURE if _has_failed(question) else _CLEARS_A_SHIFT):
        return _ends_again(question, evidence, even, runs) or Decision(
            Verdict.NO_CULPRIT, _why_nobody(question, even)
        )
    under_way = (evidence.position[commit] for commit in question.running)
    edges = sorted({0, evidence.size, *runs, *under_way, *(position for position, _ in evidence.placed)})
    if blocks := _settled(even, edges):
        return _conclude(question, evidence, even, blocks) or _without_readings(question, evidence)

    if even.follows_reading and not question.needs_failure and is_gradual(evidence):
        return Decision(
            Verdict.INCONCLUSIVE,
            "The reading drifts gradually, and no commit has a large share.",
            question.range,
        )
    decision = _so_far(question, evidence, even)
    wanted: tuple[str, ...] = ()
    if question.prior:
        guided = believe(evidence, failures, _prior(question, question.prior))
        wanted = () if _settled(guided, edges) else select(question, evidence, guided, failures, runs)
    if wanted := wanted or select(question, evidence, even, failures, runs):
        return replace(decision, wanted=wanted)
    if question.running:
        return decision
    if not question.needs_failure and _all_runs_give_the_new_level(question, evidence):
        return Decision(Verdict.NO_CULPRIT, _OLDER_COMMITS_MOVED)
    return replace(decision, reason=f"{decision.reason} {_why_stuck(even)}")


def _all_runs_give_the_new_level(question: Question, evidence: Evidence) -> bool:
    """Whether every rerun does, on old commits as well. No commit can then be suspected."""
    # As they were printed, since the evidence has had any change of the machines taken out.
    placed = ((evidence.position.get(o.commit), o) for o in question.observations)
    read = [(at, o.fresh, o.value) for at, o in placed if o.value is not None]
    old, new = ([v for at, fresh, v in read if at == end and not fresh] for end in (0, evidence.size))
    reruns = [(at, value) for at, fresh, value in read if fresh]
    if not (old and new) or sum(at == 0 for at, _ in reruns) < 2:
        return False
    return all(abs(value - median(new)) < abs(median(new) - median(old)) / 4 for _, value in reruns)


def _ends_again(
    question: Question, evidence: Evidence, belief: Belief, runs: dict[int, str]
) -> Decision | None:
    """Readings that vary clear nobody on few runs: a kind of machine may cancel the shift by chance."""
    if not belief.hypotheses or belief.machines > 0.5 or question.needs_failure or question.is_exact:
        return None
    read = [(position, o.fresh) for position, o in evidence.placed if o.value is not None]
    count = Counter(position for position, _ in read)
    lacking = (
        end for end in (evidence.size, 0) if count[end] < _READINGS_TO_CLEAR or (end, True) not in read
    )
    if (end := min((end for end in lacking if end in runs), key=count.__getitem__, default=None)) is None:
        return None
    reason = "The readings vary, and the ends have too few to show that they are alike."
    wanted = () if len(question.running) >= question.at_once else (runs[end],)
    return Decision(Verdict.INCONCLUSIVE, reason, question.range, wanted=wanted)


def _is_a_bystander(question: Question, evidence: Evidence) -> bool:
    """Whether the reading's shift is too small to be what the failing run lacked."""
    if not (question.needs_failure and question.shortfall):
        return False
    return 0 < abs(total_shift(evidence)) < _EXPLAINS_A_SHORTFALL * question.shortfall


def _without_readings(question: Question, evidence: Evidence) -> Decision:
    """Follows the failure alone, since the reading does not explain it."""
    results = (replace(o, value=None) for o in question.observations if o.outcome)
    decision = decide(replace(question, observations=tuple(results)))
    culprits = (
        replace(c, delta=delta(question, evidence, evidence.position[c.sha], is_alone=False))
        for c in decision.culprits
    )
    return replace(decision, culprits=tuple(culprits))


def _prior(question: Question, ranking: Mapping[str, float]) -> Floats:
    weights = np.array([ranking.get(commit, 0) for commit in question.range]) + 1e-12
    weights = (1 - _PRIOR_FLOOR) * weights / weights.sum() + _PRIOR_FLOOR / len(weights)
    weights *= [_CLEARED if commit in question.cleared else 1 for commit in question.range]
    result: Floats = weights / weights.sum()
    return result


def _confirms(belief: Belief) -> float:
    return _CONFIRMS_A_SHIFT if belief.follows_reading else _CONFIRMS_A_FAILURE


def _has_failed(question: Question) -> bool:
    return any(observation.outcome is Outcome.BAD for observation in question.observations)


def _chance_of_nobody(question: Question, belief: Belief) -> float:
    return 1 - float(belief.onset.sum()) if question.needs_failure else belief.nobody


def _why_nobody(question: Question, belief: Belief) -> str:
    if belief.machines > 0.5 and not _has_failed(question):
        return _OLDER_COMMITS_MOVED
    if belief.machines > 0.5:
        return "Commits that were good now behave like the bad one, so the environment has changed."
    if _has_failed(question):
        return "It fails no more often after any commit than before it."
    return "The readings differ by no more than their noise."


def _why_stuck(belief: Belief) -> str:
    if belief.machines > 1 - _confirms(belief):
        return "No older commit can be run again, so the machines may have changed."
    return "No run that is possible would tell more."


def _settled(belief: Belief, edges: list[int]) -> list[Block]:
    """The blocks that surely hold a culprit, once no other is left to find."""
    blame = np.add.reduceat(belief.blame, edges[:-1])
    sure = blame >= _confirms(belief)
    if blame[~sure].sum() > _UNFOUND or belief.nobody > _MAY_BE_NOBODY:
        return []
    return [(edges[index] + 1, edges[index + 1]) for index in np.flatnonzero(sure)]


def _conclude(question: Question, evidence: Evidence, belief: Belief, blocks: list[Block]) -> Decision | None:
    """None if the proof of a failure keeps going against the reading."""
    left = tuple(commit for first, last in blocks for commit in question.range[first - 1 : last])
    found = [first for first, last in blocks if first == last]
    culprits = tuple(_culprit(question, evidence, belief, position) for position in found)
    if len(found) < len(blocks):
        reason = f"{len(left)} commits are possible, and those that would tell them apart cannot be tested."
        return Decision(Verdict.SUSPECT if found else Verdict.INCONCLUSIVE, reason, left, culprits)
    if not (missing := gaps(question, evidence, belief, found)):
        guilty = tuple(c for c in culprits if not _only_saves(question, evidence, belief, c)) or culprits
        reason = f"{_why_confirmed(question, belief, len(guilty))}{_what_is_left(evidence, culprits)}"
        return Decision(Verdict.CONFIRMED, reason, tuple(culprit.sha for culprit in guilty), guilty)
    available = (question.runnable.keys() - evidence.untestable) | set(question.running)
    closers = [next((commit for commit in gap.commits if commit in available), None) for gap in missing]
    if any(_is_refuted(question, gap, closer) for gap, closer in zip(missing, closers, strict=True)):
        return None
    for gap, closer in zip(missing, closers, strict=True):
        if closer is None:  # no other run is worth making then
            return Decision(Verdict.SUSPECT, gap.reason, left, culprits)
    wanted = tuple(commit for commit in dict.fromkeys(closers) if commit and commit not in question.running)
    room = max(0, question.at_once - len(question.running))
    return Decision(Verdict.SUSPECT, missing[0].reason, left, culprits, wanted[:room])


def _only_saves(question: Question, evidence: Evidence, belief: Belief, culprit: Culprit) -> bool:
    begins_to_fail = belief.onset[evidence.position[culprit.sha] - 1] > 0.5
    return (culprit.delta or 0) * question.worse < 0 and not begins_to_fail


def _is_refuted(question: Question, gap: Gap, closer: str | None) -> bool:
    """Whether a commit has had its chances to fail or pass as its reading says."""
    if not gap.is_of_failure:
        return False
    tries = sum(o.commit == gap.commits[0] and o.outcome is not None for o in question.observations)
    # A shift that is known to cover the shortfall stays the suspect, though its one run was a marginal pass.
    return tries >= _TRIES or (tries > 0 and closer is None and not question.shortfall)


def _why_confirmed(question: Question, belief: Belief, culprits: int) -> str:
    if belief.follows_reading and not question.needs_failure:
        levels = "It has the new level, its parent has the old one"
        each = "Each shifts the reading from its parent's" if culprits > 1 else levels
        return f"{each}, and a control run still gave the old level."
    each = "Each shifts the reading from its parent's" if culprits > 1 else "It is bad, its parent is good"
    return f"{each}, and a control run passed."


def _what_is_left(evidence: Evidence, culprits: Sequence[Culprit]) -> str:
    if len(culprits) < MOST_SHIFTS or not (total := total_shift(evidence)):
        return ""
    share = sum(culprit.delta or 0 for culprit in culprits) / total
    return f" They explain only {share:.0%} of the shift; search again for the rest." if share < 0.9 else ""


def _so_far(question: Question, evidence: Evidence, belief: Belief) -> Decision:
    blame = belief.blame
    # Two shifts in one cell look like one, so a cell's commits stay possible beside a surer shift.
    possible = np.flatnonzero(
        (blame >= _POSSIBLE * blame.max()) | (blame * evidence.size >= 0.25 * blame.sum())
    )
    left = tuple(question.range[index] for index in possible)
    likely = np.flatnonzero(blame >= _SUSPECTS * min(1, blame.sum()))
    if len(likely) and blame.max() >= 1 - _SUSPECTS:
        culprits = tuple(_culprit(question, evidence, belief, int(index) + 1) for index in likely)
        chance, bar = min(culprit.confidence for culprit in culprits), _confirms(belief)
        reason = f"Its chance is {min(chance, bar - 0.0001):.2%}, and confirming takes {bar:.2%}."
        if chance >= bar:
            reason = "It is one culprit, and there seems to be another."
            if belief.nobody > _MAY_BE_NOBODY:
                reason = "The readings may yet be noise, or the machines may have changed."
        return Decision(Verdict.SUSPECT, reason, left, culprits)
    return Decision(
        Verdict.INCONCLUSIVE,
        f"{len(left)} {'commit is' if len(left) == 1 else 'commits are'} still possible.",
        left,
    )


def _culprit(question: Question, evidence: Evidence, belief: Belief, position: int) -> Culprit:
    confidence = round(min(float(belief.blame[position - 1]), 0.9999), 4)
    is_alone = belief.follows_reading and belief.shift.sum() < 1 + _UNFOUND
    return Culprit(
        question.range[position - 1], confidence, delta(question, evidence, position, is_alone=is_alone)
    )

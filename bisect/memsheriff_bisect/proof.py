"""What must have been seen, whatever the model believes, before a commit is called the culprit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import mode

from memsheriff_bisect.belief import Belief
from memsheriff_bisect.case import Case, Gap
from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.question import Outcome, Question
from memsheriff_bisect.repeats import may_be_noise

# The chance that a failure begins at a shift. One that is computed, or covers the shortfall, needs less.
_BEGINS_AT_A_SHIFT, _BEGINS_AT_A_TELLING_SHIFT = 0.998, 0.95
_TRIES_FOR_ANOTHER_AGENT = 8
_A_SLIVER, _NEARLY_ALL, _TRIES_FOR_A_SHARE = 1 / 3, 0.8, 8
_RUNS_IN_LOCKSTEP, _MOSTLY = 6, 0.75
_COMMON_FLAKE_RATE, _ODDS_AGAINST_A_FLAKE = 0.1, 64


def gaps(question: Question, evidence: Evidence, belief: Belief, culprits: Sequence[int]) -> list[Gap]:
    """What is still missing, most urgent first."""
    edges = (0, *culprits, evidence.size + 1)
    cases = [
        Case(question, evidence, position, start, stop, belief.follows_reading)
        for start, position, stop in zip(edges, edges[1:], edges[2:], strict=False)
    ]
    missing = [gap for case in cases for gap in _unseen(case)]
    missing = missing or [gap for case in cases for gap in _unproved(case, cases)]
    if belief.follows_reading and question.needs_failure:
        return [*_failure_unseen(question, evidence, belief, culprits), *missing]
    return missing


def _unseen(case: Case) -> Iterator[Gap]:
    if case.first_seen(after=True) is None:
        reason = "It has no reading of its own." if case.by_reading else "It has not been seen bad itself."
        yield Gap(reason, [case.commit(after=True)])
    if case.first_seen(after=False) is None:
        reason = "Its parent has no reading." if case.by_reading else "Its parent has not been seen good."
        yield Gap(reason, [case.commit(after=False)])


def _unproved(case: Case, cases: Sequence[Case]) -> Iterator[Gap]:
    if case.by_reading and case.question.is_exact:
        yield from _no_control(case, since=0)
    else:
        yield from _not_interleaved(case)
        yield from _on_one_agent(case)
        yield from _in_lockstep(case)
        if not case.by_reading:
            yield from _may_be_a_flake(case)
        elif gap := may_be_noise(case, cases):
            yield gap
            return
    if case.by_reading and not case.question.is_exact:
        yield from _may_share_the_shift(case)
    if case.by_reading and _makes_less_than(case, _A_SLIVER):
        yield Gap("The reading drifts over many commits, and does not shift at this one.", [])


def _may_be_a_flake(case: Case) -> Iterator[Gap]:
    """A commit that also passes must fail more often than a flaky test, however lucky its parent was."""
    commit = case.commit(after=True)
    seen = Counter(o.outcome for o in case.evidence.of_commit(commit))
    failures, passes = seen[Outcome.BAD], seen[Outcome.GOOD]
    rate = max(failures / (failures + passes), _COMMON_FLAKE_RATE)
    odds = (rate / _COMMON_FLAKE_RATE) ** failures * ((1 - rate) / (1 - _COMMON_FLAKE_RATE)) ** passes
    if passes and odds < _ODDS_AGAINST_A_FLAKE:
        yield Gap("It fails only sometimes, and too seldom so far to be told from a flake.", [commit])


def _may_share_the_shift(case: Case) -> Iterator[Gap]:
    """A neighbour that shifts the reading too looks like another kind of machine, until it is repeated."""
    fewest = min(
        (case.commit(after=after) for after in (False, True)), key=lambda c: len(case.evidence.readings_of(c))
    )
    has_tries = case.can_run(fewest) and len(case.evidence.readings_of(fewest)) < _TRIES_FOR_A_SHARE
    if has_tries and _makes_less_than(case, _NEARLY_ALL):
        yield Gap("It makes only a part of the shift, and another commit may make the rest.", [fewest])


def _makes_less_than(case: Case, share: float) -> bool:
    """Whether the commit makes less than this share of the way from one level to the other."""
    old, new = (case.evidence.readings_of(case.commit(after=after)) for after in (False, True))
    return all((b - a) * case.shift < share * case.shift**2 for a in old for b in new)


def _no_control(case: Case, since: int) -> Iterator[Gap]:
    must_pass = case.question.needs_failure and not case.start
    if not any(
        run.observation.fresh and not case.is_after(run) and case.agrees(run) for run in case.runs[since:]
    ) or (must_pass and not _has_fresh_pass(case)):
        what = "No older commit has run since the reading shifted"
        if case.question.needs_failure or not case.by_reading:
            what = "No good run started after the culprit's bad one"
        cheapest_first = sorted(case.stand_ins(after=False), key=lambda c: case.question.runnable.get(c, 0))
        yield Gap(f"{what}, so the machines may have changed.", cheapest_first)


def _has_fresh_pass(case: Case) -> bool:
    return any(o.fresh and o.outcome is Outcome.GOOD for at, o in case.evidence.placed if at < case.position)


def _not_interleaved(case: Case) -> Iterator[Gap]:
    """Machines that change once can make a bad run follow a good one, or a good a bad, but not both."""
    yield from _no_control(case, since=case.first_seen(after=True) or 0)
    later = case.runs[case.first_seen(after=False) or 0 :]
    # Where all jobs pass, none may be left to run. The control's return to the very level of the history
    # is then the proof: other machines would have had to undo the shift exactly.
    can_see_it_again = any(map(case.can_run, case.stand_ins(after=True)))
    is_all_there_is = case.by_reading and not case.question.needs_failure and not can_see_it_again
    if not (is_all_there_is or any(case.is_after(run) and case.agrees(run) for run in later)):
        reason = "It has not been seen again since its parent ran, so the machines may have changed."
        yield Gap(reason, case.stand_ins(after=True))


def _on_one_agent(case: Case) -> Iterator[Gap]:
    """However often one agent repeats a result, it may be the agent's, until that has run the other side."""
    for after in (True, False):
        level = [run for run in case.runs if case.is_after(run) is after and case.agrees(run)]
        own = [run for run in level if run.observation.commit == case.commit(after=after)]
        runs = own if len(own) > 1 else level
        agents = {run.observation.agent for run in runs}
        if len(runs) < 2 or len(agents) > 1 or None in agents:
            continue
        elsewhere = (run for run in case.runs if case.is_after(run) is not after and case.agrees(run))
        if not any(run.observation.agent in agents for run in elsewhere):
            whose = "Its" if after else "Its parent's"
            reason = f"{whose} runs were all on one agent, which has not run the other side of the change."
            yield Gap(reason, case.stand_ins(after=after) if len(runs) < _TRIES_FOR_ANOTHER_AGENT else [])


def _in_lockstep(case: Case) -> Iterator[Gap]:
    """If the culprit and its parent take turns, two machines that take turns each run one of them."""
    turns = {id(run): turn for turn, run in enumerate(case.evidence.placed)}
    phases = [(turns[id(run)] + case.is_after(run)) % 2 for run in case.proving]
    if len(phases) >= _RUNS_IN_LOCKSTEP and phases.count(usual := mode(phases)) > _MOSTLY * len(phases):
        commit = case.commit(after=len(turns) % 2 == usual)
        if case.can_run(commit):
            yield Gap("It and its parent have only run in turns, as two machines may.", [commit])


def _failure_unseen(
    question: Question, evidence: Evidence, belief: Belief, culprits: Sequence[int]
) -> Iterator[Gap]:
    # Of several shifts, it may be the last that makes the job fail.
    position = max(culprits, key=lambda position: belief.onset[position - 1])
    parent, culprit = (question.good, *question.range)[position - 1 : position + 1]
    is_telling = question.is_exact or question.shortfall  # a shift far below it was set aside earlier
    if not any(o.outcome is Outcome.BAD for o in evidence.of_commit(culprit)):
        yield Gap("It shifts the reading, but has not been seen to fail.", [culprit], is_of_failure=True)
    elif belief.onset[position - 1] < (_BEGINS_AT_A_TELLING_SHIFT if is_telling else _BEGINS_AT_A_SHIFT):
        yield Gap("It shifts the reading, but its failure may be a flake.", [culprit], is_of_failure=True)
    if not any(o.outcome is Outcome.GOOD for o in evidence.of_commit(parent)):
        yield Gap("Its parent has not been seen to pass.", [parent], is_of_failure=True)

"""How often a suspect and its parent must run before their readings prove a shift."""

from collections.abc import Sequence
from math import ceil, log2
from statistics import fmean

from memsheriff_bisect.case import Case, Gap
from memsheriff_bisect.evidence import Placed
from memsheriff_bisect.question import Outcome
from memsheriff_bisect.significance import Labelled, odds_against_luck

# Readings, beyond those that picked the commit, that must keep to two levels for a series to be steady.
# If they came from two kinds of machine, luck would manage that once in 256 searches.
_STEADY_READINGS = 8
_ON_THE_NEW_LEVEL = 3
_STEADY_SCATTER, _STEADY_EXTREME = 1 / 3, 0.8  # of the shift
_ODDS_AGAINST_LUCK = 100


def may_be_noise(case: Case, cases: Sequence[Case]) -> Gap | None:
    errors = [error for each in cases for error in each.errors]
    shift, scatter = abs(case.shift), fmean(error**2 for error in errors) ** 0.5
    if max(errors) < _STEADY_EXTREME * shift and scatter < _STEADY_SCATTER * shift:
        return _not_shown_steady(case, is_alone=len(cases) == 1)
    return _not_told_apart(case)


def _not_shown_steady(case: Case, *, is_alone: bool) -> Gap | None:
    """Every reading keeps to its level. With enough of them, the pair needs only one more run each."""
    repeated = {case.is_after(run) for run in case.proving}
    if any(o.fresh and o.outcome is Outcome.BAD for o in case.evidence.of_commit(case.commit(after=True))):
        repeated.add(True)  # its failure is a second witness, and then so is its parent's pass
        if any(
            o.fresh and o.outcome is Outcome.GOOD for o in case.evidence.of_commit(case.commit(after=False))
        ):
            repeated.add(False)
    # Several culprits get one more run each, which the interleaving has asked for.
    for after in (True, False) if is_alone else ():
        if after not in repeated and any(map(case.can_run, case.stand_ins(after=after))):
            reason = f"{'It' if after else 'Its parent'} has not been run again since the search picked it."
            return Gap(reason, case.stand_ins(after=after))
    if len(case.values(after=True)) < _ON_THE_NEW_LEVEL and case.stop > case.evidence.size:
        return Gap("The new level has too few readings, which could be outliers.", case.stand_ins(after=True))
    repeats = sum(run.observation.commit in case.commits for run in case.proving)
    if _given_readings(case) + repeats >= _STEADY_READINGS or _one_agent_ran_both(case):
        return None
    after = _whose_turn(case)
    reason = "Too few runs have shown that the reading is steady from one machine to the next."
    return Gap(reason, (*case.stand_ins(after=after), *case.stand_ins(after=not after)))


def _one_agent_ran_both(case: Case) -> bool:
    """Then no second kind of machine can have made the difference."""
    pair = (case.evidence.of_commit(case.commit(after=after)) for after in (False, True))
    old, new = ({o.agent for o in runs if o.agent and o.value is not None} for runs in pair)
    return bool(old & new)


def _given_readings(case: Case) -> int:
    """CI's own that could have gone against the blame: not the ends, nor enough to halve the range."""
    read = [o for _, o in case.evidence.placed if o.value is not None]
    searched = set(case.commits)
    outside = sum(o.commit not in searched for o in read)
    given = sum(o.commit in searched and not o.fresh for o in read) - 2 - ceil(log2(case.evidence.size))
    return outside + max(0, given)


def _not_told_apart(case: Case) -> Gap | None:
    """The reading varies, so the pair runs in turns until luck is ruled out."""
    known, tested = (
        [Labelled(case.is_after(run), run.observation.value or 0) for run in runs]
        for runs in (case.runs[: case.picking], _interleaved(case)[0])
    )
    if odds_against_luck(known, tested) >= _ODDS_AGAINST_LUCK:
        return None
    reason = "The reading varies from run to run, and its runs have not yet been told from its parent's."
    return Gap(reason, case.stand_ins(after=_whose_turn(case)))


def _whose_turn(case: Case) -> bool:
    """True for the culprit's. By Thue-Morse, lest two alternating machines get one side each."""
    pairs, unpaired = _interleaved(case)
    return not case.is_after(unpaired) if unpaired else (len(pairs) // 2).bit_count() % 2 == 0


def _interleaved(case: Case) -> tuple[list[Placed], Placed | None]:
    """The proving runs that came in pairs, one of each side, and the one that still waits for its partner."""
    pairs: list[Placed] = []
    waiting = None
    for run in case.proving:
        if waiting and case.is_after(waiting) is not case.is_after(run):
            pairs += [waiting, run]
            waiting = None
        else:
            waiting = run
    return pairs, waiting

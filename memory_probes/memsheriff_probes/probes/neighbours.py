"""Tries the configurations around a probe's own: each knob at its edges, alone and in pairs.

A fix is tested on the configuration that failed. This finds the ones that it breaks instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from memsheriff_probes.probes.result import FailingConfiguration, Neighbourhood, Outcome
from memsheriff_probes.probes.trials import OutOfTimeError, Trials

_REACH = 8
# What vLLM's own defaults and attention backends span. Other knobs go from an eighth to eight times.
# All go at least to half and to double.
_USUAL_EDGES = {"max_num_seqs": (1, 1024), "block_size": (16, 128), "tensor_parallel_size": (1, 8)}

_Ladder = tuple[str, list[int]]  # a knob's values, from the centre to one edge


def explore(trials: Trials, named: Mapping[str, Sequence[int]]) -> Neighbourhood:
    """`named` gives knobs other edges than their usual ones."""
    centre = dict(trials.centre)
    edges = {knob: _edges(knob, own, named.get(knob)) for knob, own in centre.items()}
    ladders = [(k, _ladder(own, edge)) for k, own in centre.items() for edge in edges[k] if edge != own]
    found = [trials.failing({})] if trials.base.fails else []
    finished = True
    try:
        for ladder in ladders:
            found += _cut_back(trials, ladder)
        # Most limits are upper ones, so those pairs get the time first.
        ladders = [(knob, values) for knob, values in ladders if len(values) > 1]
        for first, second in sorted(combinations(ladders, 2), key=lambda pair: sum(map(_falls, pair))):
            if first[0] != second[0]:
                found += _nearest_failing(trials, first, second)
    except OutOfTimeError:
        finished = False
    nearest: list[FailingConfiguration] = []
    for each in found:
        if not any(_covers(other, each, centre) for other in nearest):
            nearest = [*(other for other in nearest if not _covers(each, other, centre)), each]
    untested = sum(not _is_tested(trials, dict(changes)) for changes in trials.made)
    return Neighbourhood(centre, edges, tuple(nearest), len(trials.made), untested, finished)


def newly_failing(
    before: Sequence[FailingConfiguration], after: Neighbourhood
) -> tuple[FailingConfiguration, ...]:
    """What fails after a change, and did not fail in the same way before it.

    Where it failed anyway, a shortage is nothing new: one that is cured uncovers the next.
    """
    return tuple(
        new
        for new in after.failing
        if not any(
            _is_nearer(old, new, after.centre) and (old.failure == new.failure or new.cause) for old in before
        )
    )


def _edges(knob: str, own: int, named: Sequence[int] | None) -> tuple[int, ...]:
    usual = (*_USUAL_EDGES.get(knob, (own // _REACH, own * _REACH)), own // 2, own * 2)
    values = (own, *(named or usual))
    return (max(1, min(values)), max(values))


def _ladder(own: int, edge: int) -> list[int]:
    values = [own]
    while values[-1] != edge:
        values.append(min(values[-1] * 2, edge) if edge > own else max(values[-1] // 2, edge))
    return values


def _falls(ladder: _Ladder) -> bool:
    return ladder[1][-1] < ladder[1][0]


def _is_tested(trials: Trials, changes: Mapping[str, int]) -> bool:
    """An engine may overrule a knob, and then runs the centre once more."""
    found = trials.at(changes)
    is_overruled = any(found.value_of(knob) == trials.centre[knob] for knob in changes)
    return found.fails or not (found.outcome is Outcome.CANNOT_TEST or is_overruled)


def _new_failure(trials: Trials, knobs: Mapping[str, int]) -> str | None:
    failure = trials.at(knobs).failure
    return None if failure == trials.base.failure else failure


def _cut_back(trials: Trials, ladder: _Ladder) -> list[FailingConfiguration]:
    """Takes from the ladder's end the values that fail or tell nothing. They would hide what a pair does."""
    knob, values = ladder
    found = []
    while len(values) > 1:
        if _new_failure(trials, edge := {knob: values[-1]}):
            found.append(trials.failing(edge))
        elif _is_tested(trials, edge):
            break
        values.pop()
    return found


def _nearest_failing(trials: Trials, first: _Ladder, second: _Ladder) -> Iterator[FailingConfiguration]:
    """If the corner fails, walks along the border of the region that fails in the same way."""
    rows = [{first[0]: value} for value in reversed(first[1][1:])]
    columns = [{second[0]: value} for value in second[1][1:]]
    if not (failure := _new_failure(trials, rows[0] | columns[-1])):
        return
    for row in rows:
        while columns and trials.at(row | columns[0]).failure != failure:
            del columns[0]
        if not columns:
            return
        yield trials.failing(row | columns[0])


def _covers(near: FailingConfiguration, far: FailingConfiguration, centre: Mapping[str, int]) -> bool:
    """Whether `far` is the same failure, and only further out."""
    return near.failure == far.failure and _is_nearer(near, far, centre)


def _is_nearer(near: FailingConfiguration, far: FailingConfiguration, centre: Mapping[str, int]) -> bool:
    return all(
        isinstance(value, int)
        and isinstance(other := far.changes.get(knob), int)
        and knob in centre
        and min(centre[knob], other) <= value <= max(centre[knob], other)
        for knob, value in near.changes.items()
    )

"""Tries the configurations around a probe's own: each knob at its edges, alone and in pairs.

A fix is tested on the configuration that failed. This finds the ones that it breaks instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from memsheriff_probes.probes.result import FailingConfiguration, Neighbourhood, Outcome
from memsheriff_probes.probes.trials import OutOfTimeError, Trials

_REACH = 8
# What vLLM's own defaults and attention backends span. Other knobs go from an eighth to eight times.
_USUAL_EDGES = {"max_num_seqs": (1, 1024), "block_size": (16, 128), "tensor_parallel_size": (1, 8)}

_Ladder = tuple[str, Sequence[int]]  # a knob's values, from the centre to one edge


def explore(trials: Trials, named: Mapping[str, Sequence[int]]) -> Neighbourhood:
    """`named` gives knobs other edges than their usual ones."""
    centre = dict(trials.centre)
    edges: dict[str, tuple[int, ...]] = {}
    for knob, own in centre.items():
        values = (own, *(named.get(knob) or _USUAL_EDGES.get(knob) or (max(1, own // _REACH), own * _REACH)))
        edges[knob] = (min(values), max(values))
    ladders = [(k, _ladder(own, edge)) for k, own in centre.items() for edge in edges[k] if edge != own]
    found = [trials.failing({})] if trials.base.fails else []
    finished = True
    try:
        for ladder in ladders:
            found += _nearest_failing(trials, ladder, (ladder[0], ()))
        for first, second in combinations(ladders, 2):
            if first[0] != second[0]:
                found += _nearest_failing(trials, first, second)
    except OutOfTimeError:
        finished = False
    nearest: list[FailingConfiguration] = []
    for each in found:
        if not any(_covers(other, each, centre) for other in nearest):
            nearest = [*(other for other in nearest if not _covers(each, other, centre)), each]
    untested = sum(made.outcome is Outcome.CANNOT_TEST for made in trials.made.values())
    return Neighbourhood(centre, edges, tuple(nearest), len(trials.made), untested, finished)


def newly_failing(before: Neighbourhood, after: Neighbourhood) -> tuple[FailingConfiguration, ...]:
    """What fails after a change, and did not fail in the same way before it."""
    return tuple(
        each for each in after.failing if not any(_covers(old, each, after.centre) for old in before.failing)
    )


def _ladder(own: int, edge: int) -> list[int]:
    values = [own]
    while values[-1] != edge:
        values.append(min(values[-1] * 2, edge) if edge > own else max(values[-1] // 2, edge))
    return values


def _nearest_failing(trials: Trials, first: _Ladder, second: _Ladder) -> Iterator[FailingConfiguration]:
    """If the corner fails, walks along the border of the region that fails in the same way."""
    rows = [{first[0]: value} for value in reversed(first[1])]
    columns = [{second[0]: value} for value in second[1]] or [{}]
    failure = trials.at(rows[0] | columns[-1]).failure
    if failure is None:
        return
    for row in rows:
        while columns and trials.at(row | columns[0]).failure != failure:
            del columns[0]
        if not columns:
            return
        yield trials.failing(row | columns[0])


def _covers(near: FailingConfiguration, far: FailingConfiguration, centre: Mapping[str, int]) -> bool:
    """Whether `far` is the same failure, and only further out."""
    return near.failure == far.failure and all(
        isinstance(value, int)
        and isinstance(other := far.changes.get(knob), int)
        and knob in centre
        and min(centre[knob], other) <= value <= max(centre[knob], other)
        for knob, value in near.changes.items()
    )

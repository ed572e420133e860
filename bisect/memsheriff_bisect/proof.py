"""What must have been seen, whatever the model believes, before a commit is called the culprit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from memsheriff_bisect.belief import Belief
from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.question import Observation, Outcome, Question

_GRADUAL_SHARE = 0.15  # of the total shift


class Gap(NamedTuple):
    reason: str
    commits: Sequence[str]  # a run of any of these might close it, best first
    is_of_failure: bool = False


def gaps(question: Question, evidence: Evidence, belief: Belief, culprits: Sequence[int]) -> Iterator[Gap]:
    commits = (question.good, *question.range)
    by_reading = belief.follows_reading

    def seen(commit: str, outcome: Outcome) -> bool:
        found = evidence.of_commit(commit)
        return any(o.value is not None if by_reading else o.outcome is outcome for o in found)

    for position in culprits:
        culprit, parent = commits[position], commits[position - 1]
        if not seen(culprit, Outcome.BAD):
            yield Gap("It has not been seen bad itself.", [culprit])
        if not seen(parent, Outcome.GOOD):
            yield Gap("Its parent has not been seen good.", [parent])
    if not any(
        position < culprits[0] and _is_control(o, question, by_reading) for position, o in evidence.placed
    ):
        before = (*question.earlier, *commits[: culprits[0]])
        yield Gap(
            "No good run started after the first failure, so the machines may have changed.", before[::-1]
        )
    if by_reading:
        yield from _gaps_in_readings(question, evidence, belief, culprits)


def delta(question: Question, evidence: Evidence, position: int) -> float | None:
    """A commit's reading less its parent's."""
    commits = (question.good, *question.range)
    before, after = (
        [o.value for o in evidence.of_commit(commits[p]) if o.value is not None]
        for p in (position - 1, position)
    )
    if not (before and after):
        return None
    change = fmean(after) - fmean(before)
    is_whole = all(float(value).is_integer() for value in (*before, *after)) and abs(change) >= 1
    return round(change) if is_whole else change  # bytes stay whole


def is_gradual(evidence: Evidence) -> bool:
    """Whether the readings so far leave no room for a shift worth naming."""
    least = _GRADUAL_SHARE * abs(total_shift(evidence))
    return all(abs(b - a) < least for a, b in pairwise(_levels(evidence)))


def total_shift(evidence: Evidence) -> float:
    levels = _levels(evidence)
    return levels[-1] - levels[0]


def _levels(evidence: Evidence) -> list[float]:
    by_position: dict[int, list[float]] = defaultdict(list)
    for position, observation in evidence.placed:
        if observation.value is not None:
            by_position[position].append(observation.value)
    return [fmean(by_position[position]) for position in sorted(by_position)]


def _is_control(observation: Observation, question: Question, by_reading: bool) -> bool:
    if not observation.fresh:
        return False
    is_enough = by_reading and not question.needs_failure and observation.value is not None
    return is_enough or observation.outcome is Outcome.GOOD


def _gaps_in_readings(
    question: Question, evidence: Evidence, belief: Belief, culprits: Sequence[int]
) -> Iterator[Gap]:
    commits, edges = (question.good, *question.range), (0, *culprits, evidence.size + 1)
    levels = []
    for start, end in pairwise(edges):
        values = [
            o.value for position, o in evidence.placed if start <= position < end and o.value is not None
        ]
        if len(values) < 2:
            yield Gap(
                "One of the levels rests on a single reading, which could be an outlier.", commits[start:end]
            )
        levels.append(fmean(values or [0]))
    for position, before, after in zip(culprits, levels, levels[1:], strict=False):
        if (delta(question, evidence, position) or 0) * (after - before) < (after - before) ** 2 / 3:
            yield Gap("The reading creeps over many commits, and does not step at this one.", [])
    if question.needs_failure:
        # Of several shifts, it may be the last that makes the job fail.
        first_failing = max(culprits, key=lambda position: belief.onset[position - 1])
        if not any(o.outcome is Outcome.BAD for o in evidence.of_commit(commits[first_failing])):
            yield Gap(
                "It moves the reading, but has not been seen to fail.",
                [commits[first_failing]],
                is_of_failure=True,
            )
        if not any(o.outcome is Outcome.GOOD for o in evidence.of_commit(commits[first_failing - 1])):
            yield Gap(
                "Its parent has not been seen to pass.", [commits[first_failing - 1]], is_of_failure=True
            )

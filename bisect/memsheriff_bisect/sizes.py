"""How far the reading shifts: at one commit, and over the whole range."""

from collections import defaultdict
from itertools import pairwise
from statistics import median

import numpy as np

from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.question import Question

_GRADUAL_SHARE = 0.15  # of the total shift


def delta(question: Question, evidence: Evidence, position: int, *, is_alone: bool) -> float | None:
    """A commit's reading less its parent's. If no other commit shifts it, all readings can help."""
    commits = (question.good, *question.range)
    before, after = (evidence.readings_of(commits[p]) for p in (position - 1, position))
    if not (before and after):
        return None
    change = median(new - old for old in before for new in after)
    if is_alone and any(max(own) - min(own) > abs(change) / 2 for own in _by_position(evidence)):
        change = _commonest_difference(evidence, position)
    is_whole = all(float(o.value or 0).is_integer() for o in question.observations) and abs(change) >= 1
    return round(change) if is_whole else change  # bytes stay whole


def _commonest_difference(evidence: Evidence, position: int) -> float:
    """Across a shift, runs on like machines differ by that shift, and other pairs by various amounts."""
    read = [(at, o.value) for at, o in evidence.placed if o.value is not None]
    before, after = ([value for at, value in read if (at >= position) is side] for side in (False, True))
    differences = np.sort(np.subtract.outer(after, before), axis=None)
    span = len(differences) // 6
    low, high = differences[: len(differences) - span], differences[span:]
    # Few runs can crowd at another amount too, but the mean lies nearest to the shift.
    crowded = np.flatnonzero(high - low <= 3 * (high - low).min())
    start = crowded[np.abs((low + high)[crowded] / 2 - differences.mean()).argmin()]
    return float(np.median(differences[start : start + span + 1]))


def is_gradual(evidence: Evidence) -> bool:
    """Whether the readings so far leave no room for a shift worth naming."""
    least = _GRADUAL_SHARE * abs(total_shift(evidence))
    return all(abs(b - a) < least for a, b in pairwise(_levels(evidence)))


def total_shift(evidence: Evidence) -> float:
    levels = _levels(evidence)
    return levels[-1] - levels[0] if levels else 0


def _levels(evidence: Evidence) -> list[float]:
    return list(map(median, _by_position(evidence)))


def _by_position(evidence: Evidence) -> list[list[float]]:
    by_position: dict[int, list[float]] = defaultdict(list)
    for position, observation in evidence.placed:
        if observation.value is not None:
            by_position[position].append(observation.value)
    return [by_position[position] for position in sorted(by_position)]

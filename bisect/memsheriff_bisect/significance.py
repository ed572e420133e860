"""A test of whether two commits' readings differ. It assumes nothing about their noise.

If the commit makes no difference, every way to deal the readings out between the two is as likely as
any other. So each reading's commit is guessed in turn, from the readings before it alone, and the
guesses are scored against luck. The score is an e-value: luck reaches `x` at most once in `x` tries.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

_DOUBT = 0.02  # in every guess, so that one outlier costs a few runs and not the proof


class Labelled(NamedTuple):
    is_after: bool
    value: float


def odds_against_luck(known: Sequence[Labelled], tested: Sequence[Labelled]) -> float:
    """`known` only helps to guess. `tested` is the evidence, in the order of its runs."""
    is_after = np.array([run.is_after for run in (*known, *tested)])
    values = np.array([run.value for run in (*known, *tested)])
    distances = np.abs(values[:, None] - values)
    # The guess may use every value, as long as it knows no label of a later run.
    nearest = np.sort(distances, axis=1)[:, min(2, len(values) - 1)]
    width = max(2 * median(nearest.tolist()), 1e-6 * float(distances.max())) or 1
    likeness = (1 + (distances / width) ** 2) ** -3
    odds = 1.0
    for turn in range(len(known), len(values)):
        own, other = is_after == is_after[turn], is_after != is_after[turn]
        left = own[turn:].sum(), other[turn:].sum()
        like = np.array([likeness[turn, :turn][side[:turn]].mean() for side in (own, other)])
        like = like / like.sum() + _DOUBT
        odds *= like[0] * sum(left) / (like @ left)
    return float(odds)

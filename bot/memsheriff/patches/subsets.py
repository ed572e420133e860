"""The search for the fewest hunks whose reversal gives the memory back. Pure, and keeps no state.

Each call replays the search over the results so far, and stops at the first subset that has none.
It assumes that undoing more never costs memory. If that is wrong, the answer can be larger than it
need be, but it is still a subset that was measured good.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, combinations

from memsheriff_bisect import Outcome

Subset = frozenset[str]
Results = Mapping[Subset, Outcome]  # good means that undoing the subset gives the memory back
MOST_MEASUREMENTS = 24
_MOST_HALVINGS = 3


@dataclass(frozen=True)
class Measure:
    subset: Subset


@dataclass(frozen=True)
class Answer:
    subset: Subset | None  # measured good; none if undoing every hunk was not
    is_minimal: bool = False  # without any one of its hunks, the memory is known not to come back


class _UnknownError(Exception):
    def __init__(self, subset: Subset) -> None:
        self.subset = subset


def next_measurement(
    weights: Mapping[str, float], results: Results, most: int = MOST_MEASUREMENTS
) -> Measure | Answer:
    """`weights` has each hunk's key, in the diff's order, and how likely it is to be the cause."""
    known = {subset: outcome for subset, outcome in results.items() if subset and subset <= weights.keys()}
    search = _Search(weights, known)
    try:
        search.run()
    except _UnknownError as unknown:
        if len(known) < most:
            return Measure(unknown.subset)
    if not (best := search.best()):
        return Answer(None)
    return Answer(best, all(search.is_bad(best - {key}) for key in best))


class _Search:
    def __init__(self, weights: Mapping[str, float], results: Results) -> None:
        self._weights, self._results = weights, results
        self._order = sorted(weights, key=lambda key: -weights[key])

    def run(self) -> None:
        if self._ask(frozenset(self._order)) is Outcome.BAD:
            return
        needed: Subset = frozenset()
        rest = self._order
        # The hunk that tips the balance is needed. Any others are among those that were not enough.
        while rest and self._ask(needed) is not Outcome.GOOD:
            rest, tipping = self._narrow(needed, rest)
            needed |= set(tipping)
        # A cut that could not be tested proved nothing, so a hunk may have been kept for no reason.
        while (best := self.best()) and any(self._ask(part) is Outcome.GOOD for part in self._parts(best)):
            pass

    def best(self) -> Subset | None:
        good = (subset for subset, outcome in self._results.items() if outcome is Outcome.GOOD)
        return min(good, key=lambda subset: (len(subset), sorted(subset)), default=None)

    def is_bad(self, subset: Subset) -> bool:
        if subset in self._results:
            return self._results[subset] is Outcome.BAD
        return not subset or any(o is Outcome.BAD and subset < more for more, o in self._results.items())

    def _ask(self, subset: Subset) -> Outcome:
        if subset in self._results:
            return self._results[subset]
        if self.is_bad(subset):
            return Outcome.BAD
        raise _UnknownError(subset)

    def _narrow(self, needed: Subset, window: list[str]) -> tuple[list[str], list[str]]:
        """Hunks that are not enough, and the fewest that tip the balance: one, if all can be tested."""
        cleared: list[str] = []
        doubts: Counter[str] = Counter()
        misses = 0
        while len(window) > 1 and misses < len(window) + _MOST_HALVINGS:
            # A smaller share of other hunks is less likely to part two that only work together.
            ranked = sorted(window, key=doubts.__getitem__)
            mass = list(accumulate(self._weights[key] for key in ranked))
            share = mass[-1] / 2 ** (1 + min(misses, _MOST_HALVINGS))
            cut = min(range(1, len(ranked)), key=lambda cut: abs(mass[cut - 1] - share))
            outcome = self._ask(needed.union(cleared, ranked[:cut]))
            misses = misses + 1 if outcome is Outcome.CANNOT_TEST else 0
            if outcome is Outcome.CANNOT_TEST:
                doubts.update(ranked[:cut])
            elif outcome is Outcome.GOOD:
                window = ranked[:cut]
            else:
                cleared, window = cleared + ranked[:cut], ranked[cut:]
        return cleared, window

    def _parts(self, whole: Subset) -> Iterator[Subset]:
        """Hunks that only work together, such as a rename and its use, have to be left out together."""
        keys = [key for key in self._order if key in whole]
        for size in range(1, len(keys) // 2 + 1):
            yield from map(frozenset, combinations(keys, size))
            yield from (whole.difference(out) for out in combinations(reversed(keys), size))
            if size == 2 and len(keys) > 6:  # the rest would be thousands
                return

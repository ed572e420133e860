"""A question's observations, placed along the range.

Position 0 is the good commit and everything before it; positions 1 to `size` are the range, and later
commits share the last. A change "at x" makes commit x the first that differs. Arrays over the range are
indexed by x - 1.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Self

from memsheriff_bisect.machines import comparable
from memsheriff_bisect.question import Observation, Outcome, Question

_MOST_LOST = 3


class Placed(NamedTuple):
    position: int
    observation: Observation


@dataclass(frozen=True)
class Evidence:
    size: int
    placed: tuple[Placed, ...]
    position: dict[str, int]
    untestable: frozenset[str]
    is_exact: bool

    @classmethod
    def of(cls, question: Question) -> Self:
        position = dict.fromkeys((*question.earlier, question.good), 0)
        position |= {commit: index for index, commit in enumerate(question.range, 1)}
        position |= dict.fromkeys(question.later, len(question.range))
        usable = [o for o in question.observations if o.outcome is not Outcome.CANNOT_TEST]
        # One result shows that a commit can be tested, unless its other runs keep coming to nothing.
        lost = Counter(o.commit for o in question.observations if o.outcome is Outcome.CANNOT_TEST)
        tested = {o.commit for o in usable}
        untestable = {commit for commit, runs in lost.items() if commit not in tested or runs >= _MOST_LOST}
        positions = [position[o.commit] for o in usable]
        placed = tuple(map(Placed, positions, comparable(usable, positions)))
        return cls(len(question.range), placed, position, frozenset(untestable), question.is_exact)

    def of_commit(self, commit: str) -> list[Observation]:
        return [observation for _, observation in self.placed if observation.commit == commit]

    def readings_of(self, commit: str) -> list[float]:
        return [o.value for o in self.of_commit(commit) if o.value is not None]

"""What a strategy suggests. Whether a candidate is offered, and where, is decided elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from memsheriff.edges.git.workbench import Changes
from memsheriff.model.fixes import Fix


class Kind(Enum):
    """Best first, once they are measured."""

    PRODUCT = auto()  # takes back a part of what the culprit did
    TEST = auto()  # a stop-gap, wherever the product itself can be fixed
    TUNING = auto()  # changes a value of the product that no culprit is known to have set
    REVERT = auto()


@dataclass(frozen=True)
class Ladder:
    """The values that a setting could take, from the mildest change to the boldest."""

    values: Sequence[float]
    without_margin: Callable[[float], float]  # a milder value that has to pass too
    candidate_at: Callable[[float], "Candidate"]


@dataclass(frozen=True)
class Candidate:
    fix: Fix
    kind: Kind
    changes: Changes = field(default_factory=dict)  # what its patch does
    is_a_guess: bool = False  # nothing but a measurement could speak for it
    is_shown_by_readings: bool = False  # the edited value is seen to change with the culprit
    ladder: Ladder | None = None


@dataclass(frozen=True)
class Suggested:
    candidates: Sequence[Candidate] = ()
    notes: Sequence[str] = ()  # why there are none


def nothing(why: str) -> Suggested:
    return Suggested((), (why,))

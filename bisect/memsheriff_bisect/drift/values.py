"""What drift detection is given, and what it answers."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

# Sizes are whole bytes, so two rounding neighbours can lie a little more than the resolution apart.
_SLACK = 1.01
_USUAL_HISTORY = 20
# A budget that is drawn at random, and is the same nine times in ten, hides this long in one series of 200.
_HISTORY_FOR_ONE_READING = 50


class Point(NamedTuple):
    position: int  # the commit's place on the branch; later commits have higher ones
    value: float


@dataclass(frozen=True)
class Sensitivity:
    """A change counts if it is more than rounding explains, and reaches both minimum sizes."""

    resolution: float = 0  # what the readings are rounded to; 0 if they are exact
    min_size: float = 0
    min_share: float = 0  # of the level before the change
    # With fewer commits, a test that picks one of two budgets at random too often looks like a shift.
    min_history: int = _USUAL_HISTORY

    def __post_init__(self) -> None:
        for name in ("resolution", "min_size", "min_share"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be a finite number, 0 or more")
        if self.min_history < 4:
            raise ValueError("min_history must be 4 or more")

    @property
    def history_for_one_reading(self) -> int:
        """Quiet commits after which one reading is a shift. A lower `min_history` vouches for a series."""
        return self.min_history if self.min_history < _USUAL_HISTORY else _HISTORY_FOR_ONE_READING

    @property
    def flicker(self) -> float:
        """The furthest that rounding alone moves a reading."""
        return self.resolution * _SLACK

    def counts(self, before: float, after: float) -> bool:
        size, minimum = abs(after - before), max(self.min_size, self.min_share * abs(before))
        return size > self.flicker and size + (self.flicker - self.resolution) >= minimum


class Shape(StrEnum):
    SHIFT = "step"
    GRADUAL = "creep"


@dataclass(frozen=True)
class Finding:
    """The series moved in the commits after `last_good`, up to and with `first_changed`."""

    shape: Shape
    last_good: int
    first_changed: int  # for gradual drift, the commit by which the whole change had happened
    before: float
    after: float
    noise: float  # the standard deviation of one reading
    confidence: float  # that this is no accident of the noise
    recovered_at: int | None = None  # where the series was back at `before`
    is_recovery: bool = False  # it only takes the series back to where an earlier finding began

    @property
    def delta(self) -> float:
        return self.after - self.before

    def overlaps(self, other: "Finding") -> bool:
        """Whether one commit could be behind both."""
        return max(self.last_good, other.last_good) < min(self.first_changed, other.first_changed)

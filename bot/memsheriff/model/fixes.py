"""What `fix` proposes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KnobChange:
    name: str
    before: float | str | None  # none if it was not set, or is not known
    after: float | str


@dataclass(frozen=True)
class Figures:
    """One reading before the culprit, at the failure, and with the fix. None is a figure that nobody took."""

    metric: str
    before: float | None
    red: float | None
    after: float | None
    is_size: bool
    source: str  # `log` for the job's own logs; else `command`, or a probe's source


@dataclass(frozen=True)
class Fix:
    """Its sentences set what they quote in backticks."""

    strategy: str  # its name, which is stored and public
    title: str
    reason: str
    arithmetic: tuple[str, ...] = ()
    patch: str | None = None  # none for a proposal in words
    files: tuple[str, ...] = ()
    is_stop_gap: bool = False  # it turns the job green, and users still lose the memory
    knobs: tuple[KnobChange, ...] = ()
    is_measured: bool = False  # a run showed the failure without it, and the cure with it
    figures: tuple[Figures, ...] = ()


@dataclass(frozen=True)
class Fixes:
    proposals: tuple[Fix, ...] = ()  # best first
    notes: tuple[str, ...] = ()  # why a strategy has nothing to propose, and what measuring dropped

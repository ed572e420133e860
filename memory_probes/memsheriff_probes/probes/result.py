"""What a probe found, as typed values."""

from dataclasses import dataclass, field
from enum import Enum

Scalar = bool | int | float | str | None
Value = Scalar | list[Scalar]
Knobs = dict[str, Value]

KV_CACHE_PART = "kv_cache"  # of an engine's budget. It takes whatever the other parts leave
# A run that leaves less than this free may go either way on a card, whose context and scratch are estimates.
_MARGIN_SHARE, _LEAST_MARGIN = 0.03, 256 << 20


class Word(str, Enum):
    """`StrEnum` came with Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)


class Source(Word):
    GPU = "gpu"
    SIMULATED = "simulated"
    CONFIG = "config"


class Outcome(Word):
    PASSED = "passed"
    OUT_OF_MEMORY = "out_of_memory"
    FAILED = "failed"  # the project's own code raised, as an assertion does
    CANNOT_TEST = "cannot_test"  # which says nothing about the code


class Shortage(Word):
    """The same words as the log reader's causes."""

    DEVICE = "device_oom"
    CAPTURE = "capture_oom"
    KV_CACHE = "kv_cache_short"


class Use(Word):
    """What a tensor is for."""

    WEIGHTS = "weights"  # parameters and buffers
    GRADIENTS = "gradients"
    OPTIMIZER_STATE = "optimizer_state"
    OPTIMIZER_TEMPORARIES = "optimizer_temporaries"
    ACTIVATIONS = "activations"  # and all else, such as inputs and caches


@dataclass(frozen=True)
class Place:
    file: str  # relative to the project's root, if it is the project's
    line: int
    function: str
    statement: str = ""  # on one line, without comments; empty if the source is not at hand
    name: str = ""  # what the statement assigns to
    in_project: bool = True
    part: str = ""  # of an engine's budget, each of which has its own peak

    @property
    def label(self) -> str:
        return self.name or self.statement[:60] or self.function


@dataclass(frozen=True)
class Site:
    place: Place
    bytes: int  # live at the peak
    most: int  # the most that it ever held, which does not depend on when the peak came
    scales_with: dict[str, float] = field(default_factory=dict)  # 0 for a swept knob that it ignores
    flat_from: dict[str, int] = field(default_factory=dict)  # a swept value at which it has reached a cap


@dataclass(frozen=True)
class Figure:
    metric: str
    value: int | float
    is_size: bool


@dataclass(frozen=True)
class OutOfMemory:
    cause: Shortage
    requested: int | None = None  # the refused allocation, or the KV cache needed
    free: int | None = None
    total: int | None = None


@dataclass(frozen=True)
class Fit:
    """How a simulated run fits on its card."""

    segments: int  # the most that torch's allocator held and could not have given back
    outside: int  # the CUDA context, and what else torch does not manage
    capacity: int

    @property
    def needed(self) -> int:
        return self.segments + self.outside

    @property
    def headroom(self) -> int:
        return self.capacity - self.needed

    @property
    def is_marginal(self) -> bool:
        return abs(self.headroom) < max(_LEAST_MARGIN, self.capacity * _MARGIN_SHARE)


@dataclass(frozen=True)
class Measurement:
    """One call of the probe, or one test in it."""

    outcome: Outcome
    reason: str | None = None  # the error, unless it passed
    frames: tuple[Place, ...] = ()  # of the error, innermost last
    oom: OutOfMemory | None = None
    peak_bytes: int | None = None  # as requested, before the allocator's rounding
    sites: tuple[Site, ...] = ()  # largest at the peak first
    figures: tuple[Figure, ...] = ()
    allocations: int = 0
    ran_to_end: bool = False  # a simulation goes on past the card's limit, to tell what would be needed
    notes: tuple[str, ...] = ()
    estimates: tuple[str, ...] = ()  # the metrics that rest on a fitted model, at least in part
    fit: Fit | None = None
    split: dict[str, int] = field(default_factory=dict)  # the peak's bytes for each `Use`
    tests: tuple["MeasuredTest", ...] = ()  # under pytest, those that used the card or did not pass

    @property
    def fails(self) -> bool:
        return self.outcome in (Outcome.OUT_OF_MEMORY, Outcome.FAILED)

    @property
    def failure(self) -> str | None:
        """What two failures share if they are the same one, also across commits."""
        if self.outcome is not Outcome.FAILED:
            return str(self.oom.cause) if self.oom else None
        error = (self.reason or "").partition(":")[0]
        return f"{error} in {self.frames[-1].function}: {self.frames[-1].statement}" if self.frames else error

    def value_of(self, metric: str) -> int | float | None:
        return next((figure.value for figure in self.figures if figure.metric == metric), None)


@dataclass(frozen=True)
class MeasuredTest:
    name: str  # pytest's node id
    measurement: Measurement


@dataclass(frozen=True)
class Point:
    value: Value
    outcome: Outcome
    peak_bytes: int | None
    figures: tuple[Figure, ...]


@dataclass(frozen=True)
class Padding:
    place: Place
    step: int  # so many values of the knob take the same memory
    padded_to: int
    wasted_bytes: int  # at the knob's own value, estimated from the site's scaling


@dataclass(frozen=True)
class FailingConfiguration:
    changes: Knobs  # from the probe's own knobs
    outcome: Outcome
    failure: str  # see Measurement.failure
    reason: str
    place: Place | None
    cause: Shortage | None

    @classmethod
    def of(cls, changes: Knobs, found: Measurement) -> "FailingConfiguration":
        place, cause = found.frames[-1] if found.frames else None, found.oom.cause if found.oom else None
        return cls(changes, found.outcome, found.failure or "", found.reason or "", place, cause)


@dataclass(frozen=True)
class Boundary:
    passes_at: int
    fails_at: int
    failing: FailingConfiguration


@dataclass(frozen=True)
class Sweep:
    knob: str
    points: tuple[Point, ...]
    paddings: tuple[Padding, ...] = ()
    boundaries: tuple[Boundary, ...] = ()
    finished: bool = True  # or its time ran out


@dataclass(frozen=True)
class Neighbourhood:
    centre: dict[str, int]
    edges: dict[str, tuple[int, ...]]  # the lowest and the highest value tried
    failing: tuple[FailingConfiguration, ...]  # for each way to fail, those nearest to the centre
    tried: int
    untested: int  # of those tried
    finished: bool = True

    @property
    def tested(self) -> int:
        """Beside the centre."""
        return self.tried - self.untested - 1


@dataclass(frozen=True)
class ProbeResult:
    probe: str
    source: Source
    card: str | None
    knobs: Knobs
    measurement: Measurement
    sweeps: tuple[Sweep, ...] = ()
    neighbourhood: Neighbourhood | None = None
    model: str | None = None  # of a built-in probe, without its folder or its owner

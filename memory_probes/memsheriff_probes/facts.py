"""What a log says, as typed values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

# Raise this when the same log would give other readings or signatures. Stored facts of another
# version are read again before they are compared, so that a better reader is no regression.
READER_VERSION = 4

SIZE_METRICS = frozenset(
    {
        "kv_cache_available",
        "kv_cache_needed",
        "cudagraph_memory",
        "cudagraph_memory_estimate",
        "peak_activation",
        "weights",
        "non_torch",
        "consumed_memory",  # weights and non-torch memory together
        "device_total",
        "device_free",
        "oom_requested",
        "reserved_unallocated",
    }
)
# Values that somebody chose, in a test or as a default. All other metrics are measured.
SETTING_METRICS = frozenset(
    {
        "max_cudagraph_capture_size",
        "max_model_len",
        "max_num_seqs",
        "max_num_batched_tokens",
        "gpu_memory_utilization",
    }
)


class Cause(StrEnum):
    KV_CACHE_SHORT = "kv_cache_short"
    DEVICE_OOM = "device_oom"
    CAPTURE_OOM = "capture_oom"
    HOST_OOM = "host_oom"
    DEVICE_BUSY = "device_busy"
    INFRASTRUCTURE = "infrastructure"
    TEST_FAILURE = "test_failure"
    NONE = "none"

    @property
    def ran_out_of_memory(self) -> bool:
        return self in _OUT_OF_MEMORY


_OUT_OF_MEMORY = frozenset({Cause.KV_CACHE_SHORT, Cause.DEVICE_OOM, Cause.CAPTURE_OOM, Cause.HOST_OOM})


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class Reading(NamedTuple):
    """One value of one metric. A tuple, because a long log holds a hundred thousand of them."""

    metric: str
    value: int | float  # whole, unless a program reported a fraction of its own
    line: int
    test: str | None
    model: str | None
    rank: int | None
    engine: int | None
    is_size: bool
    source: str = "log"


class _OfACommand:
    """A fact from the output of one of a job's commands."""

    __slots__ = ()
    command: str | None  # as it was run, where the log shows that
    command_preview: str | None  # from a header: cut short and without its quotes, so never one to run

    @property
    def command_key(self) -> str | None:
        """Tells the output of one command from another's, within a log and between runs."""
        return self.command_preview or self.command


@dataclass(frozen=True, slots=True)
class EngineStart(_OfACommand):
    test: str | None
    engine: int
    model: str | None
    line: int
    command: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)  # what the engine ran with
    requested: Mapping[str, str] = field(default_factory=dict)  # what its caller asked for
    command_preview: str | None = None


@dataclass(frozen=True, slots=True)
class Failure(_OfACommand):
    test: str | None
    cause: Cause
    signature: str
    line: int | None
    text: str
    frames: tuple[str, ...] = ()  # the project's own, innermost last
    command: str | None = None
    engine: int | None = None
    reported: str | None = None  # pytest's own message, where it hides the real error
    command_preview: str | None = None


@dataclass(frozen=True, slots=True)
class TestResult:
    test: str
    result: Result
    line: int


@dataclass(frozen=True, slots=True)
class Session(_OfACommand):
    """One run of pytest."""

    command: str | None
    passed: int | None  # by its closing line
    names_all: bool  # every test that passed is among the log's results, as with `-v`
    command_preview: str | None = None


@dataclass(frozen=True, slots=True)
class ProbeRun:
    """A probe's whole result, which it prints below its readings."""

    line: int  # of the result's last part
    name: str
    knobs: str  # as JSON, with sorted keys
    outcome: str
    model: str | None = None
    card: str | None = None

    @property
    def identity(self) -> tuple[str | None, ...]:
        """What two runs share if their readings compare."""
        return self.name, self.model, self.knobs


class NoNumber(NamedTuple):
    """A metric that a program reported with NaN, or anything else that is no number."""

    metric: str
    line: int
    test: str | None
    is_size: bool


class Labels(NamedTuple):
    """Checksums of the words that may say which stage or rank a metric line is of."""

    own: int  # on the line itself
    above: int  # on the nearest line above that is no metric line


@dataclass(frozen=True, slots=True)
class LogFacts:
    failures: tuple[Failure, ...] = ()
    readings: tuple[Reading, ...] = ()
    engines: tuple[EngineStart, ...] = ()
    tests: tuple[TestResult, ...] = ()
    hardware: str | None = None  # the card's name, which a MIG slice shares with its whole card
    truncated: bool = False  # the log held more facts than the reader keeps
    sessions: tuple[Session, ...] = ()
    card_memory: int | None = None  # bytes of one card, or of one slice, as the job sees it
    card_count: int | None = None  # of the cards or slices that the log shows
    probes: tuple[ProbeRun, ...] = ()
    # The rest serve a gate, which has the logs at hand. They are not stored, so they make no two logs differ.
    ends_early: bool = field(default=False, compare=False)  # in a run of tests, or by a cancellation
    open_line: int | None = field(default=None, compare=False)  # the last, if it may stop inside a figure
    no_numbers: tuple[NoNumber, ...] = field(default=(), compare=False)
    labels: Mapping[int, Labels] = field(default_factory=dict, compare=False)  # by metric line

    @property
    def cause(self) -> Cause:
        return self.failures[0].cause if self.failures else Cause.NONE

    def result_of(self, test: str) -> Result | None:
        """A test that ran several times has failed if it failed once.

        A file or folder that could not be collected is an id too. It has passed if any test in it has.
        """
        results = {entry.result for entry in self.tests if entry.test == test}
        if not results:
            results = {entry.result for entry in self.tests if _is_or_holds(test, entry.test)}
            if "::" not in test and Result.PASSED in results:
                return Result.PASSED
        return next((r for r in (Result.FAILED, Result.PASSED, Result.SKIPPED) if r in results), None)


def same_path(one: str, other: str) -> bool:
    """pytest gives some paths from its root, and others from the working directory."""
    return one == other or one.endswith(f"/{other}") or other.endswith(f"/{one}")


def _is_or_holds(wanted: str, test: str) -> bool:
    file, _, name = test.partition("::")
    if "::" in wanted:
        return same_path(wanted, test) or test.startswith(f"{wanted}::")
    if wanted in ("test session", name, name.replace("::", ".")):
        return True  # a section's title, where the summary that gives the full name is missing
    parts = file.split("/")
    return any(same_path(wanted, "/".join(parts[: depth + 1])) for depth in range(len(parts)))

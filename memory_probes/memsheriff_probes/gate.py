"""Decides whether memory got worse between two logs by more than a limit. What was not measured fails."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from memsheriff_probes.comparison import Change, compare, probe_of
from memsheriff_probes.facts import SETTING_METRICS, SIZE_METRICS, Cause, Failure, LogFacts, ProbeRun, Reading
from memsheriff_probes.harm import Worse, is_bytes, plainly_worse_when
from memsheriff_probes.limit import GateError, Limit
from memsheriff_probes.renames import Renames
from memsheriff_probes.series import is_incidental


class GateCause(StrEnum):
    """Why a gate fails. The first ones often explain the later ones."""

    MEMORY_FAILURE = "memory_failure"
    CUT_OFF = "cut_off"  # the second log ends inside a run of pytest, or its job was stopped from outside
    TOO_LONG = "too_long"  # either log holds more than the reader keeps
    PROBE_UNFINISHED = "probe_unfinished"
    EXCEEDED = "exceeded"
    FURTHER_READING = "further_reading"
    LOST_READING = "lost_reading"


@dataclass(frozen=True)
class Rules:
    limit: Limit
    directions: Mapping[str, Worse] = field(default_factory=dict)  # as the user declared them
    renames: Renames = field(default_factory=Renames)

    def direction(self, reading: Reading) -> Worse | None:
        """None where nothing says which way is worse."""
        return self.directions.get(reading.metric, plainly_worse_when(reading.metric, reading.is_size))

    def judges(self, reading: Reading) -> bool:
        has_its_unit = self.limit.is_share or is_bytes(reading.metric, reading.is_size)
        return has_its_unit and self.direction(reading) is not Worse.NEITHER

    def is_broken_by(self, change: Change) -> bool:
        direction = self.direction(change.after)
        ways = (Worse.HIGHER, Worse.LOWER) if direction is None else (direction,)
        return any(self.limit.is_exceeded(change.before.value, change.after.value, way) for way in ways)


class Lost(NamedTuple):
    reading: Reading
    probe: ProbeRun | None


@dataclass(frozen=True)
class Gate:
    rules: Rules
    second: LogFacts
    compared: int
    exceeded: tuple[Change, ...]
    further: tuple[Change, ...]  # readings beyond the first log's, each against the worst of those
    lost: tuple[Lost, ...]
    failures: tuple[Failure, ...]  # for lack of memory, and new
    unfinished_probes: tuple[ProbeRun, ...]
    is_cut_off: bool
    is_too_long: bool
    not_judged: tuple[Change, ...]  # they moved, but the limit does not apply to them
    new: tuple[Reading, ...]  # nothing in the first log is like them

    @property
    def causes(self) -> list[GateCause]:
        found = {
            GateCause.MEMORY_FAILURE: self.failures,
            GateCause.CUT_OFF: self.is_cut_off,
            GateCause.TOO_LONG: self.is_too_long,
            GateCause.PROBE_UNFINISHED: self.unfinished_probes,
            GateCause.EXCEEDED: self.exceeded,
            GateCause.FURTHER_READING: self.further,
            GateCause.LOST_READING: self.lost,
        }
        return [cause for cause, evidence in found.items() if evidence]

    @property
    def passed(self) -> bool:
        return not self.causes

    @property
    def undeclared(self) -> list[str]:
        """The metrics at fault whose names do not say which way is worse."""
        at_fault = (change.after for change in (*self.exceeded, *self.further))
        return sorted({reading.metric for reading in at_fault if self.rules.direction(reading) is None})


def gate(green: LogFacts, red: LogFacts, rules: Rules) -> Gate:
    """Judges the second log against the first. Raises `GateError` if the rules can judge nothing in them."""
    green = rules.renames.apply(green)
    newly_failed = {f.test for f in red.failures} - {f.test for f in green.failures}
    paired = (change for pair in compare(green, red).pairs for change in pair.matched)
    matched = [change for change in paired if not _is_no_measurement(change, newly_failed, rules)]
    _refuse_what_has_no_unit(matched, rules)
    judged = [change for change in matched if rules.judges(change.after)]
    extra = [r for r in _without_partner(red, [change.after for change in matched]) if rules.judges(r)]
    further = list(_against_earlier_ones(extra, green, red, rules))
    result = Gate(
        rules,
        red,
        compared=len(judged) + len(further),
        exceeded=tuple(filter(rules.is_broken_by, judged)),
        further=tuple(filter(rules.is_broken_by, further)),
        lost=tuple(_lost(green, matched, rules)),
        failures=_new_memory_failures(green, red),
        unfinished_probes=_unfinished_probes(green, red, rules.renames),
        # `pytest -qq` prints no closing line at all, which the first log then shows too.
        is_cut_off=_endings_missed(red) > _endings_missed(green),
        is_too_long=green.truncated or red.truncated,
        not_judged=tuple(change for change in matched if change.delta and not rules.judges(change.after)),
        new=tuple(_without_partner(LogFacts(readings=tuple(extra)), [change.after for change in further])),
    )
    if not result.compared and set(result.causes) <= {GateCause.LOST_READING}:
        raise GateError(f"nothing to compare: {_why_nothing(result, matched)}")
    return result


def _why_nothing(result: Gate, matched: list[Change]) -> str:
    if any(result.rules.direction(change.after) is not Worse.NEITHER for change in matched):
        return "the two logs have only counts in common, so give a percentage"
    lack = "the two logs have no memory reading in common"
    if not result.lost:
        return lack
    reading, probe = result.lost[0]
    owner = probe.name if probe else reading.test
    return f"{lack}; the second lacks {reading.metric}{f' of {owner}' if owner else ''}"


def _is_no_measurement(change: Change, newly_failed: set[str | None], rules: Rules) -> bool:
    """A fall that is no gain: a unit is cut off, -1 stands for unknown, or the test ended early."""
    before, after = change.before, change.after
    if before.is_size and not after.is_size:
        return True
    if rules.direction(after) is not Worse.HIGHER or after.metric in SIZE_METRICS:
        return False
    has_fallen = rules.limit.is_exceeded(before.value, after.value, Worse.LOWER)
    return after.value < 0 <= before.value or (has_fallen and after.test in newly_failed)


def _refuse_what_has_no_unit(matched: list[Change], rules: Rules) -> None:
    for change in matched:
        if rules.directions.get(change.metric) and not rules.judges(change.after):
            raise GateError(f"{change.metric} has no unit, so a size cannot judge it; give a percentage")


def _without_partner(facts: LogFacts, paired: list[Reading]) -> list[Reading]:
    taken = set(map(id, paired))
    return [reading for reading in facts.readings if id(reading) not in taken]


def _against_earlier_ones(
    extra: list[Reading], green: LogFacts, red: LogFacts, rules: Rules
) -> Iterator[Change]:
    """A test that prints a metric once more, or starts one more engine, is held to what it printed before."""

    def key(reading: Reading, facts: LogFacts) -> tuple[object, ...]:
        probe = probe_of(reading, facts)
        return reading.test, reading.metric, probe and probe.name

    earlier: dict[tuple[object, ...], list[Reading]] = defaultdict(list)
    for reading in green.readings:
        earlier[key(reading, green)].append(reading)
    for own in earlier.values():
        own.sort(key=lambda reading: reading.value)
    for reading in extra:
        if own := earlier[key(reading, red)]:
            direction = rules.direction(reading)
            is_low = reading.value < own[0].value if direction is None else direction is Worse.LOWER
            is_between = direction is None and own[0].value <= reading.value <= own[-1].value
            yield Change(reading if is_between else own[0 if is_low else -1], reading)


def _lost(green: LogFacts, matched: list[Change], rules: Rules) -> Iterator[Lost]:
    had_failed = {failure.test for failure in green.failures}
    for reading in _without_partner(green, [change.before for change in matched]):
        # An error prints figures of its own, which go when it is mended.
        is_of_an_error = is_incidental(reading.metric) or reading.metric in (
            "kv_cache_needed",
            "device_total",
        )
        if reading.metric in SETTING_METRICS or (is_of_an_error and reading.test in had_failed):
            continue
        probe = probe_of(reading, green)
        if not rules.renames.is_removed(reading.metric, reading.test, probe.name if probe else None):
            yield Lost(reading, probe)


def _new_memory_failures(green: LogFacts, red: LogFacts) -> tuple[Failure, ...]:
    known = {(failure.test, failure.cause) for failure in green.failures}
    return tuple(
        failure
        for failure in red.failures
        if (failure.cause.ran_out_of_memory or failure.cause is Cause.DEVICE_BUSY)
        and (failure.test, failure.cause) not in known
    )


def _unfinished_probes(green: LogFacts, red: LogFacts, renames: Renames) -> tuple[ProbeRun, ...]:
    """A probe that raised half way still prints a peak, and a low one."""
    known = {(run.identity, run.outcome) for run in green.probes}
    return tuple(
        run
        for run in red.probes
        if run.outcome != "passed"
        and (run.identity, run.outcome) not in known
        and not renames.is_removed(run.name)
    )


def _endings_missed(facts: LogFacts) -> int:
    stopped = any(failure.cause is Cause.INFRASTRUCTURE for failure in facts.failures)
    return stopped + sum(session.passed is None for session in facts.sessions)

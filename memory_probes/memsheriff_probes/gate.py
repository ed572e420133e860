"""Decides whether memory got worse between two logs by more than a limit. What was not measured fails."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from memsheriff_probes.comparison import Change, compare, probe_of
from memsheriff_probes.facts import (
    SETTING_METRICS,
    SIZE_METRICS,
    Cause,
    Failure,
    LogFacts,
    NoNumber,
    ProbeRun,
    Reading,
)
from memsheriff_probes.harm import Worse, is_bytes, plainly_worse_when
from memsheriff_probes.limit import GateError, Limit
from memsheriff_probes.renames import Renames
from memsheriff_probes.series import is_incidental


class GateCause(StrEnum):
    """Why a gate fails. The first ones often explain the later ones."""

    MEMORY_FAILURE = "memory_failure"
    CUT_OFF = "cut_off"
    TOO_LONG = "too_long"  # either log holds more than the reader keeps
    PROBE_UNFINISHED = "probe_unfinished"
    EXCEEDED = "exceeded"
    FURTHER_READING = "further_reading"
    REORDERED = "reordered"
    NO_NUMBER = "no_number"
    LOST_READING = "lost_reading"


class Cut(Enum):
    SECOND = auto()  # it ends inside a run of tests, or its job was stopped
    FIRST = auto()  # likewise, and before readings that the second has
    FIGURE = auto()  # either log may end inside one


@dataclass(frozen=True)
class Rules:
    limit: Limit
    directions: Mapping[str, Worse] = field(default_factory=dict)  # as the user declared them
    renames: Renames = field(default_factory=Renames)

    def direction(self, reading: Reading | NoNumber) -> Worse | None:
        """None where nothing says which way is worse."""
        return self.directions.get(reading.metric, plainly_worse_when(reading.metric, reading.is_size))

    def judges(self, reading: Reading | NoNumber) -> bool:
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
    reordered: tuple[Change, ...]  # over the limit if they are stages, and within it if they are ranks
    no_numbers: tuple[NoNumber, ...]
    lost: tuple[Lost, ...]
    failures: tuple[Failure, ...]  # for lack of memory, and new
    unfinished_probes: tuple[ProbeRun, ...]
    cut: Cut | None
    is_too_long: bool
    not_judged: tuple[Change, ...]  # they moved, but the limit does not apply to them
    new: tuple[Reading, ...]  # nothing in the first log is like them

    @property
    def causes(self) -> list[GateCause]:
        found = {
            GateCause.MEMORY_FAILURE: self.failures,
            GateCause.CUT_OFF: self.cut,
            GateCause.TOO_LONG: self.is_too_long,
            GateCause.PROBE_UNFINISHED: self.unfinished_probes,
            GateCause.EXCEEDED: self.exceeded,
            GateCause.FURTHER_READING: self.further,
            GateCause.REORDERED: self.reordered,
            GateCause.NO_NUMBER: self.no_numbers,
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
    pairs = compare(green, red).pairs
    paired = (change for pair in pairs for change in pair.matched)
    matched = [change for change in paired if not _is_no_measurement(change, newly_failed, rules)]
    _refuse_what_has_no_unit(matched, rules)
    judged = [change for change in matched if rules.judges(change.after)]
    extra = [r for r in _without_partner(red, [change.after for change in matched]) if rules.judges(r)]
    further = list(_against_earlier_ones(extra, green, red, rules))
    exceeded = tuple(filter(rules.is_broken_by, judged))
    at_fault = {change.after for change in exceeded}
    reordered = (c for pair in pairs for c in pair.reordered if c.after not in at_fault)
    lost = tuple(_lost(green, matched, rules))
    new = tuple(_without_partner(LogFacts(readings=tuple(extra)), [change.after for change in further]))
    result = Gate(
        rules,
        red,
        compared=len(judged) + len(further),
        exceeded=exceeded,
        further=tuple(filter(rules.is_broken_by, further)),
        reordered=tuple(c for c in reordered if rules.judges(c.after) and rules.is_broken_by(c)),
        no_numbers=tuple(_no_numbers(red, further, lost, rules)),
        lost=lost,
        failures=_new_memory_failures(green, red),
        unfinished_probes=_unfinished_probes(green, red, rules.renames),
        cut=_cut(green, red, has_new=bool(new)) or _cut_figure(green, red, judged, extra, rules),
        is_too_long=green.truncated or red.truncated,
        not_judged=tuple(change for change in matched if change.delta and not rules.judges(change.after)),
        new=new,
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
    return _stands_for_unknown(change, rules) or (has_fallen and after.test in newly_failed)


def _stands_for_unknown(change: Change, rules: Rules) -> bool:
    is_own_use = rules.direction(change.after) is Worse.HIGHER and change.metric not in SIZE_METRICS
    return is_own_use and change.after.value < 0 <= change.before.value


def _no_numbers(
    red: LogFacts, further: list[Change], lost: Iterable[Lost], rules: Rules
) -> Iterator[NoNumber]:
    """Those that would have been judged. One in an earlier reading's place counts as its loss."""
    unknown = (change.after for change in further if _stands_for_unknown(change, rules))
    sizes = {reading.metric for reading in red.readings if reading.is_size}
    named = {(reading.metric, reading.test) for reading, _ in lost}
    for found in (*red.no_numbers, *(NoNumber(r.metric, r.line, r.test, r.is_size) for r in unknown)):
        is_excused = (found.metric, found.test) in named or rules.renames.is_removed(found.metric, found.test)
        if not is_excused and rules.judges(found._replace(is_size=found.is_size or found.metric in sizes)):
            yield found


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


def _cut(green: LogFacts, red: LogFacts, *, has_new: bool) -> Cut | None:
    # `pytest -qq` prints neither a banner nor a closing line, so only the first log shows what to expect.
    if _was_stopped(red) or _endings_missed(red) > _endings_missed(green):
        return Cut.SECOND
    if _died_of_memory(green):
        return Cut.SECOND if _died_of_memory(red) else None  # or else the second is its fix
    return Cut.FIRST if has_new and _was_stopped(green) else None


def _cut_figure(
    green: LogFacts, red: LogFacts, judged: list[Change], extra: list[Reading], rules: Rules
) -> Cut | None:
    """An editor can drop a last line end too, so such a figure counts if the other log bears it out."""
    moves = (
        (change.before.value, change.after.value)
        for change in judged
        if change.before.line == green.open_line or change.after.line == red.open_line
    )
    has_moved = any(
        rules.limit.is_exceeded(*move, way) for move in moves for way in (Worse.HIGHER, Worse.LOWER)
    )
    return Cut.FIGURE if has_moved or any(reading.line == red.open_line for reading in extra) else None


def _was_stopped(facts: LogFacts) -> bool:
    return facts.ends_early or any(f.cause is Cause.INFRASTRUCTURE and not f.test for f in facts.failures)


def _died_of_memory(facts: LogFacts) -> bool:
    """A runner of tests or probes goes on after a shortage. A script does not."""
    has_runner = facts.probes or any(session.passed is not None for session in facts.sessions)
    return not has_runner and any(f.cause.ran_out_of_memory and not f.test for f in facts.failures)


def _endings_missed(facts: LogFacts) -> int:
    stopped = any(failure.cause is Cause.INFRASTRUCTURE for failure in facts.failures)
    return stopped + sum(session.passed is None for session in facts.sessions)

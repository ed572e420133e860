"""How a gate's verdict reads."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memsheriff.report.probes import probe_name
from memsheriff.report.root_cause import change_cells
from memsheriff.text.document import Block, Code, Document, Text, first_of, joined, say
from memsheriff.text.figures import CAUSES, before_and_after, count, figure, metric_name
from memsheriff_probes.comparison import Change, probe_of
from memsheriff_probes.facts import NoNumber, ProbeRun, Reading
from memsheriff_probes.gate import Cut, Gate, GateCause, Lost

_ROWS = 20


class Sides(NamedTuple):
    """What a report calls the two logs, in sentences and as columns."""

    first: str
    second: str
    columns: tuple[str, str]
    are_at_hand: bool = True  # so that a reader can look up a line of theirs


_LOGS = Sides("first log", "second log", ("Green", "Red"))


def gate_report(gate: Gate) -> Document:
    verdict = say("**The gate passes:** none {}", worse_than_allowed(gate))
    return (verdict if gate.passed else say("**The gate fails.**"), *reasons(gate), *not_judged(gate))


def reasons(gate: Gate, sides: Sides = _LOGS) -> Iterator[Block]:
    for cause in gate.causes:
        yield from _cause(gate, cause, sides)
    yield from _advice(gate)


def gate_json(gate: Gate) -> dict[str, object]:
    return {
        "limit": gate.rules.limit.text,
        "passed": gate.passed,
        "causes": gate.causes,
        "compared": gate.compared,
        "exceeded": [_change_json(change) for change in (*gate.exceeded, *gate.further, *gate.reordered)],
        "lost": [_reading_json(r) | {"before": r.value, "probe": run and run.name} for r, run in gate.lost],
        "no_numbers": [{"metric": n.metric, "test": n.test, "line": n.line} for n in gate.no_numbers],
        "failures": [{"test": f.test, "cause": f.cause, "text": f.text} for f in gate.failures],
        "probes": [{"probe": run.name, "outcome": run.outcome} for run in gate.unfinished_probes],
        "undeclared": gate.undeclared,
        "not_judged": [_change_json(change) for change in gate.not_judged]
        + [_reading_json(r) | {"before": None, "after": r.value} for r in gate.new],
    }


def _change_json(change: Change) -> dict[str, object]:
    return _reading_json(change.after) | {"before": change.before.value, "after": change.after.value}


def _reading_json(r: Reading) -> dict[str, object]:
    return {"metric": r.metric, "test": r.test, "model": r.model, "engine": r.engine, "rank": r.rank}


def _cause(gate: Gate, cause: GateCause, sides: Sides) -> Iterator[Block]:
    match cause:
        case GateCause.MEMORY_FAILURE:
            yield say("The {} has {}:", sides.second, count(len(gate.failures), "new memory failure"))
            yield _list((Code(f.test) if f.test else "The job", " ", CAUSES[f.cause]) for f in gate.failures)
        case GateCause.CUT_OFF:
            yield _cut(gate.cut, sides)
        case GateCause.TOO_LONG:
            yield say("A log is past the reader's limit, so its later readings were not read.")
        case GateCause.PROBE_UNFINISHED:
            yield say("{} did not pass:", count(len(gate.unfinished_probes), "probe"))
            yield _list((_probe(run), ": ", run.outcome.replace("_", " ")) for run in gate.unfinished_probes)
        case GateCause.EXCEEDED:
            yield say("{} {}", f"{len(gate.exceeded):,}", worse_than_allowed(gate))
            yield from _table(gate, gate.exceeded, sides)
        case GateCause.FURTHER_READING:
            further = count(len(gate.further), "further reading")
            yield say("The {} has {}, over the limit against the earlier ones:", sides.second, further)
            yield from _table(gate, gate.further, sides)
        case GateCause.REORDERED:
            yield say("A metric's values may have traded places, and nothing says whose each is. In order:")
            yield from _table(gate, gate.reordered, sides)
            yield say("Name the stage or rank on each line, as in `train memsheriff: peak=1 GiB`.")
        case GateCause.NO_NUMBER:
            yield say("The {} reports these without a usable number:", sides.second)
            yield _list(map(_metric, gate.no_numbers))
        case GateCause.LOST_READING:
            lost = count(len(gate.lost), "reading")
            yield say("The {} lacks {} that the {} has:", sides.second, lost, sides.first)
            yield _list(map(_lost, gate.lost))


def _cut(cut: Cut | None, sides: Sides) -> Block:
    if cut is Cut.FIGURE:
        return say("A log may be cut off inside its last figure: the line has no end.")
    if cut is Cut.FIRST:
        return say("The {} is cut off, so the new readings may not be new.", sides.first)
    return say("The {} is cut off: its tests or its job did not run to the end.", sides.second)


def worse_than_allowed(gate: Gate) -> str:
    limit = gate.rules.limit.text
    unit = " bytes" if limit.isdigit() else ""  # whoever wrote 5 may have meant 5%
    return f"of {count(gate.compared, 'reading')} got worse by more than {limit}{unit}."


def _advice(gate: Gate) -> Iterator[Block]:
    if gate.undeclared:
        yield say(
            "A name that does not say which way is worse fails either way: {}. Declare it with {} or {}.",
            joined(map(Code, gate.undeclared[:_ROWS])),
            Code(f"--worse {gate.undeclared[0]}=higher"),
            Code("=lower"),
        )
    if gate.causes == [GateCause.LOST_READING] or (gate.lost and gate.new):
        yield say("If a test, probe or metric went on purpose, give `--renamed OLD=NEW` or `--removed NAME`.")


def not_judged(gate: Gate, sides: Sides = _LOGS) -> Iterator[Block]:
    if gate.not_judged:
        yield say("Moved, but not judged, since these are settings, counts or declared harmless:")
        yield from _table(gate, gate.not_judged, sides)
    if gate.new:
        yield say("New, and so not judged:")
        yield _list((_name(reading), ": ", figure(reading, None)) for reading in gate.new)


def _table(gate: Gate, changes: Sequence[Change], sides: Sides) -> Iterator[Block]:
    def name(reading: Reading) -> Text:
        run = probe_of(reading, gate.second) if len(gate.second.probes) > 1 else None
        return _name(reading), (" of ", _probe(run)) if run else ""

    def cells(change: Change) -> Sequence[Text]:
        unplaced = Change(change.before._replace(line=0), change.after._replace(line=0))
        return change_cells(change if sides.are_at_hand else unplaced)

    rows = ((name(change.after), *cells(change)) for change in changes[:_ROWS])
    yield before_and_after(["Reading"], *sides.columns, rows)
    if len(changes) > _ROWS:
        yield say("And {} more.", f"{len(changes) - _ROWS:,}")


def _list(items: Iterable[Text]) -> Block:
    return first_of(list(items), _ROWS)


def _lost(lost: Lost) -> Text:
    owner = (" of ", _probe(lost.probe)) if lost.probe else ""
    return _name(lost.reading), owner, ": ", figure(lost.reading, None)


def _probe(run: ProbeRun) -> Text:
    knobs = "" if run.knobs == "{}" else (" with ", Code(run.knobs))
    return probe_name(run.name, run.model, run.card), knobs


def _name(reading: Reading) -> Text:
    return _metric(reading), "" if reading.rank is None else f", rank {reading.rank}"


def _metric(reading: Reading | NoNumber) -> Text:
    return metric_name(reading.metric), (" in ", Code(reading.test)) if reading.test else ""

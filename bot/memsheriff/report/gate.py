"""What `compare --fail-over` adds to its output."""

from memsheriff.report.root_cause import change_cells
from memsheriff.text.document import Code, Document, Text, say
from memsheriff.text.figures import before_and_after, count, metric_name
from memsheriff_probes.comparison import Change
from memsheriff_probes.gate import Gate

_ROWS = 20


def gate_report(gate: Gate) -> Document:
    unit = " bytes" if gate.limit.text.isdigit() else ""  # whoever wrote 5 may have meant 5%
    among = f"of {count(gate.compared, 'reading')} got worse by more than {gate.limit.text}{unit}."
    if not gate.exceeded:
        return (say("**The gate passes:** none {}", among),)
    more = f" The first {_ROWS} follow." if len(gate.exceeded) > _ROWS else ""
    table = before_and_after(["Reading"], "Green", "Red", map(_row, gate.exceeded[:_ROWS]))
    return say("**The gate fails:** {} {}{}", f"{len(gate.exceeded):,}", among, more), table


def gate_json(gate: Gate) -> dict[str, object]:
    return {
        "limit": gate.limit.text,
        "passed": not gate.exceeded,
        "compared": gate.compared,
        "exceeded": [
            {"metric": c.metric, "before": c.before.value, "after": c.after.value, "test": c.after.test}
            | {"model": c.after.model, "engine": c.after.engine, "rank": c.after.rank}
            for c in gate.exceeded
        ],
    }


def _row(change: Change) -> tuple[Text, ...]:
    test = (" in ", Code(change.after.test)) if change.after.test else ""
    rank = "" if change.after.rank is None else f", rank {change.after.rank}"
    return ((metric_name(change.metric), test, rank), *change_cells(change))

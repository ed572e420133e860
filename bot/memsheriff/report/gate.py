"""What `compare --fail-over` adds to its output."""

from memsheriff.report.root_cause import metric_name
from memsheriff.text.document import Code, Document, Paragraph, Strong, Table, Text
from memsheriff.text.figures import count, figure, signed
from memsheriff_probes.comparison import Change
from memsheriff_probes.gate import Gate

_ROWS = 20


def gate_report(gate: Gate) -> Document:
    unit = " bytes" if gate.limit.text.isdigit() else ""  # whoever wrote 5 may have meant 5%
    among = f"of {count(gate.compared, 'reading')} got worse by more than {gate.limit.text}{unit}."
    if not gate.exceeded:
        return (Paragraph((Strong("The gate passes:"), f" none {among}")),)
    more = f" The first {_ROWS} follow." if len(gate.exceeded) > _ROWS else ""
    return (
        Paragraph((Strong("The gate fails:"), f" {len(gate.exceeded):,} {among}{more}")),
        Table(
            ("Reading", "Green", "Red", "Change"),
            tuple(map(_row, gate.exceeded[:_ROWS])),
            frozenset({1, 2, 3}),
        ),
    )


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
    return (
        (metric_name(change.metric), test, rank),
        figure(change.before, None),
        figure(change.after, None),
        signed(change.delta, change.after.is_size),
    )

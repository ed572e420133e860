"""A probe's result, its allocation sites, and what changed between two results."""

from collections.abc import Callable, Sequence

from memsheriff.text.document import (
    Aside,
    Bullets,
    Code,
    Document,
    Fold,
    Heading,
    Paragraph,
    Table,
    Text,
    say,
    sentences,
    with_code,
)
from memsheriff.text.figures import METRICS, amount, before_and_after, count, signed
from memsheriff_probes.probes import wording
from memsheriff_probes.probes.changes import compare_sites
from memsheriff_probes.probes.neighbours import newly_failing
from memsheriff_probes.probes.result import Figure, Place, ProbeResult, Site, Sweep
from memsheriff_probes.probes.transcript import figures

_SHOWN = 10
_MOST_FOLDED = 40
_NAMES = METRICS | {
    "peak_bytes": "Peak, as requested",
    "peak_allocated": "Peak, as allocated",
    "peak_reserved": "Peak, as reserved",
    "headroom": "Headroom",
    "allocated": "Allocated at the end",
    "reserved": "Reserved at the end",
    "fragmentation": "Gaps in segments at the end",
    "unattributed": "At the peak, with no known line",
    "cudagraph_capture_sizes": "Graph capture sizes",
    "block_size": "Block size",
}

LastTouched = Callable[[Place], Text | None]


def result_blocks(result: ProbeResult, last_touched: LastTouched | None = None) -> Document:
    found = result.measurement
    card: Text = (" (", Code(result.card), ")") if result.card else ""
    knobs = wording.settings(result.knobs)
    readings = tuple((_name(figure), amount(figure.value, figure.is_size)) for figure in figures(found))
    return (
        Heading(("Probe ", Code(result.probe), f", {wording.SOURCES[result.source]}", card)),
        *([Paragraph(("With ", Code(knobs)))] if knobs else []),
        Paragraph(with_code(wording.summary(result))),
        *(Paragraph(Aside(Code(note.replace("`", "")))) for note in found.notes),
        *([Table(("Reading", "Value"), readings, {1})] if readings else []),
        *site_blocks(found.sites, last_touched),
        *sentences(wording.findings(result)),
        *(Fold(f"Sweep {number}", (_points(sweep),)) for number, sweep in enumerate(result.sweeps, 1)),
    )


def probe_name(name: str, model: str | None, card: str | None) -> Text:
    return Code(name), (" of ", Code(model)) if model else "", (" on ", Code(card)) if card else ""


def site_blocks(sites: Sequence[Site], last_touched: LastTouched | None = None) -> Document:
    """The sites that hold memory at the peak. `last_touched` is asked only about the project's own lines."""
    live = [site for site in sites if site.bytes]
    rest = live[_SHOWN : _SHOWN + _MOST_FOLDED]
    return (
        *([_sites(live[:_SHOWN], last_touched)] if live else []),
        *([Fold(count(len(rest), "smaller site"), (_sites(rest, last_touched),))] if rest else []),
    )


def comparison_blocks(
    before: ProbeResult, after: ProbeResult, last_touched: LastTouched | None = None
) -> Document:
    heading = Heading(f"What changed, {wording.SOURCES[after.source]}")
    if before.source is not after.source:
        return heading, say("The baseline is {}, so the two do not compare.", wording.SOURCES[before.source])
    earlier = {figure.metric: figure.value for figure in figures(before.measurement)}
    rows = [
        (
            _name(new),
            *(amount(v, new.is_size) for v in (old, new.value)),
            signed(new.value - old, new.is_size),
        )
        for new in figures(after.measurement)
        if (old := earlier.get(new.metric)) is not None and old != new.value
    ]
    items: list[Text] = []
    if before.measurement.outcome is not after.measurement.outcome:
        items += [
            ("Before: ", with_code(wording.summary(before))),
            ("After: ", with_code(wording.summary(after))),
        ]
    for change in compare_sites(before, after)[:_SHOWN]:
        commit = _commit(change.place, last_touched) if change.after else ""
        delta = f", {signed(change.delta, True)}" if change.rescaled else ""
        where = (Code(wording.where(change.place)), delta, (", last touched by ", commit) if commit else "")
        items.append((with_code(change.sentence), " (", where, ")"))
    if before.neighbourhood and after.neighbourhood:
        broken = newly_failing(before.neighbourhood.failing, after.neighbourhood)
        items += [("New: ", with_code(wording.failing(each))) for each in broken]
    old_run, new_run = ({"card": each.card, "model": each.model, **each.knobs} for each in (before, after))
    differ = [name for name, value in new_run.items() if old_run.get(name, value) != value]
    return (
        heading,
        *([say("The runs differ in {}.", Code(", ".join(differ)))] if differ else []),
        *([before_and_after(["Reading"], "Before", "After", rows)] if rows else []),
        *([Bullets(tuple(items))] if items else []),
        *([] if rows or items else [Paragraph("No reading and no site changed.")]),
    )


def _name(figure: Figure) -> Text:
    return _NAMES.get(figure.metric) or Code(figure.metric)


def _commit(place: Place, last_touched: LastTouched | None) -> Text:
    return (last_touched and place.in_project and last_touched(place)) or ""


def _sites(sites: Sequence[Site], last_touched: LastTouched | None) -> Table:
    columns: dict[str, Callable[[Site], Text]] = {
        "At the peak": lambda site: amount(site.bytes, True),
        "Line": lambda site: Code(wording.where(site.place)),
        "Function": lambda site: Code(site.place.function),
    }
    if any(site.place.statement for site in sites):
        columns["Allocation"] = lambda site: Code(site.place.label)
    if any(site.scales_with for site in sites):
        columns["Scales with"] = lambda site: Code(scaling) if (scaling := wording.scaling(site)) else ""
    if last_touched:
        columns["Last touched by"] = lambda site: _commit(site.place, last_touched)
    rows = tuple(tuple(cell(site) for cell in columns.values()) for site in sites)
    return Table(tuple(columns), rows, {0})


def _points(sweep: Sweep) -> Table:
    """Shows the readings that the knob moves."""
    peaks = ([Figure("peak_bytes", p.peak_bytes, True)] if p.peak_bytes else [] for p in sweep.points)
    readings = [
        {f.metric: f for f in (*peak, *p.figures)} for peak, p in zip(peaks, sweep.points, strict=True)
    ]
    every = {metric: figure for point in readings for metric, figure in point.items()}
    moving = [m for m in every if m != sweep.knob and len({point[m] for point in readings if m in point}) > 1]
    rows: tuple[tuple[Text, ...], ...] = tuple(
        (
            Code(str(point.value)),
            point.outcome.replace("_", " "),
            *(amount(own[m].value, own[m].is_size) if m in own else "" for m in moving),
        )
        for point, own in zip(sweep.points, readings, strict=True)
    )
    header = (Code(sweep.knob), "Outcome", *(_name(every[metric]) for metric in moving))
    return Table(header, rows, {0, *range(2, len(header))})

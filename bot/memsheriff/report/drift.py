"""The body of a report on a reading that moved: why it moved, what moved with it, and the room left."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memsheriff.model.investigation import Triage
from memsheriff.model.series import FindingState, Shift, StoredSeries
from memsheriff.report.case import Case
from memsheriff.report.drift_words import change, level
from memsheriff.report.root_cause import Column, arithmetic, metric_name, table
from memsheriff.report.verdict import commit_link, explanation, headline
from memsheriff.text.document import (
    Block,
    Bullets,
    Code,
    Fold,
    Heading,
    Link,
    Paragraph,
    Strong,
    Table,
    Text,
    joined,
    with_code,
)
from memsheriff.text.figures import count, short_test
from memsheriff_bisect.drift import Shape
from memsheriff_probes.comparison import pair_of
from memsheriff_probes.probes import wording

MOST_ROWS = 40
_UNFOLDED = 6


def drift_blocks(case: Case) -> Iterator[Block]:
    yield Heading("What moved")
    yield from _root_cause(case)
    if not (primary := case.primary_shift):
        return
    if primary.finding.shape is Shape.GRADUAL:
        ends = (
            commit_link(case.investigation, end.sha)
            for end in (primary.finding.good, primary.finding.changed)
        )
        yield Paragraph(("The creep runs from ", joined(ends, " to "), "."))
    series = primary.series
    if case.investigation.triage is Triage.DRIFT and series.failure_line is not None:
        about = "about " if series.is_estimate else ""
        left = level(primary.finding.after - series.failure_line, series)
        yield Paragraph(
            (
                Strong(f"Headroom: {about}{left}."),
                f" The test fails below {about}{level(series.failure_line, series)}.",
            )
        )
    shifts = sorted(
        case.shifts, key=lambda shift: (shift != primary, shift.series.precedence, -shift.finding.share)
    )
    levels: list[Block] = [
        Table(
            ("Series", "Reading", "Level before", "Level after", "Change"),
            tuple(map(_row, shifts[:MOST_ROWS])),
            frozenset({2, 3, 4}),
        )
    ]
    if len(shifts) > MOST_ROWS:
        levels.append(Paragraph(f"And {len(shifts) - MOST_ROWS:,} more."))
    if len(shifts) > 1:
        levels.append(
            Paragraph("Only the first is searched. The others moved in an overlapping range of commits.")
        )
    yield Fold(f"{len(shifts):,} series moved" + (" together" if len(shifts) > 1 else ""), tuple(levels))


def padding_blocks(case: Case) -> Iterator[Block]:
    """What the probe's sweeps found on only one side of the change."""
    probing = case.investigation.probing
    runs = [case.probe_run(sha) for sha in (probing.before, probing.after)] if probing else []
    if len(results := [run.result for run in runs if run and run.result]) < 2:
        return
    before, after = (
        {
            (sweep.knob, padding.place.label, padding.step): (sweep, padding)
            for sweep in result.sweeps
            for padding in sweep.paddings
        }
        for result in results
    )
    for title, own, other, result in (
        ("Padding removed", before, after, results[0]),
        ("Padding added", after, before, results[1]),
    ):
        only = tuple(
            replace(sweep, paddings=(padding,), boundaries=(), points=(), finished=True)
            for key, (sweep, padding) in own.items()
            if key not in other
        )
        if sentences := tuple(
            map(with_code, wording.findings(replace(result, sweeps=only, neighbourhood=None)))
        ):
            yield Paragraph(
                (Strong(f"{title}."), " Before the change:" if own is before else " With the change:")
            )
            yield Bullets(sentences[:_UNFOLDED])


def series_name(series: StoredSeries) -> Text:
    parts: list[Text] = [Code(series.name), *([Code(short_test(series.test))] if series.test else [])]
    return joined(
        [
            *parts,
            *([f"engine start {series.engine}"] if series.engine else []),
            *([f"rank {series.rank}"] if series.rank else []),
        ]
    )


def backfill_blocks(project: str, jobs: int, series: int, cases: Sequence[Case]) -> Iterator[Block]:
    yield Paragraph(
        (
            Code(project),
            f": {count(jobs, 'job')} read now, {series:,} series, {count(len(cases), 'finding')}.",
        )
    )
    if cases:
        yield Bullets(
            tuple(
                (f"Investigation {case.investigation.id}. ", headline(case), " ", explanation(case))
                for case in cases
            )
        )


def _root_cause(case: Case) -> Iterator[Block]:
    green, red, series = case.last_good, case.first_bad, case.investigation.series
    if not (green and red and series):
        return
    place = replace(case.reds[0].subjects[0].failure, engine=series.engine)
    if not (pair := pair_of(place, green.facts, red.facts)):
        return
    before, after = (
        Column((title, ", ", Link(Code(end.job.commit[:10]), end.job.url)), end.job.url)
        for title, end in (("Before", green), ("After", red))
    )
    if red.hardware:
        yield Paragraph((Code(series.test or red.job.name), " on ", Code(red.hardware), "."))
    yield from filter(None, [table(pair, before, after), arithmetic(pair.after, pair, before, after)])


def _row(shift: Shift) -> tuple[Text, ...]:
    finding, series = shift.finding, shift.series
    state = "" if finding.state is FindingState.STANDING else f", {finding.state}"
    return (
        series_name(series),
        metric_name(series.metric),
        level(finding.before, series),
        level(finding.after, series),
        change(finding.before, finding.after, series) + state,
    )

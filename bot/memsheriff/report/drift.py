"""The body of a report on a reading that moved: why it moved, what moved with it, and the room left."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memsheriff.model.investigation import Triage
from memsheriff.model.series import FindingState, Shift, StoredSeries
from memsheriff.report.case import Case
from memsheriff.report.drift_words import change
from memsheriff.report.root_cause import Column, arithmetic, table
from memsheriff.report.verdict import commit_link, explanation, headline
from memsheriff.text.document import (
    Block,
    Bullets,
    Code,
    Fold,
    Heading,
    Link,
    Paragraph,
    Text,
    joined,
    say,
    sentences,
)
from memsheriff.text.figures import before_and_after, count, level, metric_name, short_test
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
    finding, series = primary.finding, primary.series
    if finding.shape is Shape.GRADUAL:
        ends = (commit_link(case.investigation, end.sha) for end in (finding.good, finding.changed))
        yield say("The gradual drift runs from {}.", joined(ends, " to "))
    if case.investigation.triage is Triage.DRIFT and series.failure_line is not None:
        about = "about " if series.is_estimate else ""
        left, line = (
            level(size, series.is_size) for size in (finding.after - series.failure_line, series.failure_line)
        )
        yield say("**Headroom: {}.** The test fails below {}.", about + left, about + line)
        yield from _tighter(case, primary)
    shifts = _ranked(case)
    levels = series_table("Level before", "Level after", [(shift.series, _cells(shift)) for shift in shifts])
    if len(shifts) > 1:
        levels.append(say("Only the first is searched. The others moved in an overlapping range of commits."))
    yield Fold(f"{len(shifts):,} series moved" + (" together" if len(shifts) > 1 else ""), levels)


def _tighter(case: Case, primary: Shift) -> Iterator[Block]:
    """The test that is searched need not be the one that the shift leaves closest to failing."""
    left = {
        shift: shift.finding.after - shift.series.failure_line
        for shift in (primary, *case.shifts)
        if shift.series.metric == primary.series.metric and shift.series.failure_line is not None
    }
    tightest = min(left, key=left.__getitem__)
    if left[tightest] < left[primary]:
        series = tightest.series
        figure = ("about " if series.is_estimate else "") + level(left[tightest], series.is_size)
        yield say("**The least headroom is {}**, in {}.", figure, _name(series))


def listed_and_standing(case: Case) -> list[Shift]:
    return [shift for shift in _ranked(case)[:MOST_ROWS] if shift.finding.state is FindingState.STANDING]


def _ranked(case: Case) -> list[Shift]:
    """Those that still stand go before the rest, so that each Accept brings the next ones into the table."""
    primary = case.primary_shift

    def rank(shift: Shift) -> tuple[object, ...]:
        is_over = shift.finding.state is not FindingState.STANDING
        return shift != primary, is_over, shift.series.precedence, -shift.finding.share

    return sorted(case.shifts, key=rank) if primary else []


def series_table(before: str, after: str, rows: Sequence[tuple[StoredSeries, Sequence[Text]]]) -> list[Block]:
    """Each series with its two values and the change."""
    shown = ((_name(series), metric_name(series.metric), *cells) for series, cells in rows[:MOST_ROWS])
    more = [Paragraph(f"And {len(rows) - MOST_ROWS:,} more.")] if len(rows) > MOST_ROWS else []
    return [before_and_after(("Series", "Reading"), before, after, shown), *more]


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
        (say("**Padding removed.** Before the change:"), before, after, results[0]),
        (say("**Padding added.** With the change:"), after, before, results[1]),
    ):
        only = tuple(
            replace(sweep, paddings=(padding,), boundaries=(), points=(), finished=True)
            for key, (sweep, padding) in own.items()
            if key not in other
        )
        if found := list(wording.findings(replace(result, sweeps=only, neighbourhood=None))):
            yield from (title, *sentences(found[:_UNFOLDED]))


def backfill_blocks(project: str, jobs: int, series: int, cases: Sequence[Case]) -> Iterator[Block]:
    findings = count(len(cases), "finding")
    yield say("{}: {} read now, {} series, {}.", Code(project), count(jobs, "job"), f"{series:,}", findings)
    if cases:
        yield Bullets(
            [(f"Investigation {c.investigation.id}. ", headline(c), " ", explanation(c)) for c in cases]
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
        yield say("{} on {}.", Code(series.test or red.job.name), Code(red.hardware))
    yield from filter(None, [table(pair, before, after), arithmetic(pair.after, pair, before, after)])


def _name(series: StoredSeries) -> Text:
    test = (", ", Code(short_test(series.test))) if series.test else ""
    engine = f", engine start {series.engine}" if series.engine else ""
    return (Code(series.name), test, engine, f", rank {series.rank}" if series.rank else "")


def _cells(shift: Shift) -> tuple[Text, ...]:
    before, after, is_size = shift.finding.before, shift.finding.after, shift.series.is_size
    state = "" if shift.finding.state is FindingState.STANDING else f", {shift.finding.state}"
    return level(before, is_size), level(after, is_size), change(before, after, is_size) + state

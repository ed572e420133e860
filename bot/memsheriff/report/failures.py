"""The middle of a report: each failing job beside its baseline."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from memsheriff.model.ci import Job
from memsheriff.report.case import Case, Red
from memsheriff.report.root_cause import After, Column, arithmetic, engine_title, error_blocks, side_of, table
from memsheriff.report.verdict import commit_link
from memsheriff.text.document import (
    Block,
    Code,
    Fold,
    Heading,
    Link,
    Paragraph,
    Strong,
    Table,
    Text,
    joined,
    phrase,
    say,
)
from memsheriff.text.figures import count, setting, short_test
from memsheriff_probes.comparison import Pair, pair_of
from memsheriff_probes.facts import Failure, Result

_JOBS_UNFOLDED = 3
_MOST_FOLDED = 20


class _TestRow(NamedTuple):
    fails: bool
    value: float
    cells: tuple[Text, ...]


def failure_blocks(case: Case) -> Iterator[Block]:
    for red in case.reds[:_JOBS_UNFOLDED]:
        yield from _job(case, red)
    if rest := case.reds[_JOBS_UNFOLDED:]:
        yield Fold(count(len(rest), "more job"), [b for red in rest[:_MOST_FOLDED] for b in _job(case, red)])
    yield from _tests_against_the_setting(case)


def _job(case: Case, red: Red) -> Iterator[Block]:
    yield Heading(red.source.link)
    yield Paragraph(_builds_compared(case, red))
    first, *others = (subject.failure for subject in red.subjects)
    yield from _failure(case, red, first)
    if others:
        blocks = tuple(block for failure in others[:_MOST_FOLDED] for block in _failure(case, red, failure))
        yield Fold(f"{count(len(others), 'more failing test')} in this job", blocks)
    shown = [red.comparison.pair_of(subject.failure) for subject in red.subjects]
    moved = [pair for pair in red.comparison.pairs if pair not in shown and (pair.changes or pair.settings)]
    if moved:
        blocks = tuple(block for pair in moved[:_MOST_FOLDED] for block in _other_start(red, pair))
        yield Fold(f"{count(len(moved), 'other engine start')} that moved", blocks)


def _builds_compared(case: Case, red: Red) -> Text:
    def build(job: Job) -> Text:
        link = Link(f"build {job.build}", job.url)
        return phrase("{} ({})", link, commit_link(case.investigation, job.commit))

    opening = phrase("Passed in {} and fails", build(red.baseline.job)) if red.baseline else "Fails"
    parts: list[Text] = [opening, " in ", build(red.source.job)]
    if red.source.hardware:
        parts += [", on ", Code(red.source.hardware)]
    parts.append(".")
    if red.again_in:
        builds = {again.build: Link(str(again.build), again.url) for again in red.again_in[-5:]}
        parts += [" It failed again in build ", joined(builds.values()), "."]
    for mirror in red.mirrors:
        card = (" on ", Code(mirror.hardware)) if mirror.hardware else ""
        parts.append(phrase(" **Other hardware passes:** {}{}.", mirror.link, card))
    if red.baseline and red.source.job.step != case.reds[0].source.job.step:
        parts.append(" This job was not bisected: the same thing moved in it, over the same commits.")
    return tuple(parts)


def _columns(red: Red) -> tuple[Column, Column]:
    job, green = red.source.job, red.baseline.job if red.baseline else None
    baseline = Column(f"Baseline, build {green.build}", green.url) if green else Column("")
    return baseline, Column(f"Red, build {job.build}", job.url)


def _after(case: Case, red: Red, failure: Failure) -> After | None:
    for fixed in (log for log in case.after if log.job.step == red.source.job.step):
        if pair := pair_of(failure, fixed.facts, red.source.facts):
            return After(pair, Column(f"After, build {fixed.job.build}", fixed.job.url))
    return None


def _failure(case: Case, red: Red, failure: Failure) -> Iterator[Block]:
    headline, excerpt, *details = error_blocks(failure, red.source.job.url)
    yield from (headline, excerpt)
    pair, columns = red.comparison.pair_of(failure), _columns(red)
    if pair and (moved := table(pair, *columns, _after(case, red, failure))):
        yield moved
    elif pair and failure.cause.ran_out_of_memory:
        yield say("{}: no reading or setting that both logs print has moved.", engine_title(pair.after))
    if sums := arithmetic(pair.after if pair else side_of(red.source.facts, failure), pair, *columns):
        yield sums
    yield from details


def _other_start(red: Red, pair: Pair) -> Iterator[Block]:
    if moved := table(pair, *_columns(red)):
        yield Paragraph(Code(pair.test) if pair.test else "Outside any test")
        yield moved


def _tests_against_the_setting(case: Case) -> Iterator[Block]:
    """Failures that follow the setting, and passes that do not, are evidence that it is the cause."""
    failing = (red.comparison.pair_of(subject.failure) for red in case.reds for subject in red.subjects)
    changed = Counter(one.name for pair in failing if pair for one in pair.settings)
    if not changed:
        return
    name = changed.most_common(1)[0][0]
    rows = [row for red in case.reds for pair in red.comparison.pairs if (row := _test_row(red, pair, name))]
    if len(rows) > 1:
        rows.sort(key=lambda row: row.value)
        # The passes and failures nearest the boundary say the most.
        nearest = [row for row in rows if not row.fails][-6:] + [row for row in rows if row.fails][:6]
        yield Heading(("Tests against ", Code(name)))
        yield Table(("Test", "Baseline", "Red", "Result"), [row.cells for row in nearest], {1, 2})


def _test_row(red: Red, pair: Pair, name: str) -> _TestRow | None:
    result = red.source.facts.result_of(pair.test) if pair.test else None
    before, after = pair.before.setting(name), pair.after.setting(name)
    if not (pair.test and before and after) or result not in (Result.PASSED, Result.FAILED):
        return None
    green, column = _columns(red)
    cells = (
        Code(short_test(pair.test)),
        setting(*before, green.url),
        setting(*after, column.url),
        Strong("fails") if result is Result.FAILED else "passes",
    )
    return _TestRow(result is Result.FAILED, float(after[0]) if after[0].isdecimal() else 0, cells)
